"""What an uninstall owes the drains that are under way."""

from functools import partial

from raywarden.platform import names
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.kube.api import REVISIONS, KubeError
from raywarden.platform.kube.objects import listing, namespace_of, owner_of, text
from raywarden.worker_groups.baseline import BASELINE
from raywarden.worker_groups.handler import look


def finish_drains(context: Context) -> list[str]:
    """Takes the guard's place for one round, and says which clusters need another.

    Pods that were only hidden get their label back. A drain that has begun cannot be undone, and
    autoscaler v1 would stop its pods if it saw them, so that is carried on.
    """
    unfinished = []
    for revision in list(context.kube.scan(REVISIONS, labels=names.BASELINE_LABEL)):
        namespace, name = namespace_of(revision), text(owner_of(revision, "RayCluster"), "name")
        baseline = BASELINE.read(revision)
        is_busy = baseline and (baseline.is_busy or baseline.holds)
        if is_busy and names.is_object_name(name) and context.settings.watches(namespace):
            try:
                why = _carry_on(context, namespace, name)
            except KubeError as error:
                why = str(error)
            unfinished += [f"RayCluster {namespace}/{name}: {why}"] if why else []
    return unfinished


def _carry_on(context: Context, namespace: str, name: str) -> str:
    # The second look sees what the first has done.
    for _ in range(2):
        seen = until_fresh(partial(look, context, namespace, name, is_uninstalling=True))
    if seen is None:
        return ""
    snapshot, plan = seen
    if groups := [each.group for each in plan.baseline.drains]:
        return f"worker groups [{listing(groups)}] are still draining. See: raywarden explain"
    if plan.baseline.has_marked_pods:
        return "autoscaler v1 would stop its hidden pods. See: raywarden explain"
    if plan.baseline.holds and snapshot.nodes is not None:
        return "Ray still has placement groups of its drain"
    return ""
