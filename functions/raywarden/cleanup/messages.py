"""What the cleanup says, in Events and in `explain`. No decision reads any of it."""

from collections.abc import Iterator

from raywarden.cleanup.claim import Claim
from raywarden.cleanup.claim_parts import Job, Outcome, Phase
from raywarden.cleanup.policy import Policy, decide_policy
from raywarden.cleanup.sharing import Need, Sharer
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.steps import Report
from raywarden.cleanup.wishes import recorded_annotations
from raywarden.platform.kube.environment import Missing
from raywarden.platform.kube.objects import (
    Obj,
    created_at,
    finalizers_of,
    is_deleting,
    is_head,
    listing,
    name_of,
    namespace_of,
    reference,
    uid_of,
)
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.settings import Mode, Settings
from raywarden.platform.times import format_duration, format_time, parse_time
from raywarden.ray.fault_tolerance import pins_storage, uses_redis
from raywarden.ray.lineage import next_cluster_of

# `kubectl apply` creates a cluster before the Secret that follows it in the same file.
_GRACE_FOR_MISSING_OBJECTS = 3


def warnings(snapshot: Snapshot, now: float) -> Iterator[Report]:
    """What is better said early."""
    cluster, problem, policy = snapshot.cluster or {}, snapshot.problem, snapshot.policy
    is_young = snapshot.is_live and now - created_at(cluster) < _GRACE_FOR_MISSING_OBJECTS
    matters = snapshot.is_live or not snapshot.own_claims
    if problem and matters and not (is_young and isinstance(problem, Missing)):
        yield invalid(snapshot, f"The Redis settings cannot be read: {problem}.")
    for each in policy.problems if snapshot.own_claims else ():
        yield invalid(snapshot, each)
    for claim in (each for each in snapshot.own_claims if each.unswitched and snapshot.is_live):
        said = (
            f"This cluster's head is given a Redis address, so Ray keeps {claim.describe_state()} "
            "although fault tolerance is not switched on. raywarden lists that state, and never "
            "purges it for this cluster. Set spec.gcsFaultToleranceOptions, or take "
            "RAY_REDIS_ADDRESS out of the head's environment."
        )
        yield Report(Reason.AT_RISK, said, "unswitched", reference(cluster))
    if not snapshot.is_live or not snapshot.claims:
        return
    heads = list(filter(is_head, snapshot.pods))
    if heads and not snapshot.running_head:
        said = (
            f"An earlier cluster of this name left its head behind: {describe_head(heads[0])}. "
            "KubeRay counts it as this cluster's head, and starts no other until it is gone."
        )
        yield Report(Reason.HEAD_HELD, said, uid_of(heads[0]), reference(cluster))
    own, owners = recorded_annotations(cluster), recorded_annotations(snapshot.owner)
    is_written = decide_policy(own, owners, snapshot.settings).mode is Mode.RETAIN
    if policy.mode is Mode.RETAIN and not is_written:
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


def whose(other: Claim, reader: Claim) -> str:
    """A tenant is not told what runs in other namespaces. The claim, for administrators, is."""
    is_neighbour = other.cluster.namespace == reader.cluster.namespace
    return f"RayCluster {other.cluster.name}" if is_neighbour else "a cluster in another namespace"


def need(claim: Claim, sharer: Sharer) -> str:
    """Why the state stays, as the claim's tenant may know it."""
    owner = sharer.claim.owner
    if sharer.need is Need.OWNER and owner and sharer.claim.name == claim.name:
        return f"is still pinned by {owner.kind} {owner.name}, and goes when that is deleted"
    return f"{sharer.need.value} {whose(sharer.claim, claim)}"


def kept_for(snapshot: Snapshot, claim: Claim, sharer: Sharer) -> str:
    kept = f"Kept {claim.describe_state()}: it {need(claim, sharer)}"
    fate = (
        ", whose claim now accounts for it"
        if sharer.can_inherit
        else f". Claim {claim.name} stays owed"
    )
    return f"{kept}{fate}.{_regardless(snapshot, claim)}"


def retained(snapshot: Snapshot, claim: Claim) -> Report:
    span = claim.policy(snapshot.settings).retain_for
    how_long = f" for {format_duration(span)}" if span else ""
    why = "the cleanup mode is retain"
    if claim.policy(snapshot.settings).mode is not Mode.RETAIN:
        where = "was not restored" if claim.is_restored else "went while raywarden was uninstalled"
        why = f"nothing shows that a purge is wanted: the cluster {where}"
    said = (
        f"Kept {claim.describe_state()}, because {why}."
        f"{_regardless(snapshot, claim)} Claim {claim.name} lists it{how_long}; to purge it later: "
        f"raywarden retry --purge-retained {claim.name}{deleted_by(claim)}"
    )
    return Report(Reason.SKIPPED, said, "retained")


def _regardless(snapshot: Snapshot, claim: Claim) -> str:
    said = (
        f" KubeRay's cleanup Job {name_of(snapshot.kuberay.body)} has purged the keys regardless."
    )
    return said if snapshot.kuberay.has_purged(claim.state) else ""


def kuberay_purged(snapshot: Snapshot, claim: Claim) -> str:
    return (
        f"KubeRay's cleanup Job {name_of(snapshot.kuberay.body)} purged {claim.describe_state()}."
    )


def orphaned(claim: Claim, head: Obj) -> Report:
    said = (
        f"Kept {claim.describe_state()}: head pod {name_of(head)} was orphaned and still uses it. "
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
    if claim.phase is Phase.CLEANING:
        fate = (
            f"The cluster stays, because {Annotation.CLEANUP} is strict; to release it, set "
            "best-effort wherever strict is set."
        )
    said = (
        f"Cleanup of {claim.describe_state()} {what}: {claim.error_for_tenant.rstrip('.')}. {fate}"
    )
    return Report(
        reason, f"{said} To finish by hand: `{claim.purge_command()}`{deleted_by(claim)}", key
    )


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
    by_hand = "" if mode is Mode.RETAIN else f" To finish by hand: `{claim.purge_command()}`"
    said = (
        f"Cleanup of {claim.describe_state()} {_too_slow(snapshot)}: "
        f"{snapshot.refusal[:600].rstrip('.')}. {fate}{by_hand}{deleted_by(claim)}"
    )
    key = f"{claim.name}unrecorded {stays}"
    return Report(Reason.DEADLINE_EXCEEDED, said, key, reference(snapshot.cluster or {}))


def owner_stays(snapshot: Snapshot, owner: Obj) -> Report:
    said = (
        f"This {owner['kind']} stays until its cleanup mode, {snapshot.policy.mode}, is on record"
    )
    return Report(Reason.FAILED, f"{said}: {snapshot.refusal}", "unrecorded", reference(owner))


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


def describe_head(pod: Obj) -> str:
    state = "is still Terminating" if is_deleting(pod) else "still exists"
    finalizers = f", with finalizers {listing(finalizers_of(pod))}" if finalizers_of(pod) else ""
    return f"head pod {name_of(pod)} {state}{finalizers}"


def waiting_for_head(claim: Claim, head: Obj) -> str:
    """The same words before and after the pod's deletion, so that the change costs no write."""
    is_failed = claim.outcome is Outcome.FAILED
    return describe_head(head) if is_failed else f"waiting for head pod {name_of(head)} to end"


def job_progress(job: Job) -> str:
    progress = f"Job {job.name} has not finished: {job.last_seen or 'it has no pod yet'}"
    return "; ".join(filter(None, (job.because, progress)))


def job_outcome(claim: Claim) -> str:
    return f"the outcome of Job {claim.cluster.namespace}/{claim.job.name}" if claim.job else ""


def shown_phase(claim: Claim) -> str:
    return "Lost" if claim.lost and claim.is_kept else claim.phase


def on_deletion(claim: Claim, policy: Policy) -> str:
    if policy.mode is Mode.RETAIN or claim.unswitched:
        return "the keys are kept when the cluster is deleted"
    return "the keys are purged when the cluster is deleted, unless another needs them"


def next_attempt(claim: Claim, now: float) -> str:
    when = at(parse_time(claim.next_attempt) or 0, now)
    return f"another attempt {when}. Sooner: raywarden retry {claim.name}"


def at(instant: float, now: float) -> str:
    left = f"at {format_time(instant)} (in {format_duration(instant - now)})"
    return left if instant > now else "at the next sweep"


def deleted_by(claim: Claim) -> str:
    return attribution(claim.deleted_by) if claim.deleted_by else ""


def attribution(user: str) -> str:
    return f" (deleted by {user})"
