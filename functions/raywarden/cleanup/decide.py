"""What happens next to a claim, from its cluster's creation to its own end. No I/O.

`Purge` and `StartJob` are the only steps that delete keys. Both come from `_clean`, and only once
no check in checks.py objects. What happens to the cluster meanwhile is in finalizers.py.
"""

from msgspec.structs import replace

from raywarden.cleanup import checks, expiry, finalizers, messages, steps
from raywarden.cleanup.claim import Claim, JobStage, Outcome, Phase
from raywarden.cleanup.routes.job_spec import Progress
from raywarden.cleanup.sharing import Need, Server, compare_servers, strongest
from raywarden.cleanup.snapshot import RedisService, Snapshot
from raywarden.cleanup.steps import Step, Wait
from raywarden.platform.addresses import is_listed
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.objects import finalizers_of, is_deleting, is_owned_by
from raywarden.platform.redis_errors import Busy, Refused, Unreachable
from raywarden.platform.settings import Mode, RouteChoice
from raywarden.platform.times import HOUR, WEEK, format_time, growing_interval, parse_time

# Other replicas leave the claim alone this long. Two purges at once would be wasteful, not wrong.
LEASE = 5
# While a cluster waits for its deadline, every sweep is worth another attempt.
_LONGEST_WAIT_WHILE_CLEANING = 15
_SHORTEST_WAIT_AFTER_FAILURE = 5


def next_step(snapshot: Snapshot, now: float) -> Step:
    step = deadline_step(snapshot, now)
    if snapshot.refusal or not isinstance(step, Wait):
        return step
    return (
        finalizers.adopt(snapshot, now)
        or finalizers.delete_pods(snapshot)
        or _advance(snapshot, snapshot.own_claims, now)
        or finalizers.release(snapshot, now)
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
    return _take_results(snapshot, now) or _give_up(snapshot, now) or Wait()


def record_step(snapshot: Snapshot, now: float) -> Step:
    """What the cluster asks for is stored before anything else is done."""
    manifest = snapshot.manifest
    if manifest is None and snapshot.needs_claim and not snapshot.own_claims:
        return steps.NeedManifest()
    for claim in () if snapshot.refusal else snapshot.own_claims:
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
        if claim.is_unsaved and not snapshot.refusal:
            return steps.Store(claim)
    return Wait()


def claim_step(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    if claim.outcome is Outcome.SETTLED:
        return Wait("the claim ends with its cluster's release")
    if claim.job_stage is JobStage.CANCELLED:
        return steps.CancelJob(claim)
    if snapshot.facts(claim).is_finished:
        return Wait()
    objection = checks.first_objection(snapshot, claim, now)
    if objection is checks.live_cluster:
        return _refresh(snapshot, claim, now)
    if objection is checks.retained_state:
        return _cancel_job(claim) or _keep(snapshot, claim, now)
    if (departed := _departed(snapshot, claim, now)) != claim:
        return steps.Update(departed)
    if objection is checks.own_head:
        return _cancel_job(claim) or _wait_for_head(snapshot, claim, now)
    return _clean(snapshot, claim, objection, now)


def _clean(snapshot: Snapshot, claim: Claim, objection: checks.Check | None, now: float) -> Step:
    facts, is_late = snapshot.facts(claim), checks.is_late(snapshot, claim, now)
    watch = snapshot.settings.writer_watch if is_late else 0
    has_begun = facts.is_leased or facts.is_watched or claim.name in snapshot.own_leases
    is_due = has_begun or claim.is_due(now)
    if not (is_due or claim.job):
        return Wait(messages.next_attempt(claim, now))
    if is_due and (step := _write_off(snapshot, claim, now)):
        return step

    if objection in (checks.live_sharer, checks.retaining_sharer, checks.sharers_head):
        return _stand_down(snapshot, claim) or _yield(snapshot, claim, now)
    if objection is checks.unknown_sharers:
        # Clusters, our write, then claims no older than that write. A sharer that has left the
        # first list was claimed before it left, so it is in the second.
        if facts.users is None:
            return steps.NeedUsers(claim)
        if is_due and not facts.is_leased:
            counted = replace(claim, attempts=claim.attempts + (not facts.is_watched))
            return steps.TakeLease(counted.due_at(now + LEASE + watch))
        if facts.sharers is None:
            return steps.NeedSharers(claim, may_dial=is_due)
        # Between attempts, all of that was only to see whether the Job may go on.
        return _lacks_service(snapshot, claim, now) or Wait(messages.job_outcome(claim))
    if objection is checks.seen_writer:
        return _stand_down(snapshot, claim) or _fail(snapshot, claim, str(facts.failure), now)
    if objection is checks.unseen_writer:
        return steps.WatchForWriters(claim, watch)

    if claim.policy(snapshot.settings).route is RouteChoice.JOB:
        because = f"{Annotation.ROUTE} is job"
    elif facts.failure is None:
        return steps.NeedKeys(claim) if facts.keys is None else steps.Purge(claim)
    elif isinstance(facts.failure, Busy):
        return steps.Schedule(
            _postponed(snapshot, claim, claim.last_error or str(facts.failure), now)
        )
    elif isinstance(facts.failure, Refused):
        return _cancel_job(claim) or _fail(snapshot, claim, str(facts.failure), now)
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
            return _cancel_job(claim) or _succeed(claim, messages.kuberay_purged(snapshot, claim))
        if claim.is_unsaved and claim.outcome is not Outcome.SETTLED:
            return steps.Store(claim)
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


def _take_results(snapshot: Snapshot, now: float) -> Step | None:
    for claim in (each for each in snapshot.claims if each.outcome is not Outcome.SETTLED):
        facts, job = snapshot.facts(claim), claim.job
        if facts.purged:
            owed = tuple(peer for peer in facts.peers or () if peer.phase is Phase.OWED)
            said = f"Purged {claim.describe_state()}. {facts.purged}."
            return _cancel_job(claim) or _succeed(replace(claim, route="direct"), said, owed)
        if not job or claim.job_stage is not JobStage.STARTED:
            continue
        if facts.job is None:
            return steps.NeedJob(claim)
        if facts.job.progress is Progress.SUCCEEDED:
            return _succeed(claim, f"Purged {claim.describe_state()}. {facts.job.message}")
        if facts.job.progress is Progress.FAILED:
            cause = f"{facts.job.message.rstrip('.')} (a Job was used because {job.because})"
            return _fail(snapshot, replace(claim, job=None), cause, now)
        if (seen := replace(job, last_seen=facts.job.message)) != job:
            return steps.Update(replace(claim, job=seen).with_error(messages.job_progress(seen)))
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
            return _retain(snapshot, claim, now)
        if not claim.lets_cluster_go and snapshot.once(steps.GiveUp(claim)):
            heads = snapshot.heads_of(claim)
            cause = messages.describe_head(heads[0]) if heads else claim.last_error
            stays = snapshot.policy.mode is Mode.STRICT and claim.phase is not Phase.OWED
            failed = (claim.with_heads(heads) if heads else claim).with_outcome(Outcome.FAILED)
            failed = failed.with_error(cause or "finalizer_cleanup has not finished an attempt")
            failed = failed.entering(Phase.CLEANING if stays else Phase.OWED, now)
            return steps.GiveUp(failed, (messages.gave_up(snapshot, failed, reason, failed.phase),))
    return finalizers.force_release(snapshot, reason)


def _refresh(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    """Nothing watches Secrets or Services, so a live cluster's claim is read again hourly."""
    facts, policy = snapshot.facts(claim), claim.policy(snapshot.settings)
    resting = Wait(messages.on_deletion(policy))
    if snapshot.manifest is None and not claim.is_due(now):
        return resting
    if facts.peers is None:
        return steps.NeedPeers(claim)
    peer = next((each for each in facts.peers if compare_servers(claim, each) is Server.SAME), None)
    if peer and (step := snapshot.once(messages.shared(snapshot, snapshot.cluster, claim, peer))):
        return step
    if not claim.is_due(now):
        return resting
    if step := expiry.renew(snapshot, claim):
        return step

    error = expiry.error(facts)
    # The clock's fraction of a second spreads a fleet's claims over twelve minutes.
    interval = HOUR * (0.8 + 0.2 * (now % 1))
    if claim.key_ttl or policy.key_ttl:
        longest = 60 if error else min(interval, (claim.key_ttl or HOUR) / 6)
        interval = growing_interval(claim.time_in_phase(now), most=longest)
    elif snapshot.problem or (claim.service_name and not claim.service):
        interval = growing_interval(claim.time_in_phase(now), most=interval)
    affected = tuple(
        each
        for each in facts.peers
        if each.phase is not Phase.ACTIVE
        or len(facts.peers) == 1
        or expiry.concerns(snapshot, each)
    )
    noted = replace(claim, key_ttl_failed=bool(error)).with_error(
        error or str(snapshot.problem or "")
    )
    return steps.Schedule(noted.due_at(now + interval), wake=() if claim.next_attempt else affected)


def _departed(snapshot: Snapshot, claim: Claim, now: float) -> Claim:
    if snapshot.holds(claim) and claim.phase is not Phase.OWED:
        moved = replace(
            claim.entering(Phase.CLEANING, now), deadline=format_time(snapshot.deadline)
        )
    else:
        moved = claim.entering(Phase.OWED, now)
    moved = moved.with_heads(snapshot.heads_of(claim))
    has_head_ended = claim.head_pods and not moved.head_pods
    return replace(moved, next_attempt="", last_error="") if has_head_ended else moved


def _wait_for_head(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    heads, waiting = snapshot.heads_of(claim), Wait("the purge, as soon as that pod is gone")
    if claim.phase is not Phase.CLEANING:
        if not claim.is_due(now):
            return waiting
        postponed = _postponed(snapshot, claim, messages.describe_head(heads[0]), now)
        return expiry.clear(snapshot, claim) or steps.Schedule(postponed)
    is_orphaning = "orphan" in finalizers_of(snapshot.cluster)
    for head in heads:
        if not is_deleting(head) and (is_orphaning or not is_owned_by(head, claim.cluster.uid)):
            return steps.Update(claim.entering(Phase.OWED, now), (messages.orphaned(claim, head),))
    noted = claim.with_error(messages.waiting_for_head(claim, heads[0]))
    return waiting if noted == claim else steps.Update(noted)


def _retain(snapshot: Snapshot, claim: Claim, now: float) -> steps.Retain:
    kept = replace(claim.entering(Phase.RETAINED, now), last_error="", deadline="")
    return steps.Retain(kept.with_outcome(Outcome.OPEN), (messages.retained(snapshot, claim),))


def _keep(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    facts = snapshot.facts(claim)
    if claim.phase is not Phase.RETAINED:
        return _retain(snapshot, claim, now)
    if not claim.is_due(now):
        return Wait(f"nothing, until: raywarden retry --purge-retained {claim.name}")
    if claim.is_unsaved:
        return steps.Store(claim)
    if step := _write_off(snapshot, claim, now) or expiry.clear(snapshot, claim):
        return step
    if facts.ttl_error:
        return steps.Schedule(_postponed(snapshot, claim, facts.ttl_error, now))
    if facts.sharers is None:
        return steps.NeedSharers(claim)
    for sharer in () if snapshot.heads_of(claim) else facts.sharers:
        # Any other successor would one day purge what was meant to stay.
        is_retaining = sharer.claim.policy(snapshot.settings).is_retain_explicit
        if sharer.need is Need.LIVE and sharer.can_inherit and is_retaining:
            said = f"Kept {claim.describe_state()}: claim {sharer.claim.name} now retains it."
            return _settle(steps.HandOver, claim, Reason.SKIPPED, said)
    expiring = tuple(sharer.claim for sharer in facts.sharers if sharer.claim.key_ttl)
    rested = replace(claim, last_error="", key_ttl_failed=False).due_at(now + HOUR)
    return steps.Schedule(rested, wake=expiring)


def _stand_down(snapshot: Snapshot, claim: Claim) -> Step | None:
    """Somebody needs the keys, so nothing of ours may remove them."""
    return _cancel_job(claim) or expiry.clear(snapshot, claim)


def _yield(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    facts = snapshot.facts(claim)
    sharer = strongest(facts.sharers or ())
    kept = messages.kept_for(snapshot, claim, sharer)
    told = (
        [messages.shared(snapshot, sharer.cluster, sharer.claim, claim)]
        if sharer.need is Need.LIVE
        else []
    )
    if sharer.can_inherit:
        # The heir sets its own TTL again if it wants one, and clears ours if we could not.
        heir = replace(sharer.claim, key_ttl=claim.key_ttl or sharer.claim.key_ttl)
        step = _settle(
            steps.HandOver, claim, Reason.SKIPPED, kept, () if facts.ttl_error is None else (heir,)
        )
        return replace(step, reports=(*told, *step.reports))
    if claim.phase is not Phase.OWED:
        told.append(steps.Report(Reason.SKIPPED, kept, "shared"))
    owed = claim.entering(Phase.OWED, now).with_outcome(Outcome.OPEN)
    return steps.Schedule(_postponed(snapshot, owed, f"the state {sharer}", now), tuple(told))


def _write_off(snapshot: Snapshot, claim: Claim, now: float) -> Step | None:
    """Ends a claim whose Redis was a Service that will not come back."""
    found = snapshot.facts(claim).service
    if not claim.service or claim.phase is Phase.CLEANING:
        return None
    if found is None:
        return steps.NeedService(claim)
    since = "" if found is RedisService.PRESENT else claim.service_missing_since or format_time(now)
    if found is RedisService.GONE_WITH_NAMESPACE:
        cause = "is gone with its namespace"
    elif now - (parse_time(since) or now) >= WEEK:
        cause = "has been missing for a week"
    else:
        noted = replace(claim, service_missing_since=since)
        return None if noted == claim else steps.Update(noted)
    label = f"Service {claim.service.namespace}/{claim.service.name}"
    said = f"Gave up on {claim.describe_state()}: {label} {cause}."
    return _cancel_job(claim) or _settle(steps.WriteOff, claim, Reason.SKIPPED, said)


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
    return _cancel_job(claim) or _fail(snapshot, claim, cause, now)


def _await_job(snapshot: Snapshot, claim: Claim, because: str, now: float) -> Step:
    facts = snapshot.facts(claim)
    if facts.no_job is None:
        job = claim.job and replace(claim.job, because=because)
        progress = messages.job_progress(job) if job else because
        return steps.AwaitJob(_postponed(snapshot, replace(claim, job=job), progress, now))
    cause = f"{because}, and no Job can run: {facts.no_job.cause}"
    # A Redis in a namespace that is being deleted has already lost its pods.
    is_at_home = claim.service and claim.service.namespace == claim.cluster.namespace
    is_doomed = is_at_home and facts.no_job.lacks_namespace
    may_recover = isinstance(facts.failure, Unreachable) and not is_doomed
    if claim.phase is Phase.OWED or (facts.no_job.is_final and not may_recover):
        return _fail(snapshot, claim, cause, now)
    return steps.Schedule(_postponed(snapshot, claim, cause, now))


def _wishes(claim: Claim) -> object:
    return claim.annotations, claim.owner, claim.owner_annotations


def _cancel_job(claim: Claim) -> Step | None:
    return steps.CancelJob(claim) if claim.job else None


def _postponed(snapshot: Snapshot, claim: Claim, cause: str, now: float) -> Claim:
    is_failed = claim.outcome is Outcome.FAILED
    most = _LONGEST_WAIT_WHILE_CLEANING if claim.phase is Phase.CLEANING and not is_failed else HOUR
    least = _SHORTEST_WAIT_AFTER_FAILURE if is_failed else 1
    interval = growing_interval(claim.time_in_phase(now), least=least, most=most)
    ttl_error = snapshot.facts(claim).ttl_error
    noted = replace(claim, key_ttl_failed=bool(ttl_error)).with_error(ttl_error or cause)
    return noted.due_at(now + interval)


def _fail(snapshot: Snapshot, claim: Claim, cause: str, now: float) -> steps.Fail:
    """For what waiting cannot mend. A cluster that is still held gets its Warning from `GiveUp`."""
    failed = _postponed(snapshot, claim.with_outcome(Outcome.FAILED), cause, now)
    is_news = claim.outcome is not Outcome.FAILED and not snapshot.holds(claim)
    return steps.Fail(
        failed, (messages.gave_up(snapshot, failed, Reason.FAILED),) if is_news else ()
    )


def _succeed(claim: Claim, message: str, wake: tuple[Claim, ...] = ()) -> steps.Finish:
    return _settle(steps.Succeed, claim, Reason.SUCCEEDED, message, wake)


def _settle(
    kind: type[steps.Finish],
    claim: Claim,
    reason: Reason,
    message: str,
    wake: tuple[Claim, ...] = (),
) -> steps.Finish:
    settled = replace(claim.with_outcome(Outcome.SETTLED), last_error="", job=None, next_attempt="")
    return kind(
        settled, (steps.Report(reason, message + messages.deleted_by(claim), "settled"),), wake
    )
