"""A cluster's last seen worker groups, and who removed one. No event carries the old object."""

import json

import msgspec
from msgspec import Struct

from raywarden.platform import names
from raywarden.platform.objects import (
    Obj,
    annotations_of,
    digest,
    name_of,
    namespace_of,
    owner_reference,
    text,
    uid_of,
)
from raywarden.ray.groups import group_names
from raywarden.worker_groups.verdict import consented_groups

# A ControllerRevision's `data` is immutable. One annotation can be changed in one guarded write.
_ANNOTATION = "raywarden.dev/baseline"
# The operator may create a pod from the spec as it was before a removal, but not this much later.
SETTLES_AFTER = 300


class Removal(Struct, frozen=True):
    """It happened after `after_generation` and `after_time`, and by `generation` and `time`."""

    groups: list[str]
    event_key: str
    after_generation: int
    generation: int
    after_time: float
    time: float
    user: str = ""
    user_rank: list[float] = []


class Baseline(Struct, frozen=True):
    groups: list[str]
    watched: str = ""
    generation: int = 0
    time: float = 0
    reported: list[str] = []
    removals: list[Removal] = []

    @property
    def is_settling(self) -> bool:
        """Whether its pods have yet to be looked at well after the last removal."""
        return bool(self.removals) and self.time < self.removals[-1].time + SETTLES_AFTER


def watched_digest(cluster: Obj) -> str:
    """Changes exactly when the guard has something to do."""
    return digest(sorted(set(group_names(cluster))), sorted(consented_groups(cluster)), length=16)


def revision_name(cluster: Obj) -> str:
    return names.derived_name(name_of(cluster), f"groups-{digest(uid_of(cluster), length=8)}")


def read_baseline(revision: Obj | None) -> Baseline | None:
    """None also for one that was damaged by hand: the guard then starts afresh."""
    try:
        return msgspec.json.decode(text(annotations_of(revision), _ANNOTATION), type=Baseline)
    except (ValueError, RecursionError):
        return None


def revision_holding(baseline: Baseline, cluster: Obj, earlier: Obj | None) -> Obj:
    revision = earlier or {
        "apiVersion": "apps/v1",
        "kind": "ControllerRevision",
        "metadata": {
            "name": revision_name(cluster),
            "namespace": namespace_of(cluster),
            "labels": {names.BASELINE_LABEL: "true"},
            "ownerReferences": [owner_reference(cluster)],
        },
        "data": {"format": 1},
        "revision": 0,
    }
    annotations = annotations_of(revision) | {
        _ANNOTATION: json.dumps(msgspec.to_builtins(baseline))
    }
    metadata = revision["metadata"] | {"annotations": annotations}
    return revision | {"metadata": metadata, "revision": revision["revision"] + 1}
