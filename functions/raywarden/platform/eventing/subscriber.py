"""What comes before a function's handler: dropping others' events, and answering probes.

Some broker classes ignore a Trigger's `filters`, and give every event to every function. A revisit
that one function acts on for another may then cause the next, without end.
"""

from cloudevents.http import CloudEvent

from raywarden.platform import logs, names
from raywarden.platform.context import Context
from raywarden.platform.eventing.bus import BusError
from raywarden.platform.eventing.http import EventHandler
from raywarden.platform.eventing.probes import WATCH, Probe, read_probe, watched_request
from raywarden.platform.kube.objects import is_deleting, text
from raywarden.platform.names import Function


def is_for(function: Function, event: CloudEvent) -> bool:
    """The other handlers tell by the kind, with no API call, what is not theirs."""
    if event["type"] == names.REVISIT_TYPE:
        return event.get("function") in (function, None)
    if function is not Function.CLEANUP_DEADLINE or not isinstance(event.data, dict):
        return True
    kind = text(event.data, "kind") or event.get("kind")
    return kind in ("Job", None) or is_deleting(event.data)


def subscriber(function: Function, context: Context, handle: EventHandler) -> EventHandler:
    def answer(probe: Probe) -> None:
        try:
            context.bus.send(probe.to(Function.SWEEP, context.settings.namespace))
        except BusError as error:
            logs.warning(f"cannot answer a probe: {error}")

    def receive(event: CloudEvent) -> None:
        if not is_for(function, event):
            logs.debug("not an event for this function")
        elif probe := read_probe(event):
            answer(Probe(probe.request, function))
        else:
            handle(event)
            if function is Function.FINALIZER_CLEANUP and (
                request := watched_request(event, context.settings.namespace)
            ):
                answer(Probe(request, WATCH))

    return receive
