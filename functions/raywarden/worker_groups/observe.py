"""Every read of the guard."""

import time

from raywarden.platform.context import Context
from raywarden.platform.kube import RAY_CLUSTERS, REVISIONS, Stale
from raywarden.platform.objects import generation_of, version_of
from raywarden.ray.groups import group_names
from raywarden.ray.pods import list_pods
from raywarden.worker_groups.baseline import read_baseline, revision_name, watched_digest
from raywarden.worker_groups.decide import Snapshot, is_guarded, needs_a_look, stray_pods
from raywarden.worker_groups.verdict import consented_groups, removed_groups


def observe(context: Context, namespace: str, name: str) -> Snapshot | None:
    """None if there is no such cluster to guard."""
    kube, started = context.kube, time.time()
    cluster = kube.get(RAY_CLUSTERS, namespace, name)
    if cluster is None or not is_guarded(cluster):
        return None
    revision = kube.get(REVISIONS, namespace, revision_name(cluster))
    baseline, pods = read_baseline(revision), None
    if baseline and baseline.generation > generation_of(cluster):
        # Either another replica saw a later spec, or the baseline is not to be believed.
        if version_of(kube.get(RAY_CLUSTERS, namespace, name)) != version_of(cluster):
            raise Stale(409, "the cluster changed while it was read")
        baseline = None
    if needs_a_look(cluster, baseline):
        # After a removal no pod may be missed. A look for old strays can do with the cache.
        is_recent = baseline and (
            baseline.is_settling or removed_groups(baseline.groups, group_names(cluster))
        )
        pods = list_pods(
            context, namespace, name, None if is_recent or consented_groups(cluster) else ""
        )
        # The pods of a group that was added a moment ago must not pass for leftovers.
        if stray_pods(cluster, pods):
            latest = kube.get(RAY_CLUSTERS, namespace, name)
            if not latest or watched_digest(latest) != watched_digest(cluster):
                raise Stale(409, "the cluster changed while it was read")
    return Snapshot(cluster, revision, baseline, pods, started)
