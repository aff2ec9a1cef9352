"""What happens next to a claim, from its cluster's creation to its own end. No I/O.

Whether and how its keys go is in attempt.py, and what happens to the cluster in finalizers.py.
"""

from msgspec.structs import replace

from raywarden.cleanup import (
    checks,
    evidence_messages,
    expiry,
    finalizers,
    kuberay_hold,
    messages,
    steps,
    tenant_messages,
)
from raywarden.cleanup.attempt import attempt
from raywarden.cleanup.claim import Claim
from raywarden.cleanup.claim_parts import JobStage, Outcome, Phase
from raywarden.cleanup.fresh_start import with_hold
from raywarden.cleanup.kuberay_job import may_yet_react
from raywarden.cleanup.live import refresh
from raywarden.cleanup.outcomes import cancel_job, postponed, settle, succeed
from raywarden.cleanup.results import take_results
from raywarden.cleanup.retention import keep, retain
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.steps import Step, Wait
from raywarden.cleanup.views import view_digest
from raywarden.platform.kube.objects import deleted_at, finalizers_of, is_deleting, is_owned_by
from raywarden.platform.names import Reason
from raywarden.platform.settings import Mode
from raywarden.platform.times import format_time

_LONGEST_SILENT_WAIT = 5
_RETAINING = (checks.retained_state, checks.no_last_word)


def next_step(snapshot: Snapshot, now: float) -> Step:
    step = deadline_step(snapshot, now)
    if snapshot.refusal or not isinstance(step, Wait):
        return step
    return (
        kuberay_hold.forestall(snapshot)
        or finalizers.adopt(snapshot, now)
        or finalizers.delete_pods(snapshot)
        or _advance(snapshot, snapshot.own_claims, now)
        or finalizers.release(snapshot, now)
        or _announce_wait(snapshot, now)
        or _end(snapshot)
        or _advance(snapshot, list(snapshot.claims), now)
        or Wait()
    )


def deadline_step(snapshot: Snapshot, now: float) -> Step:
    """The steps that come first. They need no Redis and no Job, so nothing can hold them up."""
    if snapshot.refusal:
        return finalizers.release_unrecorded(snapshot, now) or Wait()
    step = record_step(snapshot, now)
    if not isinstance(step, Wait):
        return step
    return take_results(snapshot, now) or _give_up(snapshot, now) or Wait()


def record_step(snapshot: Snapshot, now: float) -> Step:
    """What the cluster asks for is stored before anything else is done."""
    manifest = snapshot.manifest
    if manifest is None and snapshot.needs_claim and not snapshot.own_claims:
        return steps.NeedManifest()
    for claim in () if snapshot.refusal else snapshot.own_claims:
        # Before an owner is let go, since its claim then does the holding.
        if snapshot.is_live and (holding := with_hold(claim, snapshot.settings, now)) != claim:
            return steps.Update(holding)
        is_copied = manifest and manifest.is_worth_copying and manifest.claim == claim.name
        is_news = snapshot.is_live or is_copied or not claim.stored
        if claim.is_unsaved and (is_news or _wishes(claim) != _wishes(claim.as_stored)):
            return steps.Store(claim)
        if is_copied and (step := snapshot.once(steps.CopyCredentials(claim))):
            return step
    for claim in () if snapshot.refusal else snapshot.claims:
        if not snapshot.cluster_of(claim) and _wishes(claim) != _wishes(claim.as_stored):
            return steps.Store(with_hold(claim, snapshot.settings, now))
    return Wait()


def abandon_step(snapshot: Snapshot, now: float) -> Step:
    """For a dry run and for uninstalling, which let a cluster go with no attempt to purge."""
    for claim in snapshot.claims:
        is_live = checks.live_cluster(snapshot, claim, now)
        if is_live or (claim.kept_for_owner and not claim.owner_gone):
            # Whatever is asked for from now on, nobody will see it.
            if claim.stored and claim.as_stored.attached and not snapshot.refusal:
                return steps.Store(replace(claim, attached=False))
            continue
        if claim.is_awaited:
            is_kept = any(check(snapshot, claim, now) for check in _RETAINING)
            left = claim.entering(Phase.RETAINED if is_kept else Phase.OWED, now)
            left = left.with_error("" if is_kept else "the cluster was released without a purge")
            return steps.Update(left.with_heads(snapshot.heads_of(claim)))
        if claim.holds_heads_until:
            return steps.Update(replace(claim, holds_heads_until=""))
        if claim.is_unsaved and not snapshot.refusal:
            return steps.Store(claim)
    is_kept = snapshot.policy.mode is Mode.RETAIN
    return (None if is_kept else kuberay_hold.lift(snapshot)) or Wait()


def claim_step(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    if claim.outcome is Outcome.SETTLED:
        return Wait("the claim ends with its cluster's release")
    facts = snapshot.facts(claim)
    if claim.job_stage is JobStage.CANCELLED or (claim.job and facts.job and facts.job.lingers):
        return steps.CancelJob(claim)
    if facts.is_finished:
        return Wait()
    if claim.is_deleted and claim.is_guarded:
        return cancel_job(claim) or settle(
            steps.Forget, claim, Reason.SKIPPED, evidence_messages.forgotten(claim)
        )
    objection = checks.first_objection(snapshot, claim, now)
    check = objection and objection.check
    if check is checks.live_cluster:
        return refresh(snapshot, claim, now)
    if check in _RETAINING:
        return cancel_job(claim) or keep(snapshot, claim, now)
    if (departed := _departed(snapshot, claim, now)) != claim:
        return steps.Update(departed)
    if check is checks.own_head:
        return cancel_job(claim) or _wait_for_head(snapshot, claim, now)
    return attempt(snapshot, claim, objection, now)


def _advance(snapshot: Snapshot, claims: list[Claim], now: float) -> Step | None:
    for claim in claims:
        step = claim_step(snapshot, claim, now)
        if not isinstance(step, Wait):
            return step
        # Last, since raywarden's own purge is verified and KubeRay's is not.
        if claim.is_awaited and snapshot.kuberay.has_purged(claim.state) and not claim.head_pods:
            return cancel_job(claim) or succeed(claim, messages.kuberay_purged(snapshot, claim))
        if claim.outcome is Outcome.SETTLED:
            continue
        # A deletion that ends within seconds is not worth showing, or its write.
        is_brief = claim.phase is Phase.CLEANING and not claim.is_wait_reported
        if not is_brief and claim.published != view_digest(claim, snapshot.settings):
            return steps.Publish(claim)
        if claim.is_unsaved:
            return steps.Store(claim)
    return None


def _announce_wait(snapshot: Snapshot, now: float) -> Step | None:
    has_lasted = now - (deleted_at(snapshot.cluster) or now) >= _LONGEST_SILENT_WAIT
    if not (snapshot.is_waiting and has_lasted and now < snapshot.deadline):
        return None
    is_told = any(claim.is_wait_reported for claim in snapshot.own_claims)
    for claim in (each for each in snapshot.own_claims if not each.is_wait_reported):
        told = () if is_told else tenant_messages.waiting(snapshot)
        return steps.Announce(replace(claim, is_wait_reported=True), told)
    return None


def _end(snapshot: Snapshot) -> Step | None:
    """A settled claim goes only after its cluster's release, or the cleanup would start anew."""
    for claim in (each for each in snapshot.claims if each.outcome is Outcome.SETTLED):
        if not snapshot.holds(claim):
            step = snapshot.once(steps.End(claim))
        else:
            step = steps.Store(claim) if claim.is_unsaved else None
        if step:
            return step
    return None


def _give_up(snapshot: Snapshot, now: float) -> Step | None:
    """The Warning, and then the release."""
    reason = finalizers.reason_to_give_up(snapshot, now)
    if reason is None:
        return None
    if reason is Reason.FAILED and (step := finalizers.await_other_purgers(snapshot)):
        return None if isinstance(step, Wait) else step
    for claim in snapshot.own_claims:
        is_kept = checks.retained_state(snapshot, claim, now)
        if (
            is_kept
            and (claim.phase, claim.outcome) != (Phase.RETAINED, Outcome.OPEN)
            and not claim.settled
        ):
            return retain(snapshot, claim, now)
        if not claim.lets_cluster_go and snapshot.once(steps.GiveUp(claim)):
            heads = snapshot.heads_of(claim)
            cause = messages.describe_head(heads[0]) if heads else ""
            stays = snapshot.policy.mode is Mode.STRICT and claim.phase is not Phase.OWED
            failed = (claim.with_heads(heads) if heads else claim).with_outcome(Outcome.FAILED)
            if heads or not claim.last_error:
                failed = failed.with_error(cause or "finalizer_cleanup has not finished an attempt")
            failed = failed.entering(Phase.CLEANING if stays else Phase.OWED, now)
            failed = with_hold(failed, snapshot.settings, now)
            return steps.GiveUp(failed, (messages.gave_up(snapshot, failed, reason, failed.phase),))
    return finalizers.force_release(snapshot, reason)


def _departed(snapshot: Snapshot, claim: Claim, now: float) -> Claim:
    if snapshot.holds(claim) and claim.phase is not Phase.OWED:
        moved = replace(
            claim.entering(Phase.CLEANING, now), deadline=format_time(snapshot.deadline)
        )
    else:
        moved = claim.entering(Phase.OWED, now)
    if claim.phase is Phase.ACTIVE and not (snapshot.cluster_of(claim) or claim.unswitched):
        # Nobody saw the cluster end. Its claim may only have been restored ahead of it.
        moved = replace(moved, held_until=format_time(now + snapshot.settings.restore_grace))
    moved = moved.with_heads(snapshot.heads_of(claim)).noting_heads_ended(now)
    moved = with_hold(moved, snapshot.settings, now)
    has_head_ended = claim.head_pods and not moved.head_pods
    return replace(moved, next_attempt="", last_error="") if has_head_ended else moved


def _wait_for_head(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    heads, waiting = snapshot.heads_of(claim), Wait("the purge, as soon as that pod is gone")
    if claim.phase is not Phase.CLEANING:
        if not claim.is_due(now):
            return waiting
        later = postponed(snapshot, claim, messages.describe_head(heads[0]), now)
        return expiry.clear(snapshot, claim) or steps.Schedule(later)
    is_orphaning = "orphan" in finalizers_of(snapshot.cluster)
    for head in heads:
        # The operator deletes a head by its label, also one that was restored without an owner.
        will_go = is_owned_by(head, claim.cluster.uid) or may_yet_react(snapshot.cluster or {}, now)
        if not is_deleting(head) and (is_orphaning or not will_go):
            return steps.Update(claim.entering(Phase.OWED, now), (messages.orphaned(claim, head),))
    noted = claim.with_error(messages.waiting_for_head(claim, heads[0]))
    if claim.stored and claim.as_stored.phase is Phase.ACTIVE and not is_orphaning:
        # The view of a live cluster's claim goes with that cluster.
        noted = replace(noted, published="")
    return waiting if noted == claim else steps.Update(noted)


def _wishes(claim: Claim) -> object:
    return claim.annotations, claim.owner, claim.owner_annotations, claim.owner_deleted_at
