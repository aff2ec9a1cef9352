"""What the guard does about a cluster's worker groups. No I/O."""

from msgspec import Struct
from msgspec.structs import replace

from raywarden.audit.record import AuditRecord
from raywarden.platform.kube.objects import (
    Obj,
    generation_of,
    integer,
    is_deleting,
    listing,
    uid_of,
)
from raywarden.platform.names import Annotation, Reason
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
from raywarden.worker_groups.consent import DRAINING, READY, USED, Way, fold, given, listed, way_of
from raywarden.worker_groups.drains import advance, name_pods
from raywarden.worker_groups.progress import read_progress
from raywarden.worker_groups.snapshot import (
    Credit,
    Keep,
    Plan,
    Report,
    Snapshot,
    is_hidden,
    workers_by_group,
)
from raywarden.worker_groups.timeouts import with_timeout, written_timeouts
from raywarden.worker_groups.verdict import recreates_pods, removed_groups

# Enough for the edits that can fall within one audit batch.
_REMOVALS_KEPT = 5
_SUSPENSION = "the cluster's suspension"


class Departed(Struct, frozen=True):
    """The groups that are not in the spec and still matter, and the way that each goes.

    `allowed_by` has, for each whose pods are deleted, what lets them be.
    """

    ways: dict[str, Way | None]
    consents: dict[str, list[str]]
    allowed_by: dict[str, str]


def is_guarded(cluster: Obj) -> bool:
    return not (is_deleting(cluster) or is_managed_elsewhere(cluster))


def needs_a_look(cluster: Obj, watched: str, baseline: Baseline | None) -> bool:
    """`watched` is the whole cluster's `watched_digest`, so this one need have no groups."""
    if not is_guarded(cluster):
        return False
    if baseline is None or baseline.watched != watched:
        return True
    is_busy = baseline.is_busy or _has_holds(cluster, baseline)
    return baseline.is_settling or is_busy or bool(_marks(cluster, baseline, baseline, []))


def _has_holds(cluster: Obj, baseline: Baseline | None) -> bool:
    """Those of a suspended cluster come back with its state, and are removed then."""
    return bool(baseline and baseline.holds) and not is_suspended(cluster)


def needs_the_gcs(snapshot: Snapshot) -> bool:
    ways = _departed(snapshot).ways
    strays = stray_pods(snapshot.cluster, snapshot.pods or [])
    is_draining = any(ways[group] is Way.DRAIN for group in strays)
    return is_draining or _has_holds(snapshot.cluster, snapshot.baseline)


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
    # The pods remember a drain whose baseline has been lost.
    draining |= {group for group, pods in strays.items() if any(map(read_progress, pods))}
    doomed_by = {group: each.doomed_by for each in earlier.removals for group in each.groups}
    doomed_by |= dict.fromkeys(removed_groups(earlier.groups, present), _doomed_by(cluster))
    departed = Departed({}, {}, {})
    for group in removed_groups([*earlier.groups, *strays, *draining, *earlier.consents], present):
        valid = written - used.difference(earlier.consents.get(group, ()))
        if own := [way.consent(group) for way in Way if way.consent(group) in valid]:
            departed.consents[group] = own
        # Ray cannot take a drain back, so one goes on whatever the annotations say by now.
        way = Way.DRAIN if group in draining else way_of(group, valid)
        if way is Way.DELETE:
            departed.allowed_by[group] = Annotation.ALLOW_REMOVAL
        elif not way and (why := _SUSPENSION if is_suspended(cluster) else doomed_by.get(group)):
            way, departed.allowed_by[group] = Way.DELETE, why
        elif not way and group in earlier.without_pods and group in strays:
            # A group that was to have no pods loses its last ones gently.
            way = Way.DRAIN
        departed.ways[group] = way
    return departed


def _doomed_by(cluster: Obj) -> str:
    """A removal is let in on the promise that KubeRay deletes the pods, which it may fail to do."""
    if is_suspended(cluster):
        return _SUSPENSION
    return "the Recreate strategy" if recreates_pods(cluster) else ""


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
        fates: dict[Way | None, list[Obj]] = {}
        for group in (each for each in which if each in strays):
            fates.setdefault(ways[group], []).extend(strays[group])
        is_allowed = all(ways[group] or group in earlier.without_pods for group in which)
        allowed_by = " or ".join(
            sorted({departed.allowed_by.get(each, "") for each in which} - {""})
        )
        return Report(_removal_message(opening, fates, allowed_by), key, not is_allowed)

    reports, removals = [], earlier.removals
    if removed:
        key = f"removal {revision} {earlier.watched}"
        opening = f"Worker groups [{listing(removed)}] were removed from the spec."
        reports.append(report(opening, removed, key))
        window = (earlier.generation, generation_of(cluster), earlier.time, now)
        removal = Removal(removed[:100], key, *window, doomed_by=_doomed_by(cluster))
        removals = [*removals, removal][-_REMOVALS_KEPT:]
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
    ended = {*earlier.spent_timeouts, *(fold(each.group) for each in (*earlier.drains, *drains))}
    ended -= {fold(each.group) for each in outcome.drains}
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
        outcome.holds.kept,
        sorted(ended.intersection(written_timeouts(cluster))),
    )
    is_news = replace(baseline, generation=earlier.generation, time=earlier.time) != earlier
    is_news = is_news or earlier.is_settling != baseline.is_settling
    marks = _marks(cluster, earlier, baseline, outcome.ready)
    kept = baseline if is_news else earlier
    reports += outcome.reports
    return Plan(reports, doomed, [], kept, marks, outcome.steps, outcome.holds.to_release)


def _marks(
    cluster: Obj, earlier: Baseline, baseline: Baseline, ready: list[str]
) -> dict[str, str | None]:
    """A consent stays used until its name leaves the annotation, or the user takes the mark off."""
    taken = (each for one in (earlier, baseline) for own in one.consents.values() for each in own)
    wanted = {
        USED: listed(cluster, USED).union(taken) & given(cluster),
        READY: frozenset(map(fold, ready)),
        DRAINING: frozenset(fold(each.group) for each in baseline.drains if each.has_told_ray),
    }
    marks = {
        key: ",".join(sorted(values)) or None
        for key, values in wanted.items()
        if values != listed(cluster, key)
    }
    if written_timeouts(cluster).keys() & baseline.spent_timeouts:
        marks[Annotation.DRAIN_TIMEOUT] = with_timeout(cluster, baseline.spent_timeouts, None)
    return marks


def stray_pods(cluster: Obj, pods: list[Obj]) -> dict[str, list[Obj]]:
    """The cluster's workers whose group is not in its spec, by group."""
    present = set(group_names(cluster))
    workers = workers_by_group(cluster, [pod for pod in pods if not is_deleting(pod)])
    return {group: own for group, own in workers.items() if group not in present}


def _removal_message(opening: str, fates: dict[Way | None, list[Obj]], allowed_by: str) -> str:
    sentences = [opening]
    if pods := fates.get(Way.DRAIN):
        sentences.append(f"Draining {name_pods(pods)}.")
    if pods := fates.get(Way.DELETE):
        sentences.append(f"Deleting {name_pods(pods)}, as {allowed_by} allows.")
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
