"""The life of `raywarden run`: what starts, who leads, and how it ends."""

import os
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack

from raywarden.audit.handler import AuditIngress
from raywarden.platform import logs, metrics
from raywarden.platform.kube.api import Kube
from raywarden.platform.redis.addresses import ip_of
from raywarden.platform.settings import Settings
from raywarden.platform.signals import stop_requested
from raywarden.standalone.dispatch import Dispatcher, LocalBus
from raywarden.standalone.functions import assemble, keep_pulling
from raywarden.standalone.lease import RENEW_EVERY, Lease
from raywarden.standalone.manifests import read_wiring
from raywarden.standalone.paths import paths
from raywarden.standalone.rights import CannotStart
from raywarden.standalone.server import Server
from raywarden.standalone.sources import Sources, ping

# Within a pod's 30 s of grace.
_TIME_TO_FINISH = 25
_LONGEST_SINGLE_RUN = 3600


def listen_address(variables: Mapping[str, str]) -> tuple[str, int]:
    everywhere = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
    default = everywhere if "KUBERNETES_SERVICE_HOST" in variables else "127.0.0.1"
    port = variables.get("PORT") or "8080"
    if not (port.isdecimal() and int(port) < 2**16):
        raise CannotStart("PORT must be a port number")
    return variables.get("HOST", "").strip("[]") or default, int(port)


def run_once(settings: Settings, kube: Kube) -> bool:
    """One sweep, and all that follows from it at once. Whether nothing failed."""
    dispatcher = assemble(settings, kube)
    ping(dispatcher)
    return dispatcher.finish(_LONGEST_SINGLE_RUN, hurry=False) and not dispatcher.has_given_up


def run(settings: Settings, kube: Kube, *, period: float | None, with_lease: bool) -> None:
    """Until SIGTERM or Ctrl-C."""
    host, port = listen_address(os.environ)
    dispatcher = assemble(settings, kube)
    ingress = AuditIngress(settings, LocalBus(dispatcher), kube)
    stopped = stop_requested()
    # Nothing in a cluster has a reason to send events, so only a local process takes any.
    is_local = host == "localhost" or bool((address := ip_of(host)) and address.is_loopback)
    try:
        server = Server(host, port, paths(dispatcher, ingress, takes_events=is_local))
    except OSError as error:
        raise CannotStart(
            f"cannot listen on {host} port {port}: {error.strerror}. Set HOST or PORT"
        ) from None
    logs.info(f"listening on {host} port {server.server_port}")
    # Acknowledging a message would take it from the real subscriber.
    if settings.pubsub_subscription and not kube.dry_run:
        pull = (settings.pubsub_subscription, ingress, stopped)
        threading.Thread(target=keep_pulling, args=pull, daemon=True).start()
    # The same after a container's restart, which then need not wait for its own Lease to expire.
    identity = f"{socket.gethostname()}:{server.server_port}"
    lease = Lease(kube, settings.namespace, identity) if with_lease else None

    _lead(settings, kube, dispatcher, lease, stopped, period or read_wiring().sweep_period)
    give_up_at = time.monotonic() + _TIME_TO_FINISH
    logs.info("stopping")
    server.stop()
    if lease:
        lease.release()
    if not dispatcher.finish(give_up_at - time.monotonic(), hurry=True):
        logs.warning("some work is left for the next sweep")


def _lead(
    settings: Settings,
    kube: Kube,
    dispatcher: Dispatcher,
    lease: Lease | None,
    stopped: threading.Event,
    period: float,
) -> None:
    led = None
    with ExitStack() as leading:
        while not stopped.is_set():
            leads = lease.renew() if lease else True
            if leads != led:
                logs.info("watching and sweeping" if leads else "another replica holds the Lease")
                leading.close()
                if leads:
                    leading.callback(Sources(settings, kube, dispatcher, period).stop)
            if not leads:
                # Each time, since a sweep that had begun may have set them again.
                metrics.forget_sweep()
            led = leads
            stopped.wait(RENEW_EVERY)
