"""Every function, put together as its entry file does it."""

import os
import threading
from collections.abc import Callable

from raywarden.audit.handler import AuditIngress
from raywarden.cleanup.handler import CleanupDeadline, FinalizerCleanup
from raywarden.outcomes.handler import PubSubPublisher
from raywarden.platform import logs
from raywarden.platform.context import Context
from raywarden.platform.errors import Unavailable
from raywarden.platform.eventing.bus import Bus
from raywarden.platform.eventing.delivery import DeliveryWatch
from raywarden.platform.eventing.http import EventHandler, event_endpoint
from raywarden.platform.eventing.subscriber import subscriber
from raywarden.platform.kube.api import Kube
from raywarden.platform.names import Function
from raywarden.platform.settings import Settings
from raywarden.serve.handler import ServeConfig
from raywarden.standalone.dispatch import SINK, Dispatcher, LocalBus
from raywarden.sweep.handler import Sweep
from raywarden.worker_groups.handler import WorkerGroupGuard

_HANDLERS: dict[Function, Callable[[Context], EventHandler]] = {
    Function.FINALIZER_CLEANUP: FinalizerCleanup,
    Function.CLEANUP_DEADLINE: CleanupDeadline,
    Function.WORKER_GROUP_GUARD: WorkerGroupGuard,
    Function.SERVE_CONFIG: ServeConfig,
}
_PULL_AGAIN_AFTER = 30


def assemble(settings: Settings, kube: Kube) -> Dispatcher:
    dispatcher = Dispatcher()

    def context() -> Context:
        # One each, as in a process of its own: the sweep probes only whom it has sent a revisit.
        return Context(settings, kube, LocalBus(dispatcher))

    own = context()
    sweep = Sweep(own)
    # The answer to a probe is a write.
    probed = sweep if kube.dry_run else DeliveryWatch(own, sweep)
    dispatcher.subscribe(Function.SWEEP, event_endpoint(probed))
    for name, handler in _HANDLERS.items():
        own = context()
        own.find_checkpoints = sweep.watched.checkpoints
        dispatcher.subscribe(name, event_endpoint(subscriber(name, own, handler(own))))
    if settings.pubsub_topic:
        dispatcher.subscribe(Function.PUBSUB_PUBLISHER, event_endpoint(PubSubPublisher(settings)))
    sink = Bus({**os.environ, "K_SINK": settings.outcome_sink or os.environ.get("K_SINK", "")})
    if sink.sink and not kube.dry_run:
        dispatcher.subscribe(SINK, event_endpoint(sink.send))
    return dispatcher


def keep_pulling(subscription: str, ingress: AuditIngress, stopped: threading.Event) -> None:
    """Audit events are optional, so a subscription that fails must not stop the cleanup."""
    from raywarden.platform.eventing import pubsub

    while not stopped.is_set():
        try:
            pubsub.pull(subscription, ingress.take_message, stopped)
        except Unavailable as error:
            logs.warning(f"will be retried: {error}")
        stopped.wait(_PULL_AGAIN_AFTER)
