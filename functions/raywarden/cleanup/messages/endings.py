"""The Events that say how a cleanup ended."""

from raywarden.cleanup.messages.causes import by_hand, deleted_by, need
from raywarden.cleanup.model import Claim, Phase, Report, Sharer, Snapshot
from raywarden.cleanup.model.claim_parts import ServiceRef
from raywarden.cleanup.model.evidence import Result
from raywarden.platform.kube.objects import Obj, name_of, reference
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.settings import Mode
from raywarden.platform.times import format_duration
from raywarden.ray.fault_tolerance import uses_redis
from raywarden.ray.job_attempts import Attempt


def kept_for(snapshot: Snapshot, claim: Claim, sharer: Sharer) -> str:
    kept = f"Kept {claim.state}: {need(claim, sharer, 'it')}"
    fate = (
        ", whose claim now accounts for it"
        if sharer.can_inherit
        else f". Claim {claim.name} stays owed"
    )
    return f"{kept}{fate}.{_regardless(snapshot, claim)}"


def retained(snapshot: Snapshot, claim: Claim) -> Report:
    span = claim.policy(snapshot.settings).retain_for
    how_long = f" for {format_duration(span)}" if span else ""
    why = (
        "`raywarden retain` asked for that"
        if claim.spec.retention
        else "the cleanup mode is retain"
    )
    if claim.policy(snapshot.settings).is_on_failure:
        has_failed = claim.spec.attempt == Attempt.FAILED
        why = (
            "the job's attempt failed" if has_failed else "no job is known to have succeeded on it"
        )
    if claim.policy(snapshot.settings).mode is not Mode.RETAIN:
        where = "was not restored" if claim.is_restored else "went while raywarden was uninstalled"
        why = f"nothing shows that a purge is wanted: the cluster {where}"
    said = (
        f"Kept {claim.state}, because {why}."
        f"{_regardless(snapshot, claim)} Claim {claim.name} lists it{how_long}; to purge it later: "
        f"raywarden retry --purge-retained {claim.name}{deleted_by(claim)}"
    )
    return Report(Reason.SKIPPED, said, "retained")


def _regardless(snapshot: Snapshot, claim: Claim) -> str:
    said = (
        f" KubeRay's cleanup Job {name_of(snapshot.kuberay.body)} has purged the keys regardless."
    )
    return said if snapshot.kuberay.has_purged(claim.state) else ""


def purged(claim: Claim, result: Result) -> str:
    return f"Purged {claim.state}. {result.message}"


def retained_by(claim: Claim, heir: Claim) -> str:
    return f"Kept {claim.state}: claim {heir.name} now retains it."


def none_left(claim: Claim) -> str:
    return f"Nothing to do for {claim.state}: none of its keys are left."


def redis_gone(claim: Claim, service: ServiceRef) -> str:
    label = f"Service {service.namespace}/{service.name}"
    return f"Gave up on {claim.state}: {label} is gone with its namespace."


def kuberay_purged(snapshot: Snapshot, claim: Claim) -> str:
    return f"KubeRay's cleanup Job {name_of(snapshot.kuberay.body)} purged {claim.state}."


def orphaned(claim: Claim, head: Obj) -> Report:
    said = (
        f"Kept {claim.state}: head pod {name_of(head)} was orphaned and still uses it. "
        f"Claim {claim.name} stays owed until that pod ends."
    )
    return Report(Reason.SKIPPED, said, "orphaned")


def nothing_to_purge(cluster: Obj) -> Report:
    why = "its Redis is inside its head pod" if uses_redis(cluster) else "it uses no Redis"
    said = f"Nothing to purge: {why}. KubeRay's cleanup finalizer is removed."
    return Report(Reason.SKIPPED, said, "no purge", reference(cluster))


def gave_up(snapshot: Snapshot, claim: Claim, reason: Reason, key: str = "") -> Report:
    what = "failed" if reason is Reason.FAILED else _too_slow(snapshot)
    fate = f"The cluster is released, and claim {claim.name} stays owed and is retried."
    if claim.status.phase is Phase.CLEANING:
        fate = (
            f"The cluster stays, because {Annotation.CLEANUP} is strict; to release it, set "
            "best-effort wherever strict is set."
        )
    said = f"Cleanup of {claim.state} {what}: {claim.error_for_tenant.rstrip('.')}. {fate}"
    return Report(reason, f"{said}{by_hand(claim)}{deleted_by(claim)}", key)


def _too_slow(snapshot: Snapshot) -> str:
    return f"did not finish within {snapshot.policy.timeout} s"


def no_claim(snapshot: Snapshot, reason: Reason) -> Report:
    cause = snapshot.problem or "it has no Redis that can be reached from outside its head pod"
    is_strict = snapshot.policy.mode is Mode.STRICT
    said = (
        f"Cleanup {_too_slow(snapshot)}, and no claim can be derived: {cause}. The cluster "
        f"{'stays, because the mode is strict' if is_strict else 'is released'}. To look for keys "
        "that it left: raywarden orphans --help"
    )
    return Report(reason, said, "no claim", reference(snapshot.cluster or {}))


def unrecorded(snapshot: Snapshot, claim: Claim, *, stays: bool) -> Report:
    mode = snapshot.policy.mode
    if stays:
        fate = f"The cluster stays until that is mended, because the mode is {mode}."
    elif not claim.stored:
        fate = "The cluster is released, and no claim lists its keys."
    else:
        fate = f"The cluster is released, and claim {claim.name} is retried once that is mended."
    command = "" if mode is Mode.RETAIN else by_hand(claim)
    said = (
        f"Cleanup of {claim.state} {_too_slow(snapshot)}: "
        f"{snapshot.refusal[:600].rstrip('.')}. {fate}{command}{deleted_by(claim)}"
    )
    key = f"{claim.name}unrecorded {stays}"
    return Report(Reason.DEADLINE_EXCEEDED, said, key, reference(snapshot.cluster or {}))


def owner_stays(snapshot: Snapshot, owner: Obj) -> Report:
    said = (
        f"This {owner['kind']} stays until its cleanup mode, {snapshot.policy.mode}, is on record"
    )
    return Report(Reason.FAILED, f"{said}: {snapshot.refusal}", "unrecorded", reference(owner))
