"""The RayService or RayJob that owns a claimed cluster.

It carries the finalizer too, for a moment. Otherwise it would be gone before its cluster is even
deleted, and a `retain` set on it just before would be lost with it.
"""

from raywarden.cleanup.claim import Claim, owner_selector
from raywarden.cleanup.derive import refresh_claims
from raywarden.cleanup.unrecorded import would_lose_a_wish
from raywarden.cleanup.visit import ClaimRefused, Visit, save
from raywarden.platform import logs, names
from raywarden.platform.context import Context
from raywarden.platform.kube import CLAIMS, OWNERS, RAY_CLUSTERS, KubeError, NamespaceGone, Stale
from raywarden.platform.names import Reason
from raywarden.platform.objects import (
    Obj,
    finalizers_of,
    is_owned_by,
    mapping,
    name_of,
    namespace_of,
    reference,
    uid_of,
)
from raywarden.ray.fault_tolerance import pins_storage, uses_redis


def cluster_names(context: Context, owner: Obj) -> list[str]:
    kube, uid = context.kube, uid_of(owner)
    unclaimed = kube.cached(RAY_CLUSTERS, namespace_of(owner), labels=f"!{names.CLAIMED_LABEL}")
    claims = kube.cached(CLAIMS, context.settings.namespace, labels=owner_selector(uid))
    return sorted(
        {name_of(cluster) for cluster in unclaimed if is_owned_by(cluster, uid)}
        | {Claim(body).cluster_name for body in claims}
    )


def release_owner(context: Context, owner: Obj) -> None:
    """Only after its annotations, as they finally stand, are on its clusters' claims."""
    if names.FINALIZER not in finalizers_of(owner):
        return
    for name in cluster_names(context, owner):
        visit = Visit(context, namespace_of(owner), name)
        try:
            refresh_claims(visit)
            for claim in visit.own_claims:
                save(context, claim)
        except ClaimRefused as refusal:
            if would_lose_a_wish(visit):
                message = (
                    f"This {owner['kind']} stays until its cleanup mode, {visit.policy.mode}, is "
                    f"on record: {refusal}"
                )
                context.recorder.record(reference(owner), Reason.FAILED, message, key="unrecorded")
                return
    _drop_finalizer(context, owner)


def release_idle_owner(context: Context, owner: Obj) -> None:
    """Once it has no claimed cluster, as a finished RayJob has not. Its next one holds it again."""
    if names.FINALIZER not in finalizers_of(owner):
        return
    labels = owner_selector(uid_of(owner))
    claims = map(Claim, context.kube.scan(CLAIMS, context.settings.namespace, labels=labels))
    if not any(claim.needs_its_owner for claim in claims):
        try:
            _drop_finalizer(context, owner)
        except KubeError as error:
            if isinstance(error, Stale) or not error.is_refusal:
                raise
            logs.info(f"the finalizer stays until the {owner['kind']} is deleted: {error}")


def _drop_finalizer(context: Context, owner: Obj) -> None:
    others = [each for each in finalizers_of(owner) if each != names.FINALIZER]
    try:
        context.kube.patch(OWNERS[owner["kind"]], owner, {"metadata": {"finalizers": others}})
    except NamespaceGone:
        logs.warning(f"cannot release the owner until {namespace_of(owner)} is created again")


def pins_its_clusters(owner: Obj) -> bool:
    future = {"metadata": owner.get("metadata"), "spec": mapping(owner, "spec", "rayClusterConfig")}
    return owner.get("kind") == "RayService" and uses_redis(future) and pins_storage(future)


def warn_if_pinned(context: Context, owner: Obj) -> None:
    if pins_its_clusters(owner) and context.settings.watches(namespace_of(owner)):
        context.recorder.record(
            reference(owner),
            Reason.SHARED,
            "This RayService pins its storage namespace, so the old and the new cluster of an "
            "upgrade share one state, and a later service that uses the name may come up with "
            "this one's apps. Remove the setting to give each cluster its own.",
            key="pinned",
        )
