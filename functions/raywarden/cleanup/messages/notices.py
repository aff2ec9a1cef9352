"""The Events that come earlier: about settings, waiting, and starting on another's state."""

from collections.abc import Iterator

from msgspec.structs import replace

from raywarden.cleanup.messages.causes import describe_head, whose
from raywarden.cleanup.model import Claim, Phase, Report, Snapshot
from raywarden.cleanup.model.wishes import asks_to_retain, recorded_annotations
from raywarden.platform.kube.environment import Missing
from raywarden.platform.kube.objects import (
    Obj,
    created_at,
    is_deleting,
    is_head,
    namespace_of,
    reference,
    uid_of,
)
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.settings import Mode, Settings
from raywarden.platform.times import format_time
from raywarden.ray.fault_tolerance import loses_its_volume, pins_storage, uses_redis
from raywarden.ray.lineage import next_cluster_of

# `kubectl apply` creates a cluster before the Secret that follows it in the same file.
_GRACE_FOR_MISSING_OBJECTS = 3


def waiting(snapshot: Snapshot) -> tuple[Report, ...]:
    awaited = [claim for claim in snapshot.own_claims if claim.is_awaited]
    heads = [head for claim in awaited for head in snapshot.heads_of(claim)]
    errors = (claim.error_for_tenant.rstrip(".") for claim in awaited if claim.status.last_error)
    cause = next(
        errors, "the purge is under way" if awaited else "a cleanup Job's pod has yet to end"
    )
    deadline, cleanup = format_time(snapshot.deadline), Annotation.CLEANUP
    end = (
        f"It is released by {deadline} at the latest, and sooner with a lower {Annotation.TIMEOUT}."
    )
    if snapshot.policy.mode is Mode.STRICT:
        end = f"It stays even past its deadline, {deadline}, until {cleanup} is best-effort."
    # Not once the purge has begun.
    if heads or any(claim.status.last_error and not claim.status.job for claim in awaited):
        end += f" To keep the keys and let it go now, annotate it with {cleanup}=retain."
    said = (
        f"The deletion of RayCluster {snapshot.name} waits for its Redis cleanup: "
        f"{describe_head(heads[0]) if heads else cause}. {end} For more: "
        f"raywarden explain -n {snapshot.namespace} {snapshot.name}"
    )
    return _on_owner_too(snapshot, Report(Reason.WAITING, said, "waiting", is_warning=False))


def head_held(snapshot: Snapshot, claim: Claim, departed: Claim) -> tuple[Report, ...]:
    is_strict = departed.policy(snapshot.settings).mode is Mode.STRICT
    end = (
        "since its cleanup is strict, for as long as that takes"
        if is_strict
        else f"until {departed.status.holds_heads_until} at the latest"
    )
    said = (
        f"The head of RayCluster {snapshot.name} waits for {claim.state} to be purged, "
        f"because RayCluster {departed.spec.cluster.name} was deleted, and its "
        f"{Annotation.NEXT_START} is fresh. It waits {end}."
    )
    return _on_owner_too(snapshot, Report(Reason.HEAD_HELD, said, departed.name, is_warning=False))


def _on_owner_too(snapshot: Snapshot, report: Report) -> tuple[Report, ...]:
    key = f"{report.key} {uid_of(snapshot.cluster)}"
    return tuple(
        replace(report, key=key, about=reference(obj))
        for obj in (snapshot.cluster, snapshot.owner)
        if obj
    )


def shared(
    cluster: Obj | None, claim: Claim, other: Claim, *, is_successor: bool, was_held: bool
) -> Report:
    """Tells `cluster`, whose claim is `claim`, that `other` names the same state."""
    about = reference(cluster or {})
    state, name = str(claim.state), claim.spec.cluster.name
    if was_held:
        said = (
            f"The head of {name} is not held any longer, but {state} has not been purged, so it "
            f"may come up with the apps and actors of the deleted RayCluster "
            f"{other.spec.cluster.name}. To hold it for longer next time, set "
            f"{Annotation.CLEANUP}=strict."
        )
        return Report(Reason.HEAD_HELD, said, f"{claim.name} ended", about)
    if (
        other.status.phase is Phase.RETAINED
        and other.spec.namespace_uid == claim.spec.namespace_uid
    ):
        said = (
            f"{name} starts on the retained {state} of {whose(other, claim)}, with its apps and "
            "actors. Its head adds to that state, and marks the earlier nodes and jobs as ended."
        )
        return Report(Reason.SHARED, said, f"{claim.name} retained", about, is_warning=False)
    said = (
        f"{name} shares {state} with {whose(other, claim)}, and may come up with its apps and "
        "actors. The keys stay until the last of them is gone."
    )
    if is_successor:
        said += (
            f" That cluster is deleted. With {Annotation.NEXT_START}=fresh on it, and without "
            "retain, this head would have waited for the purge."
        )
    return Report(Reason.SHARED, said, f"{claim.name}{is_successor or ''}", about)


def expiring(claim: Claim) -> Report:
    said = (
        f"The retained {claim.state} will be purged at {claim.status.expiry_announced}, by "
        f"{Annotation.RETAIN_FOR}. To keep it for longer: raywarden retain "
        f"-n {claim.spec.cluster.namespace} {claim.name} --for 30d"
    )
    return Report(Reason.WAITING, said, f"expiring {claim.status.expiry_announced}")


def warnings(snapshot: Snapshot, now: float) -> Iterator[Report]:
    """What is better said early."""
    cluster, problem, policy = snapshot.cluster or {}, snapshot.problem, snapshot.policy
    is_young = snapshot.is_live and now - created_at(cluster) < _GRACE_FOR_MISSING_OBJECTS
    matters = snapshot.is_live or not snapshot.own_claims
    if problem and matters and not (is_young and isinstance(problem, Missing)):
        yield invalid(snapshot, f"The Redis settings cannot be read: {problem}.")
    for each in policy.problems if snapshot.own_claims else ():
        yield invalid(snapshot, each)
    for claim in (
        each for each in snapshot.own_claims if each.spec.unswitched and snapshot.is_live
    ):
        said = (
            f"This cluster's head is given a Redis address, so Ray keeps {claim.state} "
            "although fault tolerance is not switched on. raywarden lists that state, and never "
            "purges it for this cluster. Set spec.gcsFaultToleranceOptions, or take "
            "RAY_REDIS_ADDRESS out of the head's environment."
        )
        yield Report(Reason.AT_RISK, said, "unswitched", reference(cluster))
    # The admission policy refuses this, unless it came later or was skipped.
    if (
        snapshot.is_live
        and loses_its_volume(cluster)
        and asks_to_retain(recorded_annotations(cluster))
    ):
        said = (
            "raywarden cannot retain state on the rocksdb backend, whose volume is deleted with "
            "the cluster. Set gcsFaultToleranceOptions.storage.deletionPolicy to Retain."
        )
        yield invalid(snapshot, said)
    if not snapshot.is_live or not snapshot.claims:
        return
    heads = list(filter(is_head, snapshot.pods))
    if heads and not snapshot.running_head:
        said = (
            f"An earlier cluster of this name left its head behind: {describe_head(heads[0])}. "
            "KubeRay counts it as this cluster's head, and starts no other until it is gone."
        )
        yield Report(Reason.HEAD_HELD, said, uid_of(heads[0]), reference(cluster))
    is_written = snapshot.written_policy.mode is Mode.RETAIN
    is_commanded = any(claim.spec.retention for claim in snapshot.own_claims)
    if policy.mode is Mode.RETAIN and not (is_written or is_commanded):
        said = (
            "The annotation that asked to retain this cluster's Redis state has gone, and it "
            f"will still be retained. To have it purged, set {Annotation.CLEANUP}=best-effort."
        )
        yield invalid(snapshot, said)
    if snapshot.owner and not is_deleting(snapshot.owner):
        yield from owner_warnings(snapshot.owner, snapshot.settings)


def owner_warnings(owner: Obj, settings: Settings) -> Iterator[Report]:
    future = next_cluster_of(owner)
    is_pinned = owner.get("kind") == "RayService" and uses_redis(future) and pins_storage(future)
    if is_pinned and settings.watches(namespace_of(owner)):
        said = (
            "This RayService pins its storage namespace, so the old and the new cluster of an "
            "upgrade share one state. Remove the setting to give each cluster its own."
        )
        yield Report(Reason.SHARED, said, "pinned", reference(owner))


def invalid(snapshot: Snapshot, problem: str) -> Report:
    return Report(Reason.INVALID_SETTING, problem, problem, reference(snapshot.cluster or {}))


def ttl_ignored(snapshot: Snapshot, cause: str) -> Report:
    return invalid(snapshot, f"{Annotation.KEY_TTL} is ignored: {cause}.")


def not_marked(kind: str, refusal: object, *, is_essential: bool) -> str:
    if not is_essential:
        return (
            f"raywarden cannot set its labels and annotations on this {kind}, so a fresh start "
            f"holds the next head only once a function has seen the deletion: {refusal}"
        )
    return (
        f"raywarden cannot set its finalizer on this {kind}, so a deletion may not wait "
        "for the cleanup. If a mutating admission policy would change the spec, any edit of your "
        f"own, such as a new label, ends that. The API server said: {refusal}"
    )
