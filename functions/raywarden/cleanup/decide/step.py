"""What happens next to a claim, from its cluster's creation to its own end.

Whether and how its keys go is in attempt.py, and what happens to the cluster in finalizers.py.
"""

from raywarden.cleanup.decide import checks, expiry, finalizers, kuberay_hold
from raywarden.cleanup.decide.attempt import attempt
from raywarden.cleanup.decide.fresh_start import with_hold
from raywarden.cleanup.decide.live import refresh
from raywarden.cleanup.decide.outcomes import cancel_job, postponed, settle
from raywarden.cleanup.decide.results import take_results, unless_copies_remain
from raywarden.cleanup.decide.retention import keep, retain
from raywarden.cleanup.messages import causes, endings, findings, notices
from raywarden.cleanup.model import Claim, Phase, Snapshot, Step, Wait, steps
from raywarden.cleanup.model.history import noting_heads_ended, with_heads
from raywarden.cleanup.model.views import view_digest
from raywarden.platform.kube.objects import deleted_at, finalizers_of, is_deleting, is_owned_by
from raywarden.platform.names import Reason
from raywarden.platform.settings import Mode
from raywarden.platform.times import format_time, parse_time
from raywarden.ray.kuberay_job import may_yet_react

_LONGEST_SILENT_WAIT, _A_JOB_TAKES, _LONGEST_USUAL_WAIT = 5, 20, 60
_RETAINING = (checks.retained_state, checks.no_last_word)


def next_step(snapshot: Snapshot, now: float) -> Step:
    step = urgent_step(snapshot, now)
    if snapshot.refusal or not isinstance(step, Wait):
        return step
    return (
        _advance(snapshot, snapshot.own_claims, now)
        or _keep_result(snapshot)
        or finalizers.release(snapshot, now)
        or _announce_wait(snapshot, now)
        or _end(snapshot)
        or _advance(snapshot, list(snapshot.claims), now)
        or Wait()
    )


def urgent_step(snapshot: Snapshot, now: float) -> Step:
    """Claiming, holding and deadlines, which never wait for a Redis."""
    step = deadline_step(snapshot, now)
    # cleanup_deadline has no right to do this, and leaves that Job to the garbage collector.
    if isinstance(step, steps.Release) and (stop := kuberay_hold.stop(snapshot)):
        return stop
    if snapshot.refusal or not isinstance(step, Wait):
        return step
    return (
        kuberay_hold.forestall(snapshot)
        or finalizers.adopt(snapshot, now)
        or finalizers.delete_pods(snapshot)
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
        may_hold = snapshot.is_live or claim.spec.owner_deleted_at
        if may_hold and (holding := with_hold(claim, snapshot.settings, now)) != claim:
            return steps.Update(holding)
        # Once the cluster has gone, only the copy is known to be meant for this address.
        is_last_chance = claim.status.phase in (Phase.OWED, Phase.RETAINED)
        is_named = manifest and manifest.material and manifest.claim == claim.name
        is_copied = manifest and is_named and (manifest.is_worth_copying or is_last_chance)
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
        if is_live or (claim.spec.kept_for_owner and not claim.spec.owner_gone):
            # Whatever is asked for from now on, nobody will see it.
            if claim.stored and claim.as_stored.spec.attached and not snapshot.refusal:
                return steps.Store(claim.having(attached=False))
            continue
        if claim.is_awaited:
            is_kept = any(check(snapshot, claim, now) for check in _RETAINING)
            left = claim.entering(Phase.RETAINED if is_kept else Phase.OWED, now)
            left = left.with_error("" if is_kept else causes.ABANDONED)
            return steps.Update(with_heads(left, snapshot.heads_of(claim)))
        if claim.status.holds_heads_until:
            return steps.Update(claim.having(holds_heads_until=""))
        if claim.is_unsaved and not snapshot.refusal:
            return steps.Store(claim)
    is_kept = snapshot.policy.mode is Mode.RETAIN
    return (None if is_kept else kuberay_hold.lift(snapshot)) or Wait()


def claim_step(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    if claim.status.settled:
        return Wait(causes.AFTER_THE_RELEASE)
    facts = snapshot.facts(claim)
    if claim.status.job and (claim.status.job.cancelled or (facts.job and facts.job.lingers)):
        return steps.CancelJob(claim)
    if facts.is_finished:
        return Wait()
    if is_deleting(claim.stored) and claim.is_guarded:
        return cancel_job(claim) or settle(steps.Forget, claim, findings.forgotten(claim))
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
        is_over = claim.is_awaited and not claim.spec.head_pods
        if is_over and snapshot.kuberay.has_purged(claim.state):
            said = endings.kuberay_purged(snapshot, claim)
            done = settle(steps.Succeed, claim, said, route="kuberay")
            return cancel_job(claim) or unless_copies_remain(snapshot, claim, done, now)
        if claim.status.settled:
            continue
        # A deletion that ends within seconds is not worth showing, or its write.
        is_brief = claim.status.phase is Phase.CLEANING and not claim.status.is_wait_reported
        can_wait = is_brief or snapshot.is_hurried
        if not can_wait and claim.status.published != view_digest(claim, snapshot.settings):
            return steps.Publish(claim)
        if claim.is_unsaved:
            return steps.Store(claim)
    return None


def _keep_result(snapshot: Snapshot) -> Step | None:
    """A result that a crash loses after the release must be found again, with only the copy."""
    for claim in snapshot.own_claims:
        if claim.status.settled and claim.is_unsaved and claim.spec.access.pieces:
            is_current = snapshot.facts(claim).is_copy_current
            if is_current is None:
                return steps.NeedCopy(claim)
            if not is_current:
                return steps.Store(claim)
    return None


def _announce_wait(snapshot: Snapshot, now: float) -> Step | None:
    has_lasted = now - (deleted_at(snapshot.cluster) or now) >= _LONGEST_SILENT_WAIT
    is_news = snapshot.is_waiting and has_lasted and now < snapshot.deadline
    if not is_news or snapshot.is_hurried or _is_on_course(snapshot, now):
        return None
    is_told = any(claim.status.is_wait_reported for claim in snapshot.own_claims)
    for claim in (each for each in snapshot.own_claims if not each.status.is_wait_reported):
        told = () if is_told else notices.waiting(snapshot)
        return steps.Announce(claim.having(is_wait_reported=True), told)
    return None


def _is_on_course(snapshot: Snapshot, now: float) -> bool:
    """A head that uses its grace period, and a Job that is starting, are no news."""
    usual_ends = [0.0]
    for claim in snapshot.own_claims:
        heads, job = snapshot.heads_of(claim), claim.status.job
        if heads:
            usual_ends.append(min(deleted_at(head) or 0 for head in heads) + _LONGEST_SILENT_WAIT)
        elif not (claim.status.failed or claim.status.queued):
            began = parse_time(job.started_at if job else claim.spec.heads_ended_at) or 0
            usual_ends.append(
                began + (_A_JOB_TAKES if claim.status.jobs_started else _LONGEST_SILENT_WAIT)
            )
    return now < min(max(usual_ends), (deleted_at(snapshot.cluster) or 0) + _LONGEST_USUAL_WAIT)


def _end(snapshot: Snapshot) -> Step | None:
    """A settled claim goes only after its cluster's release, or the cleanup would start anew."""
    for claim in (each for each in snapshot.claims if each.status.settled):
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
        is_noted = claim.status.phase is Phase.RETAINED and not claim.status.failed
        if is_kept and not (is_noted or claim.status.settled):
            return retain(snapshot, claim, now)
        if not claim.lets_cluster_go and snapshot.once(steps.GiveUp(claim)):
            heads = snapshot.heads_of(claim)
            cause = causes.describe_head(heads[0]) if heads else ""
            stays = snapshot.policy.mode is Mode.STRICT and claim.status.phase is not Phase.OWED
            failed = (with_heads(claim, heads) if heads else claim).having(failed=True)
            if heads or not claim.status.last_error:
                failed = failed.with_error(cause or causes.NO_ATTEMPT)
            failed = failed.entering(Phase.CLEANING if stays else Phase.OWED, now)
            failed = with_hold(failed, snapshot.settings, now)
            return steps.GiveUp(
                failed, (endings.gave_up(snapshot, failed, reason, failed.status.phase),)
            )
    return finalizers.force_release(snapshot, reason)


def _departed(snapshot: Snapshot, claim: Claim, now: float) -> Claim:
    spec, status = claim.spec, claim.status
    if snapshot.holds(claim) and status.phase is not Phase.OWED:
        moved = claim.entering(Phase.CLEANING, now).having(deadline=format_time(snapshot.deadline))
    else:
        moved = claim.entering(Phase.OWED, now)
    if status.phase is Phase.ACTIVE and not (snapshot.cluster_of(claim) or spec.unswitched):
        # Nobody saw the cluster end. Its claim may only have been restored ahead of it.
        moved = moved.having(held_until=format_time(now + snapshot.settings.restore_grace))
    moved = noting_heads_ended(with_heads(moved, snapshot.heads_of(claim)), now)
    moved = with_hold(moved, snapshot.settings, now)
    has_head_ended = spec.head_pods and not moved.spec.head_pods
    return moved.having(next_attempt="", last_error="") if has_head_ended else moved


def _wait_for_head(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    heads, waiting = snapshot.heads_of(claim), Wait(causes.AFTER_THE_HEAD)
    if claim.status.phase is not Phase.CLEANING:
        if not claim.is_due(now):
            return waiting
        later = postponed(snapshot, claim, causes.describe_head(heads[0]), now)
        return expiry.clear(snapshot, claim) or steps.Schedule(later)
    is_orphaning = "orphan" in finalizers_of(snapshot.cluster)
    for head in heads:
        # The operator deletes a head by its label, also one that was restored without an owner.
        will_go = is_owned_by(head, claim.spec.cluster.uid) or may_yet_react(
            snapshot.cluster or {}, now
        )
        if not is_deleting(head) and (is_orphaning or not will_go):
            return steps.Update(claim.entering(Phase.OWED, now), (endings.orphaned(claim, head),))
    noted = claim.with_error(causes.waiting_for_head(claim, heads[0]))
    if claim.stored and claim.as_stored.status.phase is Phase.ACTIVE and not is_orphaning:
        # The view of a live cluster's claim goes with that cluster.
        noted = noted.having(published="")
    return waiting if noted == claim else steps.Update(noted)


def _wishes(claim: Claim) -> object:
    spec = claim.spec
    return (
        spec.annotations,
        spec.owner,
        spec.owner_annotations,
        spec.owner_deleted_at,
        spec.attempt,
    )
