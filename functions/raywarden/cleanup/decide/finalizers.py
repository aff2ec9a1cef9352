"""The steps that concern the cluster and its owner: holding them, and letting them go."""

from raywarden.cleanup.decide import fresh_start, kuberay_hold
from raywarden.cleanup.decide.record import annotations_to_put_back
from raywarden.cleanup.messages import endings, notices
from raywarden.cleanup.model import Claim, Policy, Snapshot, Step, Wait, steps
from raywarden.platform import names
from raywarden.platform.kube.objects import Obj, finalizers_of, is_deleting, is_head, is_held
from raywarden.platform.names import Reason
from raywarden.platform.settings import Mode, Settings
from raywarden.ray.kuberay_job import Stage, may_reach_loopback

_OURS = (names.FINALIZER,)
_BOTH = (names.FINALIZER, names.KUBERAY_FINALIZER)


def adopt(snapshot: Snapshot, now: float) -> Step | None:
    """The owner is held too. Otherwise it would be gone before its cluster is even deleted, and a
    `retain` set on it just before would be lost with it."""
    candidates: list[Step] = []
    for claim in [each for each in snapshot.own_claims if not each.spec.unswitched][:1]:
        # Lost annotations go back on the cluster, where the user can see them and take them back.
        lost = annotations_to_put_back(snapshot, claim)
        is_markable = snapshot.is_live or snapshot.is_waiting
        marks = (
            fresh_start.marks(snapshot.cluster, snapshot.own_claims, snapshot.settings)
            if is_markable
            else {}
        )
        if lost:
            marks["annotations"] = marks.get("annotations", {}) | lost
        if lost or (snapshot.is_live and not snapshot.is_labelled):
            marks["labels"] = marks.get("labels", {}) | {names.CLAIMED_LABEL: "true"}
        for obj, metadata in ((snapshot.cluster, marks), (snapshot.owner, {})):
            is_loose = not is_deleting(obj) and names.FINALIZER not in finalizers_of(obj)
            held = {"finalizers": [*finalizers_of(obj), names.FINALIZER]}
            essential = held if snapshot.is_live and is_loose else {}
            # If the marks are refused, the finalizer goes on alone.
            changes = filter(None, (metadata | essential, essential) if obj else ())
            candidates += [steps.Adopt(obj or {}, each) for each in changes]
    return next(
        filter(None, map(snapshot.once, [*candidates, *notices.warnings(snapshot, now)])), None
    )


def delete_pods(snapshot: Snapshot) -> Step | None:
    """With KubeRay's cleanup off, nothing else deletes them while the finalizer waits."""
    is_due = snapshot.is_waiting and snapshot.own_claims and snapshot.policy.mode is not Mode.RETAIN
    if is_due and "orphan" not in finalizers_of(snapshot.cluster):
        return (
            None
            if all(map(is_deleting, snapshot.owned_pods))
            else snapshot.once(steps.DeletePods())
        )
    return None


def release(snapshot: Snapshot, now: float) -> Step | None:
    cluster, claims, theirs = snapshot.cluster, snapshot.own_claims, snapshot.kuberay
    if cluster is None or snapshot.is_live:
        return None
    if not snapshot.is_waiting:
        # The label keeps the cleanup of a cluster that others hold from starting again.
        return (
            snapshot.once(steps.Release(cluster, ()))
            if claims and not snapshot.is_labelled
            else None
        )
    if not all(claim.lets_cluster_go for claim in claims):
        return None
    if not claims:
        heads = list(filter(is_head, snapshot.owned_pods))
        is_marked = names.KUBERAY_FINALIZER in finalizers_of(cluster)
        is_kuberays = is_marked and (snapshot.problem or may_reach_loopback(cluster, heads, now))
        may_purge = kuberay_hold.may_purge_unclaimed(snapshot) if is_kuberays else False
        if may_purge is None:
            return steps.NeedNamesakes()
        if may_purge and (step := kuberay_hold.lift(snapshot)):
            return step
        if snapshot.problem:
            return None
        if may_purge or not is_marked:
            is_ours = names.FINALIZER in finalizers_of(cluster)
            return snapshot.once(steps.Release(cluster, _OURS)) if is_ours else None

    # A purge pod that outlived its cluster could purge a successor's state.
    if step := kuberay_hold.stop(snapshot):
        return step
    if now < snapshot.deadline:
        step = Wait() if theirs.stage is Stage.ACTIVE else _await_purge_pods(snapshot)
        if step:
            return None if isinstance(step, Wait) else step
    told = None if claims else snapshot.once(endings.nothing_to_purge(cluster))
    return told or snapshot.once(steps.Release(cluster, _BOTH))


def reason_to_give_up(snapshot: Snapshot, now: float) -> Reason | None:
    if not snapshot.is_waiting:
        return None
    if now >= snapshot.deadline:
        return Reason.DEADLINE_EXCEEDED
    has_failed = any(claim.status.failed for claim in snapshot.own_claims)
    return Reason.FAILED if has_failed else None


def await_other_purgers(snapshot: Snapshot) -> Step | None:
    """Where raywarden has failed, KubeRay's Job may yet succeed."""
    failed = (claim for claim in snapshot.own_claims if claim.status.failed)
    is_hopeful = any(snapshot.kuberay.may_purge(claim.state) for claim in failed)
    return Wait() if is_hopeful else _await_purge_pods(snapshot)


def _await_purge_pods(snapshot: Snapshot) -> Step | None:
    if snapshot.purge_pods is None and snapshot.purge_jobs:
        return steps.NeedPurgePods()
    return Wait() if snapshot.purge_pods else None


def force_release(snapshot: Snapshot, reason: Reason) -> Step | None:
    """Once every claim has had its Warning. Only `strict` leaves one awaited."""
    claims, cluster = snapshot.own_claims, snapshot.cluster or {}
    if not claims and (step := snapshot.once(endings.no_claim(snapshot, reason))):
        return step
    if any(claim.is_awaited for claim in claims) or (
        not claims and snapshot.policy.mode is Mode.STRICT
    ):
        return None
    unsaved = (steps.Store(claim) for claim in claims if claim.is_unsaved)
    return next(unsaved, None) or snapshot.once(steps.Release(cluster, _BOTH))


def would_lose_a_wish(snapshot: Snapshot) -> bool:
    """Whether `retain` or `strict` is asked for, and the claims as stored do not say so."""
    for claim in (each for each in snapshot.claims if each.needs_its_owner or snapshot.holds(each)):
        asked = claim.policy(snapshot.settings)
        stored = claim.as_stored.policy(snapshot.settings) if claim.stored else Policy()
        if asked.mode not in (Mode.BEST_EFFORT, stored.mode) or asked.keeps_for > stored.keeps_for:
            return True
    return False


def release_unrecorded(snapshot: Snapshot, now: float) -> Step | None:
    """While claims are refused. A stored one, however stale, is taken up again by the sweep."""
    if not snapshot.is_waiting or now < snapshot.deadline:
        return None
    stays = would_lose_a_wish(snapshot) or snapshot.policy.mode is Mode.STRICT
    candidates: list[Step] = [
        endings.unrecorded(snapshot, claim, stays=stays)
        for claim in snapshot.own_claims
        if stays or not claim.status.settled
    ]
    candidates += [] if stays else [steps.Release(snapshot.cluster or {}, _BOTH)]
    return next(filter(None, map(snapshot.once, candidates)), None)


def release_from_ours(snapshot: Snapshot) -> Step | None:
    is_due = is_deleting(snapshot.cluster) and names.FINALIZER in finalizers_of(snapshot.cluster)
    return snapshot.once(steps.Release(snapshot.cluster or {}, _OURS)) if is_due else None


def owner_step(
    owner: Obj, settings: Settings, *, awaited: list[Claim], clusters: list[Snapshot]
) -> Step:
    """`awaited` are its claims. `clusters` have had its last annotations."""
    if not is_held(owner):
        return Wait()
    if not is_deleting(owner) and (marks := fresh_start.marks(owner, awaited, settings)):
        return steps.Adopt(owner, marks)
    if awaited and not is_deleting(owner):
        return Wait()
    for snapshot in clusters:
        if snapshot.refusal and would_lose_a_wish(snapshot):
            return endings.owner_stays(snapshot, owner)
    return release_owner(owner)


def release_owner(owner: Obj) -> Step:
    return steps.Release(owner, _OURS)
