"""Every write of the guard."""

from raywarden.platform import logs
from raywarden.platform.context import Context
from raywarden.platform.kube import EVENTS, PODS, REVISIONS, KubeError
from raywarden.platform.names import Reason
from raywarden.platform.objects import name_of, namespace_of, reference, text
from raywarden.platform.recorder import event_name
from raywarden.worker_groups.baseline import revision_holding
from raywarden.worker_groups.decide import Plan, Snapshot


def apply(context: Context, snapshot: Snapshot, plan: Plan) -> None:
    kube, about = context.kube, reference(snapshot.cluster)
    for each in plan.reports:
        context.recorder.record(
            about, Reason.GROUP_REMOVED, each.message, key=each.key, is_warning=each.is_warning
        )
    for pod in plan.doomed_pods:
        kube.delete(PODS, pod)
        logs.info(f"leftover pod {name_of(pod)} has consent to be deleted")
    for credit in plan.credits:
        name = event_name(about, Reason.GROUP_REMOVED, credit.event_key)
        if event := kube.get(EVENTS, namespace_of(snapshot.cluster), name):
            # An earlier try may have come this far, and failed to store the baseline.
            told = text(event, "message").removesuffix(credit.sentence).removesuffix(credit.earlier)
            kube.patch(EVENTS, event, {"message": told + credit.sentence})
    if plan.baseline == snapshot.baseline:
        logs.debug("the worker groups have not changed")
        return
    write = kube.replace if snapshot.revision else kube.create
    try:
        write(REVISIONS, revision_holding(plan.baseline, snapshot.cluster, snapshot.revision))
    except KubeError as error:
        if not error.is_refusal:
            raise
        logs.warning(f"cannot store the worker-group baseline: {error}")
