"""Whose state is it? Ray's NODE table names every head that has used it. No I/O.

An unknown head that is named like ours, and started between the cluster's creation and the end of
its heads, may be one that raywarden missed. It proves nothing either way.
"""

import math
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from raywarden.platform.kube.objects import digest
from raywarden.platform.kube.stored import Stored
from raywarden.platform.times import format_time

# A head stamps its start with its own node's clock.
_CLOCK_SLACK = 5
# KubeRay cuts a cluster's name to this length in the names of its pods.
_LONGEST_STEM = 50
_LONGEST_HOSTNAME = 63
_HIDDEN = "hidden:"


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


class NodeTable(Struct, frozen=True):
    """`heads` are oldest first."""

    heads: tuple[HeadRecord, ...] = ()
    # Why it could not be read to its end.
    problem: str = ""
    has_odd_rows: bool = False


class KnownHead(Stored, frozen=True):
    """`name` may be hidden: it then still matches its rows, and tells its reader nothing."""

    name: str
    ip: str = ""

    def hidden(self) -> "KnownHead":
        return KnownHead(_HIDDEN + ":".join(_marks(self.name)), self.ip)

    def is_in(self, row: HeadRecord) -> bool:
        """A name alone is not enough: the same manifest may run in another Kubernetes cluster."""
        own = _marks(self.name)
        return row.ip == self.ip and (
            _mark(row.instance) == own.whole or _mark(row.hostname) == own.hostname
        )


class _Marks(NamedTuple):
    whole: str
    hostname: str
    stem: str


@lru_cache(1024)
def _marks(name: str) -> _Marks:
    parts = name.removeprefix(_HIDDEN).split(":")
    if name.startswith(_HIDDEN) and len(parts) == len(_Marks._fields):
        return _Marks(*parts)
    return _Marks(*map(_mark, (name, name[:_LONGEST_HOSTNAME], _stem(name))))


def _mark(name: str) -> str:
    return digest(name, length=10)


class Verdict(Enum):
    OURS = auto()
    # Nothing shows that anybody else wants the state, so a watch for writers decides.
    UNSURE = auto()
    UNREAD = auto()
    NOT_OURS = auto()
    TAKEN_OVER = auto()


class Ownership(Struct, frozen=True):
    verdict: Verdict
    stranger: HeadRecord | None = None
    problem: str = ""

    @property
    def forbids_a_purge(self) -> bool:
        return self.verdict not in (Verdict.OURS, Verdict.UNSURE)

    def __str__(self) -> str:
        if self.verdict is Verdict.UNREAD:
            return f"nothing shows whose state it is, since Ray's NODE table {self.problem}"
        if self.verdict is Verdict.NOT_OURS:
            return f"no head of this cluster ever ran on it, and another did: {self.stranger}"
        return f"a Ray head that is not this cluster's has taken the state over: {self.stranger}"


class OwnHeads(Struct, frozen=True):
    """`is_contested` says that something was seen writing after they had all ended."""

    known: tuple[KnownHead, ...] = ()
    ended_at: float = math.inf
    is_contested: bool = False
    began_at: float = 0

    def judge(self, table: NodeTable) -> Ownership:
        if table.problem:
            return Ownership(Verdict.UNREAD, problem=table.problem)
        unknown = [row for row in table.heads if not any(each.is_in(row) for each in self.known)]
        if table.heads and not (unknown or table.has_odd_rows):
            return Ownership(Verdict.OURS)
        strangers = {row for row in unknown if not self._may_include(row)}
        if not strangers:
            return Ownership(Verdict.UNSURE)
        # A head that registers marks all earlier nodes dead, so it ends ours even if that ran on.
        ours = [row.started for row in table.heads if row not in strangers]
        last = max(strangers, key=lambda row: row.started)
        if self.is_contested or last.started > max(ours, default=self.ended_at):
            return Ownership(Verdict.TAKEN_OVER, last)
        return Ownership(Verdict.UNSURE if ours else Verdict.NOT_OURS, last)

    def _may_include(self, row: HeadRecord) -> bool:
        """A head may have come and gone unseen. On the host's network it has the node's name."""
        stem = _mark(_stem(row.name))
        is_alike = any(
            _marks(each.name).stem == stem or (not row.instance and each.ip == row.ip)
            for each in self.known
        )
        lifetime = (self.began_at - _CLOCK_SLACK, self.ended_at + _CLOCK_SLACK)
        return is_alike and lifetime[0] <= row.started <= lifetime[1]


def any_head_of(cluster_name: str) -> KnownHead:
    return KnownHead(f"{cluster_name[:_LONGEST_STEM]}-head")


def _stem(pod_name: str) -> str:
    return (pod_name.rpartition("-head")[0] or pod_name)[:_LONGEST_STEM]


def ownership_options(own: OwnHeads, cluster_name: str) -> list[str]:
    """As `raywarden purge` takes them. A tenant reads them, and a sharer may be another's."""
    stem = _stem(any_head_of(cluster_name).name)
    shown = (head if _stem(head.name) == stem else head.hidden() for head in own.known)
    options = [f"--own-head={head.name}{head.ip and '='}{head.ip}" for head in shown]
    options += [f"--own-heads-began={format_time(own.began_at)}"] if own.began_at else []
    options += [f"--own-heads-ended={format_time(own.ended_at)}"] if own.ended_at < math.inf else []
    return options + (["--contested"] if own.is_contested else [])
