"""Probes: revisits about nothing, which show whether events reach a function and can leave it.

They have a revisit's type, so that they take the very Triggers that revisits do.
"""

import re
from dataclasses import dataclass

from cloudevents.http import CloudEvent

from raywarden.platform import names
from raywarden.platform.eventing.bus import revisit_event
from raywarden.platform.kube.objects import annotations_of, name_of, text
from raywarden.platform.names import Function

# `raywarden check` puts a request's id in this ConfigMap. The sweep copies it to a key for each
# function that answers, and to PING, WATCH and REFUSED.
CONFIG_MAP = "raywarden-probe"
REQUEST, PING, WATCH = "request", "ping", "watch"
# "ID REASON", while the broker does not take the sweep's events.
REFUSED = "refused"
# "ID TRY" on raywarden's namespace, which the ApiServerSource watches in every kind of install.
ANNOTATION = "raywarden.dev/probe"

PROBED = (
    Function.FINALIZER_CLEANUP,
    Function.CLEANUP_DEADLINE,
    Function.WORKER_GROUP_GUARD,
    Function.SERVE_CONFIG,
    Function.SWEEP,
)


@dataclass(frozen=True)
class Probe:
    """`reached` names the function, or WATCH, in an answer. The sweep's own has no `request`."""

    request: str = ""
    reached: str = ""

    def to(self, function: Function, home: str) -> CloudEvent:
        event = revisit_event(function, names.PROBE_KIND, home, CONFIG_MAP)
        event.data |= {"request": self.request, "reached": self.reached}
        return event


def read_probe(event: CloudEvent) -> Probe | None:
    if (event["type"], event.get("kind")) != (names.REVISIT_TYPE, names.PROBE_KIND):
        return None
    reached = text(event.data, "reached")
    return Probe(
        as_request(text(event.data, "request")), reached if reached in (*PROBED, WATCH) else ""
    )


def watched_request(event: CloudEvent, home: str) -> str:
    """The request that a watch event of raywarden's namespace carries, if any."""
    data = event.data
    if text(data, "kind") != "Namespace" or name_of(data) != home:
        return ""
    return as_request(text(annotations_of(data), ANNOTATION).partition(" ")[0])


def as_request(value: str) -> str:
    return value if re.fullmatch(r"[0-9a-f]{16}", value) else ""
