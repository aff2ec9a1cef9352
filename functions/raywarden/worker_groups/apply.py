"""Every write of the guard: to Kubernetes, and the holds and drain requests to a GCS."""

from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from raywarden.platform import logs, metrics, names
from raywarden.platform.context import Context
from raywarden.platform.eventing.recorder import event_name
from raywarden.platform.kube.api import EVENTS, PODS, RAY_CLUSTERS, REVISIONS, KubeError, Stale
from raywarden.platform.kube.objects import Obj, label_of, name_of, namespace_of, reference, text
from raywarden.platform.names import Function, Reason
from raywarden.worker_groups.baseline import BASELINE
from raywarden.worker_groups.drains import cannot_drain
from raywarden.worker_groups.progress import GROUP_ANNOTATION, PROGRESS, State, read_progress
from raywarden.worker_groups.snapshot import Delete, Keep, Plan, Report, Snapshot, is_hidden

if TYPE_CHECKING:
    from raywarden.ray.gcs import Gcs


def apply(context: Context, snapshot: Snapshot, gcs: "Gcs | None", plan: Plan) -> None:
    kube, cluster = context.kube, snapshot.cluster
    for each in plan.reports:
        _tell(context, cluster, each)
    for pod in plan.doomed_pods:
        kube.delete(PODS, pod)
        logs.info(f"leftover pod {name_of(pod)} has consent to be deleted")
    for credit in plan.credits:
        name = event_name(reference(cluster), Reason.GROUP_REMOVED, credit.event_key)
        if event := kube.get(EVENTS, namespace_of(cluster), name):
            # An earlier try may have come this far, and failed to store the baseline.
            told = text(event, "message").removesuffix(credit.sentence).removesuffix(credit.earlier)
            kube.patch(EVENTS, event, {"message": told + credit.sentence})
    plan = _release_holds(context, snapshot, gcs, plan)
    # Without the baseline, a consent that is marked as used would no longer cover its own group.
    # The marks go before Ray is told: if the group has come back meanwhile, this write fails.
    is_stored = _store(context, snapshot, plan)
    if is_stored and plan.marks:
        try:
            kube.patch(RAY_CLUSTERS, cluster, {"metadata": {"annotations": plan.marks}})
        except KubeError as error:
            if not error.is_refusal:
                raise
            logs.warning(f"cannot annotate the cluster: {error}")
    _take_steps(context, cluster, _start_drains(context, snapshot, gcs, plan, is_stored=is_stored))


def _tell(context: Context, cluster: Obj, report: Report) -> None:
    context.recorder.record(
        reference(cluster),
        report.reason,
        report.message,
        key=report.key,
        is_warning=report.is_warning,
        annotations={GROUP_ANNOTATION: report.group} if report.group else None,
    )


def _store(context: Context, snapshot: Snapshot, plan: Plan) -> bool:
    if plan.baseline == snapshot.baseline:
        logs.debug("the worker groups have not changed")
        return True
    write = context.kube.replace if snapshot.revision else context.kube.create
    try:
        write(REVISIONS, BASELINE.holding(plan.baseline, snapshot.cluster, snapshot.revision))
    except KubeError as error:
        if not error.is_refusal:
            raise
        logs.warning(f"cannot store the worker-group baseline: {error}")
        return False
    return True


def _release_holds(context: Context, snapshot: Snapshot, gcs: "Gcs | None", plan: Plan) -> Plan:
    """Gives the plan, corrected so that it forgets no hold that may still be there."""
    if not (gcs and plan.to_release) or context.kube.dry_run:
        return plan
    earlier = snapshot.baseline.holds if snapshot.baseline else {}
    failures = gcs.release(plan.to_release)
    for why in set(failures.values()):
        logs.warning(f"cannot take a hold off a Ray node: {why}")
    left = {key: earlier[key] for key in failures if key in earlier}
    return replace(plan, baseline=replace(plan.baseline, holds=left | plan.baseline.holds))


def _start_drains(
    context: Context, snapshot: Snapshot, gcs: "Gcs | None", plan: Plan, *, is_stored: bool
) -> list[Keep | Delete]:
    """Gives the plan's steps, corrected for the nodes that did not take their drain."""
    deadlines = {
        node: step.progress.deadline
        for step in plan.steps
        if isinstance(step, Keep) and step.progress
        for node in step.to_drain
    }
    if not (gcs and deadlines):
        return plan.steps
    if context.kube.dry_run:
        logs.info(f"dry run: would ask Ray to drain {len(deadlines)} nodes")
        return plan.steps
    # A hold that is not recorded would never be taken off.
    refused = dict.fromkeys(deadlines, "the API server refuses to store the cluster's baseline")
    failures = _hold_and_drain(gcs, snapshot, deadlines) if is_stored else refused
    cluster, steps = snapshot.cluster, []
    keys = {each.group: each.event_key for each in plan.baseline.drains}
    for step in plan.steps:
        why = isinstance(step, Keep) and next(filter(None, map(failures.get, step.to_drain)), "")
        if why and isinstance(step, Keep) and step.progress:
            # No deadline is negative, so the request is sent again.
            progress = replace(step.progress, state=State.UNKNOWN, detail=why, told=-1)
            group = label_of(step.pod, names.RAY_GROUP_LABEL)
            _tell(context, cluster, cannot_drain(keys[group], group, {name_of(step.pod): progress}))
            step = replace(step, progress=progress)
        steps.append(step)
    return steps


def _hold_and_drain(gcs: "Gcs", snapshot: Snapshot, deadlines: dict[str, float]) -> dict[str, str]:
    if not snapshot.has_had_a_job:
        # A hold needs a job, and where there has never been one a node has nothing to lose.
        return gcs.drain(deadlines, only_if_idle=True)
    # Ray places nothing on a node that is already draining.
    untold = [
        each for each in snapshot.nodes or () if each.id in deadlines and not each.is_draining
    ]
    failures = gcs.hold(untold) if untold else {}
    held = {node: deadline for node, deadline in deadlines.items() if node not in failures}
    return failures | gcs.drain(held, only_if_idle=False)


def _take_steps(context: Context, cluster: Obj, steps: list[Keep | Delete]) -> None:
    """One pod that has changed, or that a webhook defends, must not hold up the others."""
    has_moved, stale = False, None
    # A pod is shown again before its stand-in goes, or KubeRay would replace both.
    for step in sorted(steps, key=lambda each: isinstance(each, Delete)):
        try:
            has_moved |= _mark(context, step) if isinstance(step, Keep) else _delete(context, step)
        except Stale as error:
            stale = error
        except KubeError as error:
            if not error.is_refusal:
                raise
            message = f"Pod {name_of(step.pod)} cannot be changed or deleted: {error}"
            key = f"refused {label_of(step.pod, names.RAY_GROUP_LABEL)}"
            _tell(context, cluster, Report(message, key, True, Reason.GROUP_DRAINING))
    if stale:
        raise stale
    if has_moved:
        context.revisit(Function.WORKER_GROUP_GUARD, namespace_of(cluster), name_of(cluster))


def _mark(context: Context, step: Keep) -> bool:
    """Says whether the next look may find more to do."""
    pod, earlier = step.pod, read_progress(step.pod)
    metadata: Obj = {}
    if step.is_hidden != is_hidden(pod):
        old, new = names.RAY_CLUSTER_LABEL, names.HIDDEN_LABEL
        old, new = (old, new) if step.is_hidden else (new, old)
        metadata["labels"] = {old: None, new: label_of(pod, old)}
    if step.progress != earlier:
        written = step.progress and msgspec.json.encode(step.progress).decode()
        metadata["annotations"] = {PROGRESS: written}
    if metadata:
        context.kube.patch(PODS, pod, {"metadata": metadata})
    return "labels" in metadata or (step.progress is not None and earlier is None)


def _delete(context: Context, step: Delete) -> bool:
    # A pod whose container has restarted since it was read may no longer be empty.
    context.kube.delete(PODS, step.pod, only_as_read=step.is_empty)
    if not context.kube.dry_run:
        result = "empty" if step.is_empty else "forced"
        metrics.DRAINED_PODS.labels(result).inc()
        logs.info(f"deleted pod {name_of(step.pod)}", result=result)
    return True
