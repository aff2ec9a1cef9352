"""Every write of serve_config: Events, and the config that it submits."""

from raywarden.platform import logs
from raywarden.platform.context import Context
from raywarden.platform.kube.api import RAY_SERVICES, REVISIONS, KubeError
from raywarden.platform.kube.objects import Obj, name_of, namespace_of, reference, uid_of
from raywarden.platform.names import Reason
from raywarden.serve.config import service_digest
from raywarden.serve.dashboard import Dashboard, DashboardError, DashboardRefused
from raywarden.serve.decide import Plan, Report, Snapshot, Suspect, not_let_in
from raywarden.serve.timer import TIMER


def keep_timer(context: Context, service: Obj, timer: Obj | None, suspect: Suspect | None) -> bool:
    """False if the API server does not hold `suspect`. Of two replicas, one gets `Stale`."""
    kube = context.kube
    try:
        if timer and not suspect:
            kube.delete(REVISIONS, timer)
        elif suspect and suspect != TIMER.read(timer):
            (kube.replace if timer else kube.create)(
                REVISIONS, TIMER.holding(suspect, service, timer)
            )
    except KubeError as error:
        if not error.is_final:
            raise
        logs.warning(f"the drift is timed only while this pod lasts: {error}")
        return False
    return not kube.dry_run


def apply(context: Context, snapshot: Snapshot, dashboard: Dashboard | None, plan: Plan) -> None:
    service = snapshot.service

    def report(each: Report) -> None:
        context.recorder.record(reference(service), each.reason, each.message, key=each.key)

    for each in plan.reports:
        report(each)
    if not (plan.repaired and dashboard and snapshot.config):
        return
    # The dashboard may have been slow to answer, and an upgrade may have begun meanwhile.
    latest = context.kube.get(RAY_SERVICES, namespace_of(service), name_of(service)) or {}
    if uid_of(latest) != uid_of(service) or service_digest(latest) != snapshot.version.service:
        return
    try:
        if not context.kube.dry_run:
            dashboard.submit(snapshot.config)
    except DashboardRefused as error:
        said = not_let_in(error, "repaired")
        report(Report(Reason.INVALID_SETTING, said, said))
    except DashboardError as error:
        logs.warning(f"cannot submit the Serve config: {error}")
    else:
        report(plan.repaired)
