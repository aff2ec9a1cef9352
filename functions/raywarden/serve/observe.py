"""Every read of serve_config: the service, its timer, its head pod, and that pod's dashboard."""

from msgspec.structs import replace

from raywarden.platform import budget, logs, metrics
from raywarden.platform.bounds import MIB
from raywarden.platform.context import Context
from raywarden.platform.kube.api import RAY_CLUSTERS, REVISIONS, KubeError
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import (
    Obj,
    dig,
    entries,
    integer,
    is_deleting,
    is_owned_by,
    namespace_of,
    text,
    uid_of,
)
from raywarden.platform.names import is_object_name
from raywarden.platform.settings import ServeMode
from raywarden.ray.head import auth_token, running_head
from raywarden.ray.pods import list_pods
from raywarden.serve.config import (
    BadServeConfig,
    active_cluster,
    compare,
    config_cost,
    dashboard_port,
    parse_config,
    serve_mode,
    service_digest,
    unsettled_because,
)
from raywarden.serve.dashboard import Dashboard, DashboardError, DashboardRefused
from raywarden.serve.decide import Snapshot, Version, not_let_in
from raywarden.serve.timer import TIMER

_CONFIGS = budget.Budget("Serve configs", 64 * MIB)


def observe(
    context: Context, service: Obj, healthy: Version | None
) -> tuple[Snapshot, Dashboard | None]:
    """The dashboard is not asked about the version that is known to be `healthy`."""
    mode, problem = serve_mode(service, context.settings.default_serve_config)
    problems, config = [problem] if problem else [], None
    written = dig(service, "spec", "serveConfigV2")
    try:
        if written and mode is not ServeMode.OFF:
            _CONFIGS.take(config_cost(written))
            config = parse_config(written)
    except BadServeConfig as error:
        problems.append(f"spec.serveConfigV2 {error}, so it is not compared with what runs.")
    snapshot = Snapshot(service, mode, Version(service_digest(service)), problems, config)
    unsettled = unsettled_because(service)
    found = _find_head(context, service) if config and not unsettled else None
    if config is None or found is None:
        logs.debug(f"not judged: {unsettled or 'it is off, or has no config or running head'}")
        return snapshot, None

    cluster, head = found
    restarts = sum(integer(c, "restartCount") for c in entries(head, "status", "containerStatuses"))
    version = Version(snapshot.version.service, f"{uid_of(head)} {restarts}")
    metrics.SERVE_CACHE.labels("hit" if version == healthy else "miss").inc()
    if version == healthy:
        return replace(snapshot, version=version), None
    try:
        dashboard = _dashboard(context, cluster, head)
        with budget.scope():
            drift = compare(config, dashboard.applications())
    except (DashboardRefused, Unreadable) as error:
        return replace(snapshot, problems=[*problems, not_let_in(error, "checked")]), None
    except DashboardError as error:
        # No drift, and no health either. What was being timed was not seen to last.
        logs.warning(f"cannot check the Serve config: {error}")
        return snapshot, None
    return replace(snapshot, version=version, drift=drift), dashboard


def read_timer(context: Context, service: Obj) -> Obj | None:
    try:
        return context.kube.get(REVISIONS, namespace_of(service), TIMER.name(service))
    except KubeError as error:
        if not error.is_refusal:
            raise
        return None


def _find_head(context: Context, service: Obj) -> tuple[Obj, Obj] | None:
    """Only a pod of the service's own cluster is ever dialled."""
    namespace, name = namespace_of(service), active_cluster(service)
    cluster = context.kube.get(RAY_CLUSTERS, namespace, name) if is_object_name(name) else None
    if not cluster or not is_owned_by(cluster, uid_of(service)):
        return None
    if is_deleting(cluster) or dig(cluster, "spec", "suspend"):
        return None
    head = running_head(cluster, list_pods(context, namespace, name, ""))
    return (cluster, head) if head else None


def _dashboard(context: Context, cluster: Obj, head: Obj) -> Dashboard:
    token = auth_token(cluster, head, context.lookup(namespace_of(cluster)))
    return Dashboard(text(head, "status", "podIP"), dashboard_port(cluster, head), token)
