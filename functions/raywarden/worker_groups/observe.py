"""Every read of the guard."""

import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from msgspec.structs import replace

from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.kube.api import PODS, RAY_CLUSTERS, REVISIONS, Stale
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import (
    Obj,
    generation_of,
    is_owned_by,
    name_of,
    namespace_of,
    uid_of,
    version_of,
)
from raywarden.ray.cluster_state import Node
from raywarden.ray.groups import group_names, is_autoscaled
from raywarden.ray.head import running_head
from raywarden.ray.pods import list_pods
from raywarden.worker_groups.account import account_token
from raywarden.worker_groups.baseline import BASELINE, watched_digest
from raywarden.worker_groups.consent import given
from raywarden.worker_groups.decide import is_guarded, needs_a_look, needs_the_gcs, stray_pods
from raywarden.worker_groups.drains import REPORT_AFTER, deadline_of
from raywarden.worker_groups.pod_step import Roster
from raywarden.worker_groups.snapshot import Snapshot
from raywarden.worker_groups.verdict import removed_groups

if TYPE_CHECKING:
    from raywarden.ray.gcs import Gcs


def observe(
    context: Context, namespace: str, name: str, stack: ExitStack
) -> "tuple[Snapshot, Gcs | None] | None":
    """None if there is no such cluster to guard. `stack` closes the connection to the GCS."""
    kube, started = context.kube, time.time()
    cluster = kube.get(RAY_CLUSTERS, namespace, name)
    if cluster is None or not is_guarded(cluster):
        return None
    revision = kube.get(REVISIONS, namespace, BASELINE.name(cluster))
    baseline = BASELINE.read(revision)
    if baseline and baseline.generation > generation_of(cluster):
        # Either another replica saw a later spec, or the baseline is not to be believed.
        if version_of(kube.get(RAY_CLUSTERS, namespace, name)) != version_of(cluster):
            raise Stale(409, "the cluster changed while it was read")
        baseline = None
    if not needs_a_look(cluster, watched_digest(cluster), baseline):
        return Snapshot(cluster, revision, baseline, None, started), None

    # After a removal no pod may be missed. A look for old strays can do with the cache.
    is_recent = baseline and (
        baseline.is_settling
        or baseline.is_busy
        or baseline.holds
        or removed_groups(baseline.groups, group_names(cluster))
    )
    if is_recent or given(cluster):
        pods = every_pod(context, cluster)
    else:
        pods = list_pods(context, namespace, name, "")
        if is_autoscaled(cluster):
            pods += kube.cached(PODS, namespace, labels=_hidden_from(name))
    snapshot, gcs = Snapshot(cluster, revision, baseline, pods, started), None
    if needs_the_gcs(snapshot):
        snapshot, gcs = _ask_the_gcs(context, snapshot, stack)
    # The pods of a group that was added a moment ago must not pass for leftovers. And no mark may
    # be undone for a spec that has moved on.
    if stray_pods(cluster, pods) or (baseline and baseline.is_busy):
        latest = kube.get(RAY_CLUSTERS, namespace, name)
        if not latest or watched_digest(latest) != watched_digest(cluster):
            raise Stale(409, "the cluster changed while it was read")
    return snapshot, gcs


def every_pod(context: Context, cluster: Obj) -> list[Obj]:
    """With those that are hidden from the autoscaler."""
    namespace, name = namespace_of(cluster), name_of(cluster)
    pods = list_pods(context, namespace, name, None)
    pods += context.kube.scan(PODS, namespace, labels=_hidden_from(name))
    return list({uid_of(pod): pod for pod in pods}.values())


def _hidden_from(name: str) -> str:
    return f"{names.HIDDEN_LABEL}={name}" if len(name) <= 63 else names.HIDDEN_LABEL


def _ask_the_gcs(
    context: Context, snapshot: Snapshot, stack: ExitStack
) -> "tuple[Snapshot, Gcs | None]":
    cluster = snapshot.cluster
    head = running_head(cluster, snapshot.pods or [])
    if head is None:
        return replace(snapshot, problem="the cluster has no running head pod"), None
    from raywarden.ray.gcs import Gcs
    from raywarden.ray.gcs_channel import GcsError

    drains = snapshot.baseline.drains if snapshot.baseline else []
    now = time.time()
    # Listing tasks is work for the GCS, and matters only where somebody will read of them.
    with_tasks = any(
        0 < deadline_of(cluster, each) <= now + 1 or now - each.since >= REPORT_AFTER
        for each in drains
    )
    try:
        token = account_token(context, cluster)
        gcs = Gcs(cluster, head, context.lookup(namespace_of(cluster)), token)
        stack.callback(gcs.close)
        nodes = _with_owners(gcs, gcs.nodes(with_tasks=with_tasks), snapshot)
        return replace(snapshot, nodes=nodes, has_had_a_job=gcs.has_had_a_job()), gcs
    except Unreadable as error:
        return replace(snapshot, problem=f"the GCS cannot be asked, since {error}"), None
    except GcsError as error:
        return replace(snapshot, problem=str(error)), None


def _with_owners(gcs: "Gcs", nodes: list[Node], snapshot: Snapshot) -> list[Node]:
    """Only the cluster's own pods are dialled, at the address that Kubernetes gives."""
    alive = Roster(nodes, snapshot.pods or []).alive
    pods = [pod for pod in snapshot.pods or [] if is_owned_by(pod, uid_of(snapshot.cluster))]
    quiet = {n.id: pod for pod in pods for n in alive.get(name_of(pod), ()) if n.is_quiet}
    owners = gcs.owners(quiet) if quiet else {}
    return [replace(node, owners=owners.get(node.id, node.owners)) for node in nodes]
