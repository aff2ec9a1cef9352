"""The direct route: the only place where a function opens a connection to a Redis."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from raywarden.cleanup.model import Claim, Snapshot
from raywarden.platform.context import Context
from raywarden.platform.kube.api import NAMESPACES, PODS, SERVICES
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import uid_of
from raywarden.platform.redis.addresses import Address, Dial, qualify, service_name
from raywarden.platform.redis.allowed import DialPod, direct_target, pod_address
from raywarden.platform.redis.credentials import Credentials
from raywarden.platform.redis.errors import Busy, NotAllowed, RedisFailure, Refused, Unreachable
from raywarden.platform.redis.visits import Visit, Visits

if TYPE_CHECKING:
    from raywarden.platform.redis.server import Server
    from raywarden.ray.redis_state import Found, WriterWatch

# Every way in which `connect`, or work on its server, can fail to get the job done.
DIRECT_FAILURES = (NotAllowed, Unreadable, RedisFailure, Busy)


def locate(context: Context, snapshot: Snapshot, claim: Claim, address: Address) -> Dial:
    """Where to dial for the claim's address, or for one that its Sentinel or Cluster names."""
    spec = claim.spec
    kube, settings, home = context.kube, context.settings, spec.cluster.namespace
    host = claim.qualified(qualify(address.host, home, settings.cluster_domain))
    address, name = replace(address, host=host), service_name(host)
    service = kube.get(SERVICES, name.namespace, name.name) if name else None
    target = direct_target(address, service, home, settings)
    if isinstance(target, DialPod):
        labels = ",".join(f"{key}={value}" for key, value in target.selector.items())
        pod_ip = pod_address(target, kube.cached(PODS, target.service.namespace, labels=labels))
        if not pod_ip:
            raise Unreachable(f"no running pod stands behind {address}")
        target = Dial(pod_ip, target.port)
    # Checked last, so that what was just read is known to be the old namespace's.
    uids = {spec.service.namespace: spec.service.namespace_uid} if spec.service else {}
    uids[home] = spec.namespace_uid
    is_known = (
        not name
        or name.namespace not in uids
        or (name.namespace == home and snapshot.cluster_of(claim))
    )
    if (
        name
        and not is_known
        and uid_of(kube.get(NAMESPACES, "", name.namespace)) != uids[name.namespace]
    ):
        raise NotAllowed(f"namespace {name.namespace}, where {address} was, is gone")
    return target


def direct_entry(context: Context, snapshot: Snapshot, claim: Claim) -> Dial:
    """Raises `NotAllowed` if the direct route is closed for this claim."""
    entry = locate(context, snapshot, claim, claim.state.address)
    # A function never opens a path that a tenant names.
    files = claim.spec.access.files.items()
    if unread := [name for name, file in files if not (file.key or file.is_system_roots)]:
        raise NotAllowed(f"{', '.join(unread)} names a file that only a pod can read")
    return entry


class Link(NamedTuple):
    server: "Server"
    visit: Visit


@contextmanager
def connect(
    context: Context, snapshot: Snapshot, claim: Claim, candidates: Iterable[Credentials]
) -> Iterator[Link]:
    address, timeout = claim.state.address, context.settings.redis_timeout
    entry = direct_entry(context, snapshot, claim)
    # The Redis client takes a fifth of a cold start, and most events need no Redis.
    from raywarden.platform.redis.server import open_server

    def locate_hop(hop: Address) -> Dial:
        return entry if hop == address else locate(context, snapshot, claim, hop)

    refusal: Refused | None = None
    for credentials in candidates:
        with ExitStack() as stack:
            visit = stack.enter_context(context.visits.place(claim.visit))
            try:
                server = stack.enter_context(open_server(address, credentials, timeout, locate_hop))
            except Refused as error:
                refusal = error
                continue
            yield Link(server, visit)
            return
    raise refusal or Refused("there are no credentials to try")


class Session:
    """The connection that one claim's steps share, with the keys found and the watch on them."""

    def __init__(
        self, visits: Visits, sign_in: Callable[[Snapshot, Claim], AbstractContextManager[Link]]
    ) -> None:
        self._visits, self._sign_in, self._stack = visits, sign_in, ExitStack()
        self._open: tuple[str, Link] | None = None
        self._found: Found | None = None
        self._watch: WriterWatch | None = None

    def close(self) -> None:
        self._stack.close()
        self._open = self._found = self._watch = None

    def server(self, snapshot: Snapshot, claim: Claim) -> "Server":
        return self._link(snapshot, claim).server

    def _link(self, snapshot: Snapshot, claim: Claim) -> Link:
        if not self._open or self._open[0] != claim.name:
            self.close()
            self._open = (claim.name, self._stack.enter_context(self._sign_in(snapshot, claim)))
        return self._open[1]

    def find(self, snapshot: Snapshot, claim: Claim) -> "Found":
        from raywarden.ray.redis_state import find

        server = self.server(snapshot, claim)
        self._found = self._found or find(server, claim.spec.storage_namespace)
        return self._found

    def judged(self, claim: Claim) -> "Found":
        """The very keys that the checks were made for. Another claim's turn voids those."""
        if not (self._open and self._open[0] == claim.name and self._found):
            raise Busy("another claim's attempt came in between")
        return self._found

    def begin_watch(self, snapshot: Snapshot, claim: Claim, seconds: float) -> None:
        from raywarden.ray.redis_state import WriterWatch

        found = self.find(snapshot, claim)
        if seconds:
            self._visits.linger(self._link(snapshot, claim).visit)
        self._watch = WriterWatch(self.server(snapshot, claim), found, self._stack)
        if seconds:
            self._watch.linger(seconds)

    def end_watch(self) -> None:
        """Raises `InUse` if the keys were written to."""
        if self._watch is None:
            raise Busy("the watch for writers was interrupted")
        self._watch.require_quiet()
