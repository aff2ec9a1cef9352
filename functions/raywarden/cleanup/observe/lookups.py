"""Reading one cluster: its claims, its owner and its pods."""

from functools import cache

from msgspec.structs import replace

from raywarden.cleanup.decide.restores import is_owner
from raywarden.cleanup.model import Claim, Snapshot
from raywarden.cleanup.model.claim_body import cluster_selector
from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.kube.api import CLAIMS, OWNERS, PODS, RAY_CLUSTERS
from raywarden.platform.kube.objects import Obj, is_deleting, uid_of, version_of
from raywarden.ray.lineage import owner_named
from raywarden.ray.pods import list_pods


def look_up(context: Context, namespace: str, name: str) -> Snapshot:
    """Claims first. Read the other way round, the claim of a cluster that is created in between
    would seem to have lost its cluster."""
    selector = cluster_selector(namespace, name)
    claims = context.kube.cached(CLAIMS, context.settings.namespace, labels=selector)
    snapshot = Snapshot(context.settings, namespace, name, claims=tuple(map(Claim.read, claims)))
    return with_cluster(context, snapshot)


def with_cluster(context: Context, snapshot: Snapshot) -> Snapshot:
    """And with the owners: its own, and those of its namesakes that have gone."""

    @cache
    def get(kind: str, name: str) -> Obj | None:
        is_named = kind in OWNERS and names.is_object_name(name)
        return context.kube.get(OWNERS[kind], snapshot.namespace, name) if is_named else None

    cluster = context.kube.get(RAY_CLUSTERS, snapshot.namespace, snapshot.name)
    ref = owner_named(cluster)
    owner = get(ref["kind"], ref["name"]) if ref else None
    later = {
        claim.name: found
        for claim in snapshot.claims
        if claim.spec.owner
        and claim.spec.cluster.uid != uid_of(cluster)
        and not claim.status.settled
        if claim.is_restored or not claim.spec.owner_gone
        if (found := get(claim.spec.owner.kind, claim.spec.owner.name))
        and is_owner(found, claim, context.settings)
    }
    is_its_own = ref.get("uid") in (None, uid_of(owner))
    return replace(
        snapshot, cluster=cluster, owner=owner if is_its_own else None, later_owners=later
    )


def with_pods(context: Context, snapshot: Snapshot) -> Snapshot:
    cluster, since = snapshot.cluster, None
    if not (snapshot.claims or snapshot.needs_claim or snapshot.is_waiting):
        return snapshot
    if cluster and len(snapshot.own_claims) == len(snapshot.claims):
        since = version_of(cluster) if is_deleting(cluster) else ""
    pods = list_pods(context, snapshot.namespace, snapshot.name, since, uid_of(cluster))
    # A head whose labels were taken off is no less alive.
    recorded = {head.uid: head.name for claim in snapshot.claims for head in claim.spec.head_pods}
    for uid in recorded.keys() - set(map(uid_of, pods)):
        pod = context.kube.get(PODS, snapshot.namespace, recorded[uid])
        pods += [pod] if pod and uid_of(pod) == uid else []
    return replace(snapshot, pods=tuple(pods))
