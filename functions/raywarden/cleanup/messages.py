"""When raywarden stops waiting for a deleted cluster, and what it says then."""

from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.policy import Policy
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.objects import (
    Obj,
    deleted_at,
    finalizers_of,
    is_deleting,
    listing,
    name_of,
    text,
    uid_of,
)
from raywarden.platform.settings import Mode

DELETED_BY = " (deleted by "


def deadline_of(cluster: Obj, policy: Policy) -> float:
    """Only meaningful once the cluster is being deleted."""
    return (deleted_at(cluster) or 0.0) + policy.timeout


def reason_to_give_up(
    cluster: Obj, policy: Policy, now: float, *, has_failed: bool
) -> Reason | None:
    if now >= deadline_of(cluster, policy):
        return Reason.DEADLINE_EXCEEDED
    return Reason.FAILED if has_failed else None


def give_up_message(claim: Claim, policy: Policy, reason: Reason) -> str:
    what = (
        f"did not finish within {policy.timeout} s"
        if reason is Reason.DEADLINE_EXCEEDED
        else "failed"
    )
    if claim.phase is Phase.CLEANING:
        following = (
            f"The cluster stays, because {Annotation.CLEANUP} is strict; to release it, set "
            "best-effort wherever strict is set."
        )
    else:
        following = f"The cluster is released, and claim {claim.name} stays owed and is retried."
    return (
        f"Cleanup of {claim.describe_state()} {what}: {claim.last_error.rstrip('.')}. {following} "
        f"To finish by hand: `{claim.purge_command()}`{deleted_by(claim)}"
    )


def no_claim_message(policy: Policy, problem: str) -> str:
    cause = problem or "it has no Redis that can be reached from outside its head pod"
    fate = "stays, because the mode is strict" if policy.mode is Mode.STRICT else "is released"
    return (
        f"Cleanup did not finish within {policy.timeout} s, and no claim can be derived: {cause}. "
        f"The cluster {fate}. To look for keys that it left: raywarden orphans --help"
    )


def unrecorded_message(claim: Claim, policy: Policy, refusal: str, *, stays: bool) -> str:
    if stays:
        fate = f"The cluster stays until that is mended, because the mode is {policy.mode}."
    elif not uid_of(claim.body):
        fate = "The cluster is released, and no claim lists its keys."
    else:
        fate = f"The cluster is released, and claim {claim.name} is retried once that is mended."
    by_hand = "" if policy.mode is Mode.RETAIN else f" To finish by hand: `{claim.purge_command()}`"
    return (
        f"Cleanup of {claim.describe_state()} did not finish within {policy.timeout} s: "
        f"{refusal[:600].rstrip('.')}. {fate}{by_hand}{deleted_by(claim)}"
    )


def describe_head(pod: Obj) -> str:
    state = "is still Terminating" if is_deleting(pod) else "still exists"
    finalizers = f", with finalizers {listing(finalizers_of(pod))}" if finalizers_of(pod) else ""
    return f"head pod {name_of(pod)} {state}{finalizers}"


def deleted_by(claim: Claim) -> str:
    user = text(claim.status, "deletedBy")
    return attribution(user) if user else ""


def attribution(user: str) -> str:
    return f"{DELETED_BY}{user})"
