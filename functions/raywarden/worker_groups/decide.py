"""What the guard does about a cluster's worker groups. No I/O."""

from msgspec import Struct
from msgspec.structs import replace

from raywarden.audit.record import AuditRecord
from raywarden.platform import names
from raywarden.platform.names import Annotation
from raywarden.platform.objects import (
    Obj,
    counted,
    generation_of,
    integer,
    is_deleting,
    is_owned_by,
    label_of,
    listing,
    name_of,
    uid_of,
)
from raywarden.ray.fault_tolerance import is_managed_elsewhere
from raywarden.ray.groups import group_names
from raywarden.worker_groups.baseline import Baseline, Removal, watched_digest
from raywarden.worker_groups.verdict import (
    consented_groups,
    is_consented,
    recreates_pods,
    removed_groups,
)

# Enough for the edits that can fall within one audit batch.
_REMOVALS_KEPT = 5


class Snapshot(Struct, frozen=True):
    """`revision` holds the baseline. `pods` is None where `needs_a_look` says no."""

    cluster: Obj
    revision: Obj | None
    baseline: Baseline | None
    pods: list[Obj] | None
    read_at: float


class Report(Struct, frozen=True):
    message: str
    key: str
    is_warning: bool


class Credit(Struct, frozen=True):
    """The sentence that takes the place of `earlier` at the end of a removal's Event."""

    event_key: str
    earlier: str
    sentence: str


class Plan(Struct, frozen=True):
    """Carried out in this order."""

    reports: list[Report]
    doomed_pods: list[Obj]
    credits: list[Credit]
    baseline: Baseline


def is_guarded(cluster: Obj) -> bool:
    return not (is_deleting(cluster) or is_managed_elsewhere(cluster))


def needs_a_look(cluster: Obj, baseline: Baseline | None) -> bool:
    is_changed = baseline is None or baseline.watched != watched_digest(cluster)
    return is_guarded(cluster) and (is_changed or bool(baseline and baseline.is_settling))


def decide(snapshot: Snapshot, record: AuditRecord | None, now: float) -> Plan:
    plan = _compare(snapshot, now)
    if not (record and record.user and record.uid in ("", uid_of(snapshot.cluster))):
        return plan
    before, after = (
        plan.baseline.removals,
        [credit(each, record) for each in plan.baseline.removals],
    )
    credits = [
        Credit(new.event_key, _removed_by(old), _removed_by(new))
        for old, new in zip(before, after, strict=True)
        if old != new
    ]
    return replace(plan, credits=credits, baseline=replace(plan.baseline, removals=after))


def _compare(snapshot: Snapshot, now: float) -> Plan:
    cluster, groups = snapshot.cluster, list(dict.fromkeys(group_names(snapshot.cluster)))
    earlier, consented = snapshot.baseline or Baseline(groups), consented_groups(cluster)
    if snapshot.pods is None:
        return Plan([], [], [], earlier)
    removed, strays = removed_groups(earlier.groups, groups), stray_pods(cluster, snapshot.pods)
    doomed = [pod for group in strays if is_consented(group, consented) for pod in strays[group]]

    def report(opening: str, which: list[str], key: str) -> Report:
        if removed and recreates_pods(cluster):
            return Report(f"{opening} The Recreate strategy replaces every pod.", key, False)
        theirs = [pod for group in which for pod in strays.get(group, ())]
        stranded = [pod for pod in theirs if pod not in doomed]
        message = _removal_message(opening, stranded, [pod for pod in theirs if pod in doomed])
        return Report(message, key, not all(is_consented(group, consented) for group in which))

    reports, removals = [], earlier.removals
    if removed:
        key = f"removal {integer(snapshot.revision, 'revision')} {earlier.watched}"
        opening = f"Worker groups [{listing(removed)}] were removed from the spec."
        reports.append(report(opening, removed, key))
        window = (earlier.generation, generation_of(cluster), earlier.time, now)
        removals = [*removals, Removal(removed[:100], key, *window)][-_REMOVALS_KEPT:]
    if older := sorted(strays.keys() - {*removed, *earlier.reported}):
        opening = f"Pods remain of worker groups [{listing(older)}], which are not in the spec."
        reports.append(report(opening, older, f"strays {older}"))
    watched, reported = watched_digest(cluster), sorted(strays)
    baseline = Baseline(
        groups, watched, generation_of(cluster), snapshot.read_at, reported, removals
    )
    is_news = (watched, reported) != (earlier.watched, earlier.reported) or not baseline.is_settling
    return Plan(reports, doomed, [], baseline if is_news else earlier)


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


def _removal_message(opening: str, stranded: list[Obj], consented: list[Obj]) -> str:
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


def credit(removal: Removal, record: AuditRecord) -> Removal:
    """Credits the record's user if that is the best fit so far.

    With bodies, the removal is the first write in its range that lacks the groups. Without, the
    best guess is the last write before it was noticed, by a person rather than a controller.
    """
    if record.groups is not None and record.generation:
        in_range = removal.after_generation < record.generation <= removal.generation
        fits, rank = in_range and bool(set(removal.groups) - set(record.groups)), [2, -record.time]
    else:
        fits = removal.after_time <= record.time <= removal.time
        rank = [0 if record.user.startswith("system:") else 1, record.time]
    is_better = fits and record.may_remove_groups and rank > removal.user_rank
    return replace(removal, user=record.user, user_rank=rank) if is_better else removal


def _removed_by(removal: Removal) -> str:
    wording = "by" if removal.user_rank[:1] == [2] else "probably by"
    return f" Removed {wording} {removal.user}." if removal.user else ""
