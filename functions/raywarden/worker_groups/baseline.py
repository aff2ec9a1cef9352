"""A cluster's last seen worker groups, and who removed one. No event carries the old object."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeVar, get_args, get_origin

from raywarden.audit.records import AuditRecord
from raywarden.platform import names
from raywarden.platform.names import Annotation
from raywarden.platform.objects import (
    Obj,
    annotations_of,
    counted,
    digest,
    entries,
    is_deleting,
    is_owned_by,
    label_of,
    listing,
    name_of,
    namespace_of,
    owner_reference,
    text,
    uid_of,
)
from raywarden.ray.groups import group_names
from raywarden.worker_groups.verdict import consented_groups

T = TypeVar("T")

# A ControllerRevision's `data` is immutable. One annotation can be changed in one guarded write.
_ANNOTATION = "raywarden.dev/baseline"
REMOVED_BY = " Removed "


@dataclass
class Removal:
    """It happened after `after_generation` and `after_time`, and by `generation` and `time`."""

    groups: list[str]
    event_key: str
    after_generation: int
    generation: int
    after_time: float
    time: float
    user: str = ""
    user_rank: list[float] = field(default_factory=list)


@dataclass
class Baseline:
    groups: list[str]
    watched: str = ""
    generation: int = 0
    time: float = 0
    reported: list[str] = field(default_factory=list)
    removals: list[Removal] = field(default_factory=list)


def watched_digest(cluster: Obj) -> str:
    """Changes exactly when the guard has something to do."""
    return digest(sorted(set(group_names(cluster))), sorted(consented_groups(cluster)), length=16)


def revision_name(cluster: Obj) -> str:
    return names.derived_name(name_of(cluster), f"groups-{digest(uid_of(cluster), length=8)}")


def _known(kind: type[T], stored: Obj) -> T:
    known: Any = kind
    return kind(**{each.name: stored[each.name] for each in fields(known) if each.name in stored})


def read_baseline(revision: Obj | None) -> Baseline | None:
    """None also for one that was damaged by hand: the guard then starts afresh."""
    try:
        stored = json.loads(text(annotations_of(revision), _ANNOTATION))
        removals = [_known(Removal, each) for each in entries(stored, "removals")]
        baseline = _known(Baseline, stored | {"removals": removals})
    except (ValueError, TypeError, RecursionError):
        return None
    return baseline if _is_sound(baseline) and all(map(_is_sound, removals)) else None


def _is_sound(record: Baseline | Removal) -> bool:
    """Whether each field holds what its declared type says."""

    def fits(value: object, kind: object) -> bool:
        if get_origin(kind) is list:
            return isinstance(value, list) and all(fits(each, *get_args(kind)) for each in value)
        return isinstance(value, int | float) if kind in (int, float) else type(value) is kind

    return all(fits(getattr(record, each.name), each.type) for each in fields(record))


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
    annotations = annotations_of(revision) | {_ANNOTATION: json.dumps(asdict(baseline))}
    metadata = revision["metadata"] | {"annotations": annotations}
    return revision | {"metadata": metadata, "revision": revision["revision"] + 1}


def stray_pods(cluster: Obj, pods: list[Obj]) -> dict[str, list[Obj]]:
    """The cluster's workers whose group is not in its spec, by group."""
    present = set(group_names(cluster))
    strays: dict[str, list[Obj]] = {}
    for pod in pods:
        group = label_of(pod, names.RAY_GROUP_LABEL)
        is_worker = label_of(pod, names.RAY_NODE_TYPE_LABEL) == "worker"
        is_own = is_owned_by(pod, uid_of(cluster)) and not is_deleting(pod)
        if is_worker and is_own and group and group not in present:
            strays.setdefault(group, []).append(pod)
    return strays


def removal_message(opening: str, stranded: list[Obj], consented: list[Obj]) -> str:
    def pods(which: list[Obj]) -> str:
        return f"{counted(len(which), 'pod')} ({listing(sorted(map(name_of, which)))})"

    sentences = [opening]
    if consented:
        sentences.append(f"Deleting {pods(consented)}, as {Annotation.ALLOW_REMOVAL} allows.")
    if stranded:
        sentences.append(
            f"Stranded: {pods(stranded)}, over which the Ray autoscaler may crash-loop. Put the "
            f"groups back and scale them to zero, or name them in {Annotation.ALLOW_REMOVAL} to "
            "have the pods deleted."
        )
    if not (consented or stranded):
        sentences.append("No pod is stranded.")
    return " ".join(sentences)


def credit(removal: Removal, record: AuditRecord) -> str:
    """Credits the record's user if that is the best fit so far. Returns the sentence to add.

    With bodies, the removal is the first write in its range that lacks the groups. Without, the
    best guess is the last write before it was noticed, by a person rather than a controller.
    """
    if record.groups is not None and record.generation:
        in_range = removal.after_generation < record.generation <= removal.generation
        if not (in_range and record.may_remove_groups and set(removal.groups) - set(record.groups)):
            return ""
        rank, wording = [2, -record.time], "by"
    elif record.may_remove_groups and removal.after_time <= record.time <= removal.time:
        rank, wording = [0 if record.user.startswith("system:") else 1, record.time], "probably by"
    else:
        return ""
    if rank <= removal.user_rank:
        return ""
    removal.user, removal.user_rank = record.user, rank
    return f"{REMOVED_BY}{wording} {record.user}."
