"""What happens next to a claim, from its cluster's creation to its own end. No I/O.

`Purge` and `StartJob` are the only steps that delete keys. Both come from `_clean`, and only once
no check in checks.py objects. What happens to the cluster meanwhile is in finalizers.py.
"""

from msgspec.structs import replace

from raywarden.cleanup import (
    checks,
    evidence_messages,
    expiry,
    finalizers,
    messages,
    steps,
    tenant_messages,
)
from raywarden.cleanup.claim import Claim
from raywarden.cleanup.claim_parts import JobStage, Obstacle, Outcome, Phase, Sharing
from raywarden.cleanup.fresh_start import with_hold
from raywarden.cleanup.live import refresh
from raywarden.cleanup.outcomes import (
    cancel_job,
    fail,
    postponed,
    settle,
    stand_down,
    stay_owed,
    succeed,
    write_off,
)
from raywarden.cleanup.results import relocate, take_results
from raywarden.cleanup.retention import keep, retain
from raywarden.cleanup.sharing import Need, strongest
from raywarden.cleanup.snapshot import RedisService, Snapshot
from raywarden.cleanup.steps import Step, Wait
from raywarden.cleanup.views import view_digest
from raywarden.platform.addresses import is_listed
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.objects import deleted_at, finalizers_of, is_deleting, is_owned_by
from raywarden.platform.redis_errors import Busy, Refused, Unreachable
from raywarden.platform.settings import Mode, RouteChoice
from raywarden.platform.times import format_time

# Other replicas leave the claim alone this long. Two purges at once would be wasteful, not wrong.
LEASE = 5
_LONGEST_SILENT_WAIT = 5
_OBSTACLES: dict[checks.Check, Obstacle] = {
    checks.possible_restore: Obstacle.RESTORE,
    checks.taken_over: Obstacle.TAKEN_OVER,
    checks.seen_writer: Obstacle.WRITER,
}


def next_step(snapshot: Snapshot, now: float) -> Step:
    step = deadline_step(snapshot, now)
    if snapshot.refusal or not isinstance(step, Wait):
        return step
    return (
        finalizers.adopt(snapshot, now)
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
    return Wait()


def abandon_step(snapshot: Snapshot, now: float) -> Step:
    """For a dry run and for uninstalling, which let a cluster go with no attempt to purge."""
    for claim in snapshot.claims:
        if checks.live_cluster(snapshot, claim, now):
            continue
        if claim.is_awaited:
            is_kept = checks.retained_state(snapshot, claim, now)
            left = claim.entering(Phase.RETAINED if is_kept else Phase.OWED, now)
            left = left.with_error("" if is_kept else "the cluster was released without a purge")
            return steps.Update(left.with_heads(snapshot.heads_of(claim)))
        if claim.holds_heads_until:
            return steps.Update(replace(claim, holds_heads_until=""))
        if claim.is_unsaved and not snapshot.refusal:
            return steps.Store(claim)
    return Wait()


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
    if objection is checks.live_cluster:
        return refresh(snapshot, claim, now)
    if objection is checks.retained_state:
        return cancel_job(claim) or keep(snapshot, claim, now)
    if (departed := _departed(snapshot, claim, now)) != claim:
        return steps.Update(departed)
    if objection is checks.own_head:
        return cancel_job(claim) or _wait_for_head(snapshot, claim, now)
    return _clean(snapshot, claim, objection, now)


def _clean(snapshot: Snapshot, claim: Claim, objection: checks.Check | None, now: float) -> Step:
    facts, is_late = snapshot.facts(claim), checks.is_late(snapshot, claim, now)
    watch = snapshot.settings.writer_watch
    has_begun = facts.is_confirmed or facts.is_watched or claim.name in snapshot.own_leases
    is_due = has_begun or claim.is_due(now)
    if not (is_due or claim.job):
        return Wait(messages.next_attempt(claim, now))
    if is_due and (step := write_off(snapshot, claim, now)):
        return step

    if objection in (checks.live_sharer, checks.retaining_sharer, checks.sharers_head):
        return stand_down(snapshot, claim) or _yield(snapshot, claim, now)
    if objection is checks.unknown_sharers:
        # Clusters first, and then claims that are no older. A sharer that is no longer among the
        # clusters was claimed before it left, so it is among the claims.
        if facts.users is None:
            return steps.NeedUsers(claim)
        if is_due and not facts.is_confirmed:
            counted = replace(claim, attempts=claim.attempts + (not facts.is_watched))
            # A first attempt in good time is over before another replica could notice a lease.
            if not (claim.attempts or claim.job or is_late):
                return steps.NeedSharers(counted, may_dial=True, confirms=True)
            may_watch = is_late or claim.is_pinned
            leased = counted.due_at(now + LEASE + (watch if may_watch else 0))
            # Or another replica would publish the lease, and its write would spoil every attempt.
            published = view_digest(leased, snapshot.settings)
            return steps.TakeLease(replace(leased, published=published))
        if facts.sharers is None:
            return steps.NeedSharers(claim, may_dial=is_due)
        # Between attempts, all of that was only to see whether the Job may go on.
        return _lacks_service(snapshot, claim, now) or Wait(messages.job_outcome(claim))
    if objection in _OBSTACLES:
        obstacle = _OBSTACLES[objection]
        cause = evidence_messages.obstacle(snapshot, claim, obstacle)
        return stand_down(snapshot, claim) or stay_owed(snapshot, claim, obstacle, cause, now)
    if objection is checks.unseen_writer:
        return steps.WatchForWriters(
            claim, watch if checks.may_have_idle_head(snapshot, claim, now) else 0
        )

    if claim.policy(snapshot.settings).route is RouteChoice.JOB:
        because = f"{Annotation.ROUTE} is job"
    elif facts.failure is None:
        if facts.keys is None:
            return steps.NeedKeys(claim)
        return relocate(snapshot, claim) or steps.Purge(claim)
    elif isinstance(facts.failure, Busy):
        return steps.Schedule(
            postponed(snapshot, claim, claim.last_error or str(facts.failure), now)
        )
    elif isinstance(facts.failure, Refused):
        return cancel_job(claim) or fail(snapshot, claim, str(facts.failure), now)
    else:
        because = str(facts.failure)
    start = snapshot.once(steps.StartJob(claim, because, is_late))
    return (
        _lacks_service(snapshot, claim, now)
        or (None if facts.no_job or claim.job_stage is JobStage.STARTED else start)
        or _await_job(snapshot, claim, because, now)
    )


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
    if claim.phase is Phase.ACTIVE and not snapshot.cluster_of(claim):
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
        if not is_deleting(head) and (is_orphaning or not is_owned_by(head, claim.cluster.uid)):
            return steps.Update(claim.entering(Phase.OWED, now), (messages.orphaned(claim, head),))
    noted = claim.with_error(messages.waiting_for_head(claim, heads[0]))
    if claim.stored and claim.as_stored.phase is Phase.ACTIVE and not is_orphaning:
        # The view of a live cluster's claim goes with that cluster.
        noted = replace(noted, published="")
    return waiting if noted == claim else steps.Update(noted)


def _yield(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    facts = snapshot.facts(claim)
    sharer = strongest(facts.sharers or ())
    kept = messages.kept_for(snapshot, claim, sharer)
    told = (
        [tenant_messages.shared(snapshot, sharer.cluster, sharer.claim, claim)]
        if sharer.need is Need.LIVE
        else []
    )
    if sharer.can_inherit:
        # The heir sets its own TTL again if it wants one, and clears ours if we could not.
        step = settle(steps.HandOver, claim, Reason.SKIPPED, kept, (claim.bequest(sharer.claim),))
        return replace(step, reports=(*told, *step.reports))
    if claim.phase is not Phase.OWED:
        told.append(steps.Report(Reason.SKIPPED, kept, "shared"))
    owed = claim.entering(Phase.OWED, now).with_outcome(Outcome.OPEN)
    if sharer.need is not Need.HEAD:
        # No purge is to come, so no head need wait for one.
        owed = with_hold(replace(owed, shared_with=Sharing.OTHER), snapshot.settings, now)
    owed = postponed(snapshot, owed, f"the state {sharer}", now)
    public = f"the state {sharer.need.value} {messages.whose(sharer.claim, claim)}"
    return steps.Schedule(replace(owed, public_error=public), tuple(told))


def _lacks_service(snapshot: Snapshot, claim: Claim, now: float) -> Step | None:
    """No Job can reach a Service that does not exist."""
    name, settings, found = claim.service_name, snapshot.settings, snapshot.facts(claim).service
    if name is None or found is RedisService.PRESENT:
        return None
    # A short name that was never a Service may yet resolve for a Job, by a DNS search domain.
    is_presumed = (
        (claim.phase, claim.outcome) == (Phase.CLEANING, Outcome.OPEN)
        and name.namespace == claim.cluster.namespace
        and not is_listed(claim.state.address, settings.direct_hosts, settings.cluster_domain)
    )
    if not (claim.service or is_presumed):
        return None
    if found is None:
        return steps.NeedService(claim)
    cause = f"its Service {name.namespace}/{name.name} does not exist"
    # Uninstalling a release that holds both the cluster and its Redis ends here.
    is_at_home = claim.service and name.namespace == claim.cluster.namespace
    is_strict = claim.is_awaited and claim.policy(settings).mode is Mode.STRICT
    if is_at_home and not is_strict:
        return cancel_job(claim) or stay_owed(snapshot, claim, Obstacle.SERVICE_GONE, cause, now)
    return cancel_job(claim) or fail(snapshot, claim, cause, now)


def _await_job(snapshot: Snapshot, claim: Claim, because: str, now: float) -> Step:
    facts = snapshot.facts(claim)
    if facts.no_job is None:
        job = claim.job and replace(claim.job, because=because)
        progress = messages.job_progress(job) if job else because
        return steps.AwaitJob(postponed(snapshot, replace(claim, job=job), progress, now))
    if facts.no_job.is_queued:
        cause = f"{because}, and its Job waits for its turn: {facts.no_job.cause}"
        return steps.Schedule(postponed(snapshot, claim, cause, now))
    cause = f"{because}, and no Job can run: {facts.no_job.cause}"
    # A Redis in a namespace that is being deleted has already lost its pods.
    is_at_home = claim.service and claim.service.namespace == claim.cluster.namespace
    is_doomed = is_at_home and facts.no_job.lacks_namespace
    may_recover = isinstance(facts.failure, Unreachable) and not is_doomed
    if claim.phase is Phase.OWED or (facts.no_job.is_final and not may_recover):
        return fail(snapshot, claim, cause, now)
    return steps.Schedule(postponed(snapshot, claim, cause, now))


def _wishes(claim: Claim) -> object:
    return claim.annotations, claim.owner, claim.owner_annotations
