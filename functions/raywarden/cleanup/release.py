"""Taking finalizers off a cluster."""

import time
from dataclasses import replace

from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.derive import refresh_claims
from raywarden.cleanup.visit import Visit, save
from raywarden.platform import logs, metrics, names
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.kube import RAY_CLUSTERS, Gone, NamespaceGone, Stale
from raywarden.platform.objects import Obj, deleted_at, finalizers_of, is_deleting, label_of, uid_of
from raywarden.platform.settings import Mode


def release(visit: Visit, *finalizers: str) -> None:
    """Removes these finalizers and no other, from this cluster and no namesake."""
    kube, uid = visit.context.kube, uid_of(visit.cluster)

    def remove() -> None:
        cluster = visit.cluster
        if cluster is None or uid_of(cluster) != uid:
            return
        kept = [each for each in finalizers_of(cluster) if each not in finalizers]
        metadata: Obj = {} if kept == finalizers_of(cluster) else {"finalizers": kept}
        if visit.own_claims and not label_of(cluster, names.CLAIMED_LABEL):
            metadata["labels"] = {names.CLAIMED_LABEL: "true"}
        if not metadata:
            return
        try:
            kube.patch(RAY_CLUSTERS, cluster, {"metadata": metadata})
        except NamespaceGone:
            logs.warning(f"cannot release the cluster until {visit.namespace} is created again")
            return
        except Gone:
            logs.debug("somebody else has released the cluster")
        except Stale:
            visit.cluster = kube.get(RAY_CLUSTERS, visit.namespace, visit.name)
            raise
        # The answer to the last finalizer's removal still lists it.
        visit.cluster = cluster | {"metadata": cluster["metadata"] | metadata}
        if "finalizers" in metadata and not kube.dry_run:
            logs.info("released the cluster")
            metrics.DELETION_SECONDS.observe(time.time() - (deleted_at(cluster) or time.time()))

    until_fresh(remove)


def despite_dry_run(context: Context) -> Context:
    """For the one thing that RAYWARDEN_DRY_RUN still does: take our own finalizer off."""
    if not context.settings.dry_run:
        return context
    return Context(replace(context.settings, dry_run=False), context.unrehearsed, context.bus)


def leave_owed(visit: Visit, claim: Claim) -> None:
    """For a claim whose cluster is let go without any attempt to purge."""
    if claim.phase in (Phase.ACTIVE, Phase.CLEANING):
        is_kept = claim.policy(visit.context.settings).mode is Mode.RETAIN
        claim.enter(Phase.RETAINED if is_kept else Phase.OWED, time.time())
        claim.set_error("" if is_kept else "the cluster was released without a purge")
    claim.record_heads(visit.heads_of(claim))
    save(visit.context, claim)


def let_go_unpurged(context: Context, namespace: str, name: str) -> None:
    """Releases a deleted cluster from our finalizer alone."""
    visit = Visit(context, namespace, name)
    if not is_deleting(visit.cluster) or names.FINALIZER not in finalizers_of(visit.cluster):
        return
    refresh_claims(visit)
    for claim in visit.own_claims:
        leave_owed(visit, claim)
    release(visit, names.FINALIZER)
