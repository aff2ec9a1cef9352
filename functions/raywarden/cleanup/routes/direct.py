"""The direct route: the only place where a function opens a connection to a Redis."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from raywarden.cleanup.access import files_out_of_reach
from raywarden.cleanup.claim import Claim
from raywarden.cleanup.credentials import Keyring
from raywarden.cleanup.routes.allowed import DialPod, NotAllowed, direct_target, pod_address
from raywarden.cleanup.visit import Visit
from raywarden.platform.addresses import Address, Dial, qualify, service_name
from raywarden.platform.environment import Unreadable
from raywarden.platform.kube import NAMESPACES, PODS, SERVICES
from raywarden.platform.objects import text, uid_of
from raywarden.platform.redis_errors import Busy, RedisFailure, Refused, Unreachable

if TYPE_CHECKING:
    from raywarden.platform.redis_server import Server

# Every way in which `connect`, or work on its server, can fail to get the job done.
DIRECT_FAILURES = (NotAllowed, Unreadable, RedisFailure, Busy)


class _Gate:
    """Keeps a Redis that accepts connections and never answers from taking every thread."""

    _MOST_UNANSWERED = 4
    _PATIENCE = 0.5

    def __init__(self) -> None:
        self._unanswered: dict[str, list[float]] = {}
        self._changed = threading.Condition()

    @contextmanager
    def until_first_answer(self, server: str) -> Iterator[None]:
        with self._changed:
            while len(waiting := self._unanswered.get(server, [])) >= self._MOST_UNANSWERED:
                patience = waiting[0] + self._PATIENCE - time.monotonic()
                if patience <= 0:
                    raise Busy(f"Redis at {server} has not answered earlier connections")
                self._changed.wait(patience)
            started = time.monotonic()
            self._unanswered.setdefault(server, []).append(started)
        try:
            yield
        finally:
            with self._changed:
                self._unanswered[server].remove(started)
                if not self._unanswered[server]:
                    del self._unanswered[server]
                self._changed.notify_all()


_gate = _Gate()


def locate(visit: Visit, claim: Claim, address: Address) -> Dial:
    """Where to dial for the claim's address, or for one that its Sentinel or Cluster names."""
    kube, settings = visit.context.kube, visit.context.settings
    host = qualify(address.host, claim.namespace, settings.cluster_domain)
    address, name = replace(address, host=host), service_name(host)
    service = kube.get(SERVICES, name.namespace, name.name) if name else None
    target = direct_target(address, service, claim.namespace, settings)
    if isinstance(target, DialPod):
        labels = ",".join(f"{key}={value}" for key, value in target.selector.items())
        pod_ip = pod_address(target, kube.cached(PODS, target.service.namespace, labels=labels))
        if not pod_ip:
            raise Unreachable(f"no running pod stands behind {address}")
        target = Dial(pod_ip, target.port)
    # Checked last, so that what was just read is known to be the old namespace's.
    if name and not _is_same_namespace(visit, claim, name.namespace):
        raise NotAllowed(f"namespace {name.namespace}, where {address} was, is gone")
    return target


def _is_same_namespace(visit: Visit, claim: Claim, namespace: str) -> bool:
    if namespace == claim.namespace:
        return visit.has_namespace(claim)
    if namespace != text(claim.service, "namespace"):
        return True
    found = visit.context.kube.get(NAMESPACES, "", namespace)
    return uid_of(found) == text(claim.service, "namespaceUID")


def direct_entry(visit: Visit, claim: Claim) -> Dial:
    """Raises `NotAllowed` if the direct route is closed for this claim."""
    entry = locate(visit, claim, claim.state.address)
    if files := files_out_of_reach(claim.access):
        raise NotAllowed(f"{', '.join(files)} names a file that only a pod can read")
    return entry


@contextmanager
def connect(visit: Visit, claim: Claim) -> Iterator["Server"]:
    address, timeout = claim.state.address, visit.context.settings.redis_timeout
    entry = direct_entry(visit, claim)
    # The Redis client takes a fifth of a cold start, and most events need no Redis.
    from raywarden.platform.redis_server import open_server

    def locate_hop(hop: Address) -> Dial:
        return entry if hop == address else locate(visit, claim, hop)

    refusal: Refused | None = None
    for credentials in Keyring(visit, claim).candidates():
        with ExitStack() as stack:
            try:
                with _gate.until_first_answer(str(address)):
                    opened = open_server(address, credentials, timeout, locate_hop)
                    server = stack.enter_context(opened)
            except Refused as error:
                refusal = error
                continue
            yield server
            return
    raise refusal or Refused("there are no credentials to try")
