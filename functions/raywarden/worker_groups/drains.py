"""A group's drain from its first Event to its last, and the step before it under v1. No I/O."""

from msgspec import Struct
from msgspec.structs import replace

from raywarden.platform.names import Annotation, Reason
from raywarden.platform.objects import (
    Obj,
    counted,
    digest,
    is_deleting,
    listing,
    mapping,
    name_of,
    uid_of,
)
from raywarden.platform.times import format_duration, format_time
from raywarden.ray.groups import group_names, is_suspended, runs_autoscaler_v1
from raywarden.ray.head import running_head
from raywarden.worker_groups.baseline import Drain
from raywarden.worker_groups.consent import (
    drain_timeout,
    gated_groups,
    groups_to_prepare,
    has_gate,
    isolates_by_label,
)
from raywarden.worker_groups.pod_step import Roster, pod_step
from raywarden.worker_groups.progress import Progress, State, read_progress
from raywarden.worker_groups.snapshot import (
    Delete,
    Keep,
    Report,
    Snapshot,
    is_hidden,
    workers_by_group,
)

# Most pods that are merely finishing a task are gone by then, and need no Event.
_REPORT_AFTER = 10
_MOST_NAMED = 4
CANNOT_HIDE = (
    "Under autoscaler v1 a group's pods must lose their ray.io/cluster label to be drained, and "
    "spec.networkPolicy would then cut them off from the head. Use autoscaler v2."
)


class Outcome(Struct):
    """`drains` are those that go on. `ready` are groups that autoscaler v1 can no longer harm."""

    reports: list[Report] = []
    steps: list[Keep | Delete] = []
    drains: list[Drain] = []
    ready: list[str] = []


def advance(snapshot: Snapshot, drains: list[Drain], now: float) -> Outcome:
    cluster, pods, outcome = snapshot.cluster, snapshot.pods or [], Outcome()
    workers = workers_by_group(cluster, pods)
    roster = None if snapshot.nodes is None else Roster(snapshot.nodes, pods)
    hide = needs_hiding(cluster, pods) and not isolates_by_label(cluster)
    timeout, problem = drain_timeout(cluster)
    if problem:
        outcome.reports.append(Report(problem, problem, True, Reason.INVALID_SETTING))
    known = {each.event_key for each in snapshot.baseline.drains} if snapshot.baseline else set()
    for drain in drains:
        if drain.group not in workers:
            outcome.reports.append(_ended(drain, now))
            continue
        deadline = 0 if timeout is None else drain.since + timeout
        steps = [
            pod_step(snapshot, roster, pod, deadline, hide=hide or is_hidden(pod), now=now)
            for pod in workers[drain.group]
            if not is_deleting(pod)
        ]
        seen = [each.pod for each in steps]
        if drain.event_key not in known:
            # Someone else was quicker with those that are already terminating.
            seen = workers[drain.group]
            outcome.reports.append(_begun(drain, seen, deadline))
        outcome.reports += _held(drain, steps, cluster, now)
        empty = {_short(each.pod) for each in steps if isinstance(each, Delete) and each.is_empty}
        unfinished = {*drain.unfinished, *map(_short, seen)} - empty
        outcome.drains.append(replace(drain, unfinished=sorted(unfinished)))
        outcome.steps += steps
    _tend_groups_in_spec(snapshot, workers, outcome)
    return outcome


def needs_hiding(cluster: Obj, pods: list[Obj]) -> bool:
    return runs_autoscaler_v1(cluster) or runs_autoscaler_v1(cluster, running_head(cluster, pods))


def _tend_groups_in_spec(
    snapshot: Snapshot, workers: dict[str, list[Obj]], outcome: Outcome
) -> None:
    """Hides the pods of a group that is about to go, and undoes that for any other."""
    cluster, gated = snapshot.cluster, gated_groups(snapshot.cluster)
    leaving = groups_to_prepare(cluster) if needs_hiding(cluster, snapshot.pods or []) else set()
    if leaving and isolates_by_label(cluster):
        outcome.reports.append(Report(CANNOT_HIDE, CANNOT_HIDE, True, Reason.INVALID_SETTING))
        leaving = set()
    for group in dict.fromkeys(group_names(cluster)):
        is_ready = group in leaving
        for pod in (each for each in workers.get(group, ()) if not is_deleting(each)):
            if has_gate(mapping(pod, "spec")):
                # Nobody else would ever open the gate. KubeRay replaces the pod.
                outcome.steps += [] if group in gated else [Delete(pod, is_empty=True)]
            elif group in leaving and not is_suspended(cluster):
                is_ready = is_ready and is_hidden(pod)
                outcome.steps.append(Keep(pod, is_hidden=True))
            elif is_hidden(pod) or read_progress(pod):
                outcome.steps.append(Keep(pod, is_hidden=False))
        outcome.ready += [group] if is_ready else []


def _short(pod: Obj) -> str:
    return uid_of(pod)[:8]


def _report(drain: Drain, key: str, message: str, *, is_warning: bool) -> Report:
    key = f"{drain.event_key} {key}"
    return Report(message, key, is_warning, Reason.GROUP_DRAINING, drain.group)


def _begun(drain: Drain, pods: list[Obj], deadline: float) -> Report:
    message = (
        f"Draining {name_pods(pods)} of worker group {drain.group}. Each "
        "is deleted when Ray says that its node is empty"
    )
    ending = f", and at {format_time(deadline)} at the latest." if deadline else "."
    return _report(drain, "begun", message + ending, is_warning=False)


def _held(drain: Drain, steps: list[Keep | Delete], cluster: Obj, now: float) -> list[Report]:
    reports = []
    if forced := [each.pod for each in steps if isinstance(each, Delete) and not each.is_empty]:
        why = f"{Annotation.DRAIN_TIMEOUT} has passed"
        message = (
            f"Deleting {name_pods(forced)} of worker group {drain.group} with whatever still runs "
            f"there, because {'the cluster is suspended' if is_suspended(cluster) else why}."
        )
        reports.append(_report(drain, "forced", message, is_warning=True))
    kept = {name_of(s.pod): s.progress for s in steps if isinstance(s, Keep) and s.progress}
    unknown = {name: each for name, each in kept.items() if each.state is State.UNKNOWN}
    if unknown:
        reports.append(cannot_drain(drain.event_key, drain.group, unknown))
    busy = {name: each for name, each in kept.items() if name not in unknown}
    if busy and now - drain.since >= _REPORT_AFTER:
        message = f"Worker group {drain.group} waits for {_holders(busy)}"
        # Which of them comes first may change at every look, and must not make an Event each time.
        key = digest(sorted({each.detail for each in busy.values()}))
        reports.append(_report(drain, key, message, is_warning=False))
    return reports


def cannot_drain(event_key: str, group: str, pods: dict[str, Progress]) -> Report:
    message = f"Worker group {group} cannot be drained just now, and keeps {_holders(pods)}"
    key = f"{event_key} {digest(sorted({each.detail for each in pods.values()}))}"
    return Report(message, key, True, Reason.GROUP_DRAINING, group)


def _holders(pods: dict[str, Progress]) -> str:
    named = [f"{name} ({pods[name].detail})" for name in sorted(pods)[:_MOST_NAMED]]
    more = f" and {len(pods) - len(named)} more" if len(pods) > len(named) else ""
    deadline = max(each.deadline for each in pods.values())
    then = (
        f"They are deleted at {format_time(deadline)} at the latest."
        if deadline
        else f"To have busy pods deleted, set {Annotation.DRAIN_TIMEOUT}."
    )
    return f"{counted(len(pods), 'pod')}: {', '.join(named)}{more}. {then}"


def _ended(drain: Drain, now: float) -> Report:
    message = (
        f"Worker group {drain.group} has no pod left, after {format_duration(now - drain.since)}."
    )
    if drain.unfinished:
        message += (
            f" {counted(len(drain.unfinished), 'pod')} went without having been seen empty, so "
            "work may have been lost."
        )
    key = drain.event_key
    return Report(message, key, bool(drain.unfinished), Reason.GROUP_DRAINED, drain.group)


def name_pods(pods: list[Obj]) -> str:
    return f"{counted(len(pods), 'pod')} ({listing(sorted(map(name_of, pods)))})"
