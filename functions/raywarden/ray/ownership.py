"""Whose state is it? Ray's NODE table names every head that has used it. No I/O."""

import math
from collections.abc import Sequence
from enum import Enum, auto

from msgspec import Struct

from raywarden.platform.stored import Stored
from raywarden.platform.times import format_time

# A head stamps its start with its own node's clock.
_CLOCK_SLACK = 5
# KubeRay cuts a cluster's name to this length in the names of its pods.
_LONGEST_STEM = 50
_LONGEST_HOSTNAME = 63


class HeadRecord(Struct, frozen=True):
    """A head's row. `instance` is the pod's name, where KubeRay has told Ray."""

    instance: str
    hostname: str
    ip: str
    started: float

    @property
    def name(self) -> str:
        return self.instance or self.hostname

    def as_json(self) -> dict[str, str]:
        return {"name": self.name, "ip": self.ip, "started": format_time(self.started)}

    def __str__(self) -> str:
        return f"{self.name[:80]!r} at {self.ip[:45]}, started {format_time(self.started)}"


class KnownHead(Stored, frozen=True):
    name: str
    ip: str = ""

    def is_in(self, row: HeadRecord) -> bool:
        """A name alone is not enough: the same manifest may run in another Kubernetes cluster."""
        is_named = row.instance == self.name or row.hostname == self.name[:_LONGEST_HOSTNAME]
        return is_named and row.ip == self.ip


class Verdict(Enum):
    OURS = auto()
    UNSURE = auto()
    TAKEN_OVER = auto()


class Ownership(Struct, frozen=True):
    verdict: Verdict
    stranger: HeadRecord | None = None

    def __str__(self) -> str:
        return f"a Ray head that is not this cluster's has taken the state over: {self.stranger}"


class OwnHeads(Struct, frozen=True):
    """`is_contested` says that something was seen writing after they had all ended."""

    known: tuple[KnownHead, ...] = ()
    ended_at: float = math.inf
    is_contested: bool = False

    def judge(self, table: Sequence[HeadRecord] | None) -> Ownership:
        """`table` is None if it cannot be read."""
        rows = table or ()
        unknown = [row for row in rows if not any(each.is_in(row) for each in self.known)]
        if rows and not unknown:
            return Ownership(Verdict.OURS)
        # A head may have come and gone while raywarden was not looking.
        stems, end = {_stem(each.name) for each in self.known}, self.ended_at + _CLOCK_SLACK
        strangers = [row for row in unknown if row.started > end or _stem(row.name) not in stems]
        if not strangers:
            return Ownership(Verdict.UNSURE)
        # A head that registers marks all earlier nodes dead, so it ends ours even if that ran on.
        ours = max((row.started for row in rows if row not in strangers), default=end)
        last = max(strangers, key=lambda row: row.started)
        is_taken = last.started > ours or self.is_contested
        return Ownership(Verdict.TAKEN_OVER if is_taken else Verdict.UNSURE, last)


def any_head_of(cluster_name: str) -> KnownHead:
    return KnownHead(f"{cluster_name[:_LONGEST_STEM]}-head")


def _stem(pod_name: str) -> str:
    return (pod_name.rpartition("-head")[0] or pod_name)[:_LONGEST_STEM]
