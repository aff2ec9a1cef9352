"""The Knative install's own manifests, read as this process's configuration."""

import re
from dataclasses import dataclass
from functools import cache

from raywarden.platform import bundle
from raywarden.platform.eventing import wiring
from raywarden.platform.kube.api import Resource
from raywarden.platform.kube.objects import Obj, integer, mapping, text
from raywarden.platform.names import Function


@dataclass(frozen=True)
class Wiring:
    filters: dict[Function, Obj]
    # Before each retry of a delivery.
    pauses: list[float]
    watched: list[tuple[Resource, str]]
    sweep_period: float


@cache
def read_wiring() -> Wiring:
    files = ("base/triggers.yaml", "base/broker.yaml", "base/sources.yaml")
    found = [
        each for path in (*files, "components/pubsub-publisher") for each in bundle.manifests(path)
    ]
    only = {each["kind"]: each for each in found}
    delivery = mapping(only["Broker"], "spec", "delivery")
    schedule = re.fullmatch(r"\*/([0-9]+)( \*){5}", text(only["PingSource"], "spec", "schedule"))
    if not schedule:
        raise ValueError("the PingSource's schedule is not a period in seconds")
    return Wiring(
        filters={
            _subscriber(each): {"all": each["spec"]["filters"]}
            for each in found
            if each["kind"] == "Trigger"
        },
        pauses=[wiring.backoff(delivery, each) for each in range(integer(delivery, "retry"))],
        watched=wiring.watched_by(only["ApiServerSource"]),
        sweep_period=int(schedule[1]),
    )


def _subscriber(trigger: Obj) -> Function:
    return Function(text(trigger, "spec", "subscriber", "ref", "name").replace("-", "_"))
