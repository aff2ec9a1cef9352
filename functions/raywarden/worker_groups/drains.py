"""A group's drain from its first Event to its last, and the step before it under v1. No I/O."""

from msgspec import Struct
from msgspec.structs import replace

from raywarden.platform.kube.objects import (
    Obj,
    counted,
    digest,
    is_deleting,
    listing,
    mapping,
    name_of,
    uid_of,
)
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.times import format_duration, format_time
from raywarden.ray.cluster_state import hold_key
from raywarden.ray.groups import group_names, is_suspended, multi_host_groups, runs_autoscaler_v1
from raywarden.ray.head import running_head
from raywarden.worker_groups.baseline import Baseline, Drain, Hold
from raywarden.worker_groups.consent import (
    gated_groups,
    groups_to_prepare,
    has_gate,
    isolates_by_label,
)
from raywarden.worker_groups.holds import Holds, tend_holds
from raywarden.worker_groups.pod_step import NO_WORK, Roster, pod_step
from raywarden.worker_groups.progress import Progress, State, read_progress
from raywarden.worker_groups.snapshot import (
    Delete,
    Keep,
    Report,
    Snapshot,
    is_hidden,
    workers_by_group,
)
from raywarden.worker_groups.timeouts import UNREADABLE, drain_timeout, is_readable
from raywarden.worker_groups.verdict import cannot_hide_slices

# Most pods that are merely finishing a task are gone by then, and need no Event.
REPORT_AFTER = 10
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
    holds: Holds = Holds({})


def advance(snapshot: Snapshot, drains: list[Drain], now: float) -> Outcome:
    cluster, pods, outcome = snapshot.cluster, snapshot.pods or [], Outcome()
    workers = workers_by_group(cluster, pods)
    roster = None if snapshot.nodes is None else Roster(snapshot.nodes, pods)
    hide = needs_hiding(cluster, pods) and not isolates_by_label(cluster)
    if not is_readable(cluster):
        outcome.reports.append(Report(UNREADABLE, UNREADABLE, True, Reason.INVALID_SETTING))
    earlier = snapshot.baseline or Baseline([])
    known = {each.event_key for each in earlier.drains}
    for drain in drains:
        if drain.group not in workers:
            outcome.reports.append(_ended(drain, now))
            continue
        deadline = deadline_of(cluster, drain)
        steps = [
            pod_step(
                snapshot,
                roster,
                pod,
                deadline,
                hide=hide or is_hidden(pod),
                now=now,
                since=drain.since,
            )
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
        unfinished = sorted({*drain.unfinished, *map(_short, seen)} - empty)
        lost = dict(list((drain.lost | _lost(steps, roster, earlier.holds)).items())[:_MOST_NAMED])
        is_told = drain.has_told_ray or any(
            isinstance(each, Keep) and each.progress and each.progress.nodes for each in steps
        )
        outcome.drains.append(
            replace(drain, unfinished=unfinished, lost=lost, has_told_ray=is_told)
        )
        outcome.steps += steps
    to_drain = {node for each in outcome.steps if isinstance(each, Keep) for node in each.to_drain}
    outcome.holds = tend_holds(snapshot, roster, to_drain, now)
    for drain in drains:
        own = workers.get(drain.group, [])
        if unasked := [pod for pod in own if name_of(pod) in outcome.holds.unasked]:
            outcome.reports.append(_unasked(drain, unasked))
    for drain in earlier.drains:
        if drain.has_told_ray and drain.group in group_names(cluster):
            told = [pod for pod in workers.get(drain.group, ()) if read_progress(pod)]
            outcome.reports += [_came_back(drain, told)] if told else []
    _tend_groups_in_spec(snapshot, workers, outcome)
    return outcome


def deadline_of(cluster: Obj, drain: Drain) -> float:
    """0 where there is none."""
    timeout = drain_timeout(cluster, drain.group)
    return 0 if timeout is None else drain.since + timeout


def _lost(
    steps: list[Keep | Delete], roster: Roster | None, holds: dict[str, Hold]
) -> dict[str, str]:
    """By pod. A node that ends under its hold has crashed, which must not pass for a drain."""
    lost = {}
    for step in steps:
        if isinstance(step, Delete) and not step.is_empty:
            lost[name_of(step.pod)] = step.work
        elif (last := read_progress(step.pod)) and last.detail != NO_WORK:
            for node in last.nodes:
                has_ended = isinstance(step, Delete) or (roster and node in roster.dead)
                hold = holds.get(hold_key(node))
                if has_ended and hold and not hold.has_been_quiet:
                    lost[name_of(step.pod)] = f"its node ended by itself: {last.detail}"
    return lost


def needs_hiding(cluster: Obj, pods: list[Obj]) -> bool:
    return runs_autoscaler_v1(cluster) or runs_autoscaler_v1(cluster, running_head(cluster, pods))


def _tend_groups_in_spec(
    snapshot: Snapshot, workers: dict[str, list[Obj]], outcome: Outcome
) -> None:
    """Hides the pods of a group that is about to go, and undoes that for any other."""
    cluster, gated = snapshot.cluster, gated_groups(snapshot.cluster)
    may_hide = needs_hiding(cluster, snapshot.pods or []) and not snapshot.is_uninstalling
    leaving = groups_to_prepare(cluster) if may_hide else set()
    hiding = {group for group, pods in workers.items() if any(map(is_hidden, pods))}
    # To show a slice pod by pod would break it just as hiding it does.
    if slices := sorted(leaving & multi_host_groups(cluster) - hiding):
        message = cannot_hide_slices(tuple(slices))
        outcome.reports.append(Report(message, message, True, Reason.INVALID_SETTING))
        leaving -= set(slices)
    if leaving and isolates_by_label(cluster):
        outcome.reports.append(Report(CANNOT_HIDE, CANNOT_HIDE, True, Reason.INVALID_SETTING))
        leaving = set()
    for group in dict.fromkeys(group_names(cluster)):
        is_ready = group in leaving
        for pod in (each for each in workers.get(group, ()) if not is_deleting(each)):
            if has_gate(mapping(pod, "spec")):
                # Nobody else would ever open the gate. KubeRay replaces the pod.
                is_spare = group not in gated or (group in hiding and snapshot.is_uninstalling)
                outcome.steps += [Delete(pod, is_empty=True)] if is_spare else []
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
    if forced := {
        name_of(s.pod): s.work for s in steps if isinstance(s, Delete) and not s.is_empty
    }:
        passed = f"{Annotation.DRAIN_TIMEOUT} has passed"
        why = "the cluster is suspended" if is_suspended(cluster) else passed
        message = (
            f"Deleting {counted(len(forced), 'pod')} of worker group {drain.group} with whatever "
            f"is still there, because {why}: {_with_work(forced)}."
        )
        reports.append(_report(drain, "forced", message, is_warning=True))
    kept = {name_of(s.pod): s.progress for s in steps if isinstance(s, Keep) and s.progress}
    unknown = {name: each for name, each in kept.items() if each.state is State.UNKNOWN}
    if unknown:
        reports.append(cannot_drain(drain.event_key, drain.group, unknown))
    busy = {name: each for name, each in kept.items() if name not in unknown}
    if busy and now - drain.since >= REPORT_AFTER:
        message = f"Worker group {drain.group} waits for {_holders(drain.group, busy)}"
        # Which of them comes first may change at every look, and must not make an Event each time.
        key = digest(sorted({each.detail for each in busy.values()}))
        reports.append(_report(drain, key, message, is_warning=False))
    return reports


def cannot_drain(event_key: str, group: str, pods: dict[str, Progress]) -> Report:
    message = f"Worker group {group} cannot be drained just now, and keeps {_holders(group, pods)}"
    key = f"{event_key} {digest(sorted({each.detail for each in pods.values()}))}"
    return Report(message, key, True, Reason.GROUP_DRAINING, group)


def _came_back(drain: Drain, pods: list[Obj]) -> Report:
    message = (
        f"Worker group {drain.group} is back in the spec, but Ray cannot take a drain back. No new "
        f"work goes to {name_pods(pods)} until the old work there has ended and Ray has restarted. "
        "Remove the group again, or end that work."
    )
    return _report(drain, "came back", message, is_warning=True)


def _unasked(drain: Drain, pods: list[Obj]) -> Report:
    message = (
        f"Letting go of {name_pods(pods)} of worker group {drain.group}, with no task, actor or "
        "stored object. Their raylets have not said whether a worker there owns an object or an "
        "actor on another node. Let raywarden reach the worker pods."
    )
    return _report(drain, "unasked", message, is_warning=True)


def _with_work(pods: dict[str, str]) -> str:
    named = [f"{name} ({pods[name]})" for name in sorted(pods)[:_MOST_NAMED]]
    more = f" and {len(pods) - len(named)} more" if len(pods) > len(named) else ""
    return ", ".join(named) + more


def _holders(group: str, pods: dict[str, Progress]) -> str:
    deadline = max(each.deadline for each in pods.values())
    then = (
        f"They are deleted at {format_time(deadline)} at the latest."
        if deadline
        else f"To have busy pods deleted, put {group}=DURATION in {Annotation.DRAIN_TIMEOUT}."
    )
    named = _with_work({name: each.detail for name, each in pods.items()})
    return f"{counted(len(pods), 'pod')}: {named}. {then}"


def _ended(drain: Drain, now: float) -> Report:
    message = (
        f"Worker group {drain.group} has no pod left, after {format_duration(now - drain.since)}."
    )
    if drain.unfinished:
        message += (
            f" {counted(len(drain.unfinished), 'pod')} went without having been seen empty, so "
            "work may have been lost."
        )
    if drain.lost:
        message += f" Last seen on {_with_work(drain.lost)}."
    is_warning = bool(drain.unfinished or drain.lost)
    return Report(message, drain.event_key, is_warning, Reason.GROUP_DRAINED, drain.group)


def name_pods(pods: list[Obj]) -> str:
    return f"{counted(len(pods), 'pod')} ({listing(sorted(map(name_of, pods)))})"
