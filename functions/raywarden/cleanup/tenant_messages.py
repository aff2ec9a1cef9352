"""What a tenant is told about waiting, and about starting on another's state."""

from msgspec.structs import replace

from raywarden.cleanup import fresh_start
from raywarden.cleanup.claim import Claim
from raywarden.cleanup.claim_parts import Sharing
from raywarden.cleanup.messages import describe_head, whose
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.steps import Report
from raywarden.platform.kube.objects import Obj, reference, uid_of
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.settings import Mode
from raywarden.platform.times import format_time


def waiting(snapshot: Snapshot) -> tuple[Report, ...]:
    awaited = [claim for claim in snapshot.own_claims if claim.is_awaited]
    heads = [head for claim in awaited for head in snapshot.heads_of(claim)]
    errors = (claim.error_for_tenant.rstrip(".") for claim in awaited if claim.last_error)
    cause = next(
        errors, "the purge is under way" if awaited else "a cleanup Job's pod has yet to end"
    )
    deadline, cleanup = format_time(snapshot.deadline), Annotation.CLEANUP
    end = (
        f"It is released by {deadline} at the latest, and sooner with a lower {Annotation.TIMEOUT}."
    )
    if snapshot.policy.mode is Mode.STRICT:
        end = f"It stays even past its deadline, {deadline}, until {cleanup} is best-effort."
    said = (
        f"The deletion of RayCluster {snapshot.name} waits for its Redis cleanup: "
        f"{describe_head(heads[0]) if heads else cause}. {end} To keep the keys and let it go now, "
        f"annotate it with {cleanup}=retain. For more: raywarden explain -n {snapshot.namespace} "
        f"{snapshot.name}"
    )
    return _on_owner_too(snapshot, Report(Reason.WAITING, said, "waiting", is_warning=False))


def head_held(snapshot: Snapshot, claim: Claim, departed: Claim) -> tuple[Report, ...]:
    is_strict = departed.policy(snapshot.settings).mode is Mode.STRICT
    end = (
        "since its cleanup is strict, for as long as that takes"
        if is_strict
        else f"until {departed.holds_heads_until} at the latest"
    )
    said = (
        f"The head of RayCluster {snapshot.name} waits for {claim.describe_state()} to be purged, "
        f"because RayCluster {departed.cluster.name} was deleted, and its "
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


def shared(snapshot: Snapshot, cluster: Obj | None, claim: Claim, other: Claim) -> Report:
    """Tells `cluster`, whose claim is `claim`, that `other` names the same state."""
    about = reference(cluster or {})
    state, name = claim.describe_state(), claim.cluster.name
    # Times are cut to the second, so one that already ran beside the other may seem to follow it.
    ran_beside = other.shared_with == Sharing.OTHER or (claim.owner and claim.owner == other.owner)
    is_successor = not ran_beside and fresh_start.follows(other, cluster, claim)
    if is_successor and fresh_start.is_fresh(other, snapshot.settings):
        said = (
            f"The head of {name} is not held any longer, but {state} has not been purged, so it "
            f"may come up with the apps and actors of the deleted RayCluster {other.cluster.name}. "
            f"To hold it for longer next time, set {Annotation.CLEANUP}=strict."
        )
        return Report(Reason.HEAD_HELD, said, f"{claim.name} ended", about)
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
    longer = (
        f"set a longer one on {claim.owner.kind} {claim.owner.name}, or "
        if claim.owner and not claim.owner_gone
        else ""
    )
    said = (
        f"The retained {claim.describe_state()} will be purged at {claim.expiry_announced}, by "
        f"{Annotation.RETAIN_FOR}. To keep it, {longer}start a cluster on that storage namespace "
        f"with {Annotation.CLEANUP}=retain before then."
    )
    return Report(Reason.WAITING, said, f"expiring {claim.expiry_announced}")
