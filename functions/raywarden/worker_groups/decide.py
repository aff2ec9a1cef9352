"""What the guard does about a cluster's worker groups. No I/O."""

from msgspec import Struct
from msgspec.structs import replace

from raywarden.audit.record import AuditRecord
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.objects import (
    Obj,
    generation_of,
    integer,
    is_deleting,
    listing,
    uid_of,
)
from raywarden.ray.fault_tolerance import is_managed_elsewhere
from raywarden.ray.groups import group_names, is_suspended
from raywarden.worker_groups.baseline import (
    Baseline,
    Drain,
    Removal,
    groups_without_pods,
    repeated_groups,
    watched_digest,
)
from raywarden.worker_groups.consent import READY, USED, Way, fold, given, listed, way_of
from raywarden.worker_groups.drains import advance, name_pods
from raywarden.worker_groups.snapshot import (
    Credit,
    Keep,
    Plan,
    Report,
    Snapshot,
    is_hidden,
    workers_by_group,
)
from raywarden.worker_groups.verdict import recreates_pods, removed_groups

# Enough for the edits that can fall within one audit batch.
_REMOVALS_KEPT = 5


class Departed(Struct, frozen=True):
    """The groups that are not in the spec and still matter, and the way that each goes."""

    ways: dict[str, Way | None]
    consents: dict[str, list[str]]


def is_guarded(cluster: Obj) -> bool:
    return not (is_deleting(cluster) or is_managed_elsewhere(cluster))


def needs_a_look(cluster: Obj, baseline: Baseline | None) -> bool:
    if not is_guarded(cluster):
        return False
    if baseline is None or baseline.watched != watched_digest(cluster):
        return True
    return baseline.is_settling or baseline.is_busy or bool(_marks(cluster, [baseline], []))


def needs_the_gcs(snapshot: Snapshot) -> bool:
    ways = _departed(snapshot).ways
    strays = stray_pods(snapshot.cluster, snapshot.pods or [])
    return any(ways[group] is Way.DRAIN for group in strays)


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


def _departed(snapshot: Snapshot) -> Departed:
    cluster, earlier = snapshot.cluster, snapshot.baseline or Baseline([])
    present, written, used = group_names(cluster), given(cluster), listed(cluster, USED)
    draining = {each.group for each in earlier.drains}
    strays = stray_pods(cluster, snapshot.pods or [])
    departed = Departed({}, {})
    for group in removed_groups([*earlier.groups, *strays, *draining, *earlier.consents], present):
        valid = written - used.difference(earlier.consents.get(group, ()))
        if own := [way.consent(group) for way in Way if way.consent(group) in valid]:
            departed.consents[group] = own
        # Ray cannot take a drain back, so one goes on without its annotation. And a group that
        # was to have no pods loses its last ones gently.
        is_owed = group in draining or (group in earlier.without_pods and group in strays)
        departed.ways[group] = way_of(group, valid) or (Way.DRAIN if is_owed else None)
    return departed


def _compare(snapshot: Snapshot, now: float) -> Plan:
    cluster, groups = snapshot.cluster, list(dict.fromkeys(group_names(snapshot.cluster)))
    earlier, revision = (
        snapshot.baseline or Baseline(groups),
        integer(snapshot.revision, "revision"),
    )
    if snapshot.pods is None:
        return Plan([], [], [], earlier)
    removed, strays = removed_groups(earlier.groups, groups), stray_pods(cluster, snapshot.pods)
    departed = _departed(snapshot)
    ways = departed.ways

    def report(opening: str, which: list[str], key: str) -> Report:
        if removed and recreates_pods(cluster):
            return Report(f"{opening} The Recreate strategy replaces every pod.", key, False)
        if is_suspended(cluster):
            return Report(f"{opening} The cluster is suspended, so it keeps no pod.", key, False)
        fates: dict[Way | None, list[Obj]] = {}
        for group in (each for each in which if each in strays):
            fates.setdefault(ways[group], []).extend(strays[group])
        is_allowed = all(ways[group] or group in earlier.without_pods for group in which)
        return Report(_removal_message(opening, fates), key, not is_allowed)

    reports, removals = [], earlier.removals
    if removed:
        key = f"removal {revision} {earlier.watched}"
        opening = f"Worker groups [{listing(removed)}] were removed from the spec."
        reports.append(report(opening, removed, key))
        window = (earlier.generation, generation_of(cluster), earlier.time, now)
        removals = [*removals, Removal(removed[:100], key, *window)][-_REMOVALS_KEPT:]
    if older := sorted(strays.keys() - {*removed, *earlier.reported}):
        opening = f"Pods remain of worker groups [{listing(older)}], which are not in the spec."
        reports.append(report(opening, older, f"strays {older}"))
    if (repeated := repeated_groups(cluster)) and earlier.watched != watched_digest(cluster):
        said = (
            f"Several worker groups are named [{listing(repeated)}]. KubeRay tells their pods "
            "apart by that name alone, and keeps deleting and creating them. Give each its own."
        )
        reports.append(Report(said, f"repeated {repeated}", True, Reason.INVALID_SETTING))

    begun = {each.group: each for each in earlier.drains}
    drains = [
        begun.get(group) or Drain(group, now, f"drain {revision} {group}")
        for group, way in ways.items()
        if way is Way.DRAIN and (group in begun or group in strays or group in removed)
    ]
    outcome = advance(snapshot, drains, now)
    doomed = [pod for group in strays if ways[group] is Way.DELETE for pod in strays[group]]
    # Showing these again would let autoscaler v1 stop them. They are watched until they go.
    lost = [pod for group in strays if not ways[group] for pod in strays[group] if is_hidden(pod)]
    doomed += lost if is_suspended(cluster) else []
    is_marking = any(isinstance(step, Keep) for step in outcome.steps)
    baseline = Baseline(
        groups,
        watched_digest(cluster),
        generation_of(cluster),
        snapshot.read_at,
        sorted(strays),
        removals,
        groups_without_pods(cluster),
        departed.consents,
        outcome.drains,
        bool(is_marking or lost or outcome.ready),
    )
    is_news = replace(baseline, generation=earlier.generation, time=earlier.time) != earlier
    is_news = is_news or earlier.is_settling != baseline.is_settling
    marks = _marks(cluster, [earlier, baseline], outcome.ready)
    kept = baseline if is_news else earlier
    return Plan(reports + outcome.reports, doomed, [], kept, marks, outcome.steps)


def _marks(cluster: Obj, baselines: list[Baseline], ready: list[str]) -> dict[str, str | None]:
    """A consent stays used until its name leaves the annotation, or the user takes the mark off."""
    taken = (each for baseline in baselines for own in baseline.consents.values() for each in own)
    wanted = {
        USED: listed(cluster, USED).union(taken) & given(cluster),
        READY: frozenset(map(fold, ready)),
    }
    return {
        key: ",".join(sorted(values)) or None
        for key, values in wanted.items()
        if values != listed(cluster, key)
    }


def stray_pods(cluster: Obj, pods: list[Obj]) -> dict[str, list[Obj]]:
    """The cluster's workers whose group is not in its spec, by group."""
    present = set(group_names(cluster))
    workers = workers_by_group(cluster, [pod for pod in pods if not is_deleting(pod)])
    return {group: own for group, own in workers.items() if group not in present}


def _removal_message(opening: str, fates: dict[Way | None, list[Obj]]) -> str:
    sentences = [opening]
    if pods := fates.get(Way.DRAIN):
        sentences.append(f"Draining {name_pods(pods)}.")
    if pods := fates.get(Way.DELETE):
        sentences.append(f"Deleting {name_pods(pods)}, as {Annotation.ALLOW_REMOVAL} allows.")
    if pods := fates.get(None):
        sentences.append(
            f"Stranded: {name_pods(pods)}, over which the Ray autoscaler may crash-loop. Put the "
            f"groups back, or name them in {Annotation.DRAIN} to have the pods drained, or in "
            f"{Annotation.ALLOW_REMOVAL} to have the pods deleted."
        )
    if not fates:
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
