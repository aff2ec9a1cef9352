"""The steps in which an attempt ends: put off, failed, owed or settled."""

from raywarden.cleanup.decide import expiry
from raywarden.cleanup.decide.fresh_start import with_hold
from raywarden.cleanup.decide.restores import restore_ends
from raywarden.cleanup.messages import causes, endings, findings
from raywarden.cleanup.model import Claim, Obstacle, Phase, Snapshot, Step, steps
from raywarden.cleanup.model.jobs import Progress
from raywarden.cleanup.model.snapshot import Facts, RedisService
from raywarden.platform.kube.objects import is_deleting
from raywarden.platform.names import Reason
from raywarden.platform.redis.errors import Busy, Unreachable
from raywarden.platform.times import HOUR, WEEK, format_time, growing_interval, parse_time

# While a cluster waits for its deadline, every sweep is worth another attempt.
_LONGEST_WAIT_WHILE_CLEANING = 15
_SHORTEST_WAIT_AFTER_FAILURE = 5


def cancel_job(claim: Claim) -> Step | None:
    return steps.CancelJob(claim) if claim.status.job else None


def stand_down(snapshot: Snapshot, claim: Claim) -> Step | None:
    """Somebody needs the keys, so nothing of ours may remove them."""
    return cancel_job(claim) or expiry.clear(snapshot, claim)


def postponed(snapshot: Snapshot, claim: Claim, cause: str, now: float) -> Claim:
    status = claim.status
    is_urgent = status.phase is Phase.CLEANING and not status.failed
    most = _LONGEST_WAIT_WHILE_CLEANING if is_urgent else HOUR
    least = _SHORTEST_WAIT_AFTER_FAILURE if status.failed else 1
    interval = growing_interval(claim.time_in_phase(now), least=least, most=most)
    # The clock's fraction of a second keeps claims that failed together from returning together.
    interval *= 1 - 0.2 * (now % 1)
    if status.holds_heads_until:
        interval = min(interval, _LONGEST_WAIT_WHILE_CLEANING)
    left = restore_ends(claim, snapshot.settings) - now
    if status.obstacle == Obstacle.RESTORE and left > 0:
        interval = min(interval, left)
    ttl_error = snapshot.facts(claim).ttl_error
    noted = claim.having(key_ttl_failed=bool(ttl_error)).with_error(ttl_error or cause)
    return noted.due_at(now + interval).having(queued=_must_queue(snapshot.facts(claim)))


def _must_queue(facts: Facts) -> bool:
    """Other claims on the server would fare no better."""
    has_job_failed = facts.job and facts.job.progress is Progress.FAILED
    is_out_of_reach = isinstance(facts.failure, Unreachable | Busy)
    return bool(is_out_of_reach or has_job_failed or (facts.no_job and facts.no_job.is_queued))


def fail(snapshot: Snapshot, claim: Claim, cause: str, now: float) -> steps.Fail:
    """For what waiting cannot mend. A cluster that is still held gets its Warning from `GiveUp`."""
    failed = postponed(snapshot, claim.having(failed=True), cause, now)
    is_news = not claim.status.failed and not snapshot.holds(claim)
    return steps.Fail(
        failed, (endings.gave_up(snapshot, failed, Reason.FAILED),) if is_news else ()
    )


def refused(snapshot: Snapshot, claim: Claim, cause: str, now: float) -> steps.Fail:
    """Where the cluster names that Secret, its user is about to correct it for this Redis."""
    if snapshot.manifest and snapshot.manifest.claim == claim.name:
        claim = claim.having(secrets_trusted_until=format_time(now + WEEK))
    is_trusted = (parse_time(claim.status.secrets_trusted_until) or 0) > now
    return fail(snapshot, claim, causes.refusal(claim, cause, is_trusted=is_trusted), now)


def write_off(snapshot: Snapshot, claim: Claim, now: float) -> Step | None:
    """Ends a claim whose Redis went with its namespace. A mere Service may come back."""
    found = snapshot.facts(claim).service
    is_restoring = claim.is_restored and now < restore_ends(claim, snapshot.settings)
    if not claim.spec.service or claim.status.phase is Phase.CLEANING or is_restoring:
        return None
    if found is None:
        return steps.NeedService(claim)
    if found is not RedisService.GONE_WITH_NAMESPACE:
        is_back = found is RedisService.PRESENT and claim.status.obstacle == Obstacle.SERVICE_GONE
        return steps.Update(claim.having(obstacle="")) if is_back else None
    said = endings.redis_gone(claim, claim.spec.service)
    return cancel_job(claim) or settle(steps.WriteOff, claim, said)


def settle(
    kind: type[steps.Finish],
    claim: Claim,
    message: str,
    wake: tuple[Claim, ...] = (),
    **details: object,
) -> steps.Finish:
    reason = Reason.SUCCEEDED if kind is steps.Succeed else Reason.SKIPPED
    settled = claim.having(settled=True, failed=False, last_error="", job=None, next_attempt="")
    deleter = "" if is_deleting(claim.stored) else causes.deleted_by(claim)
    return kind(
        settled, (steps.Report(reason, message + deleter, "settled", details=details),), wake
    )


def stay_owed(
    snapshot: Snapshot, claim: Claim, obstacle: Obstacle, cause: str, now: float
) -> steps.StayOwed:
    """The cluster need not wait for this, and KubeRay's Job is not to purge in our place."""
    owed = claim.entering(Phase.OWED, now).having(obstacle=obstacle, job=None, failed=False)
    owed = owed.having(contested=claim.spec.contested or obstacle is Obstacle.WRITER)
    told = (
        () if claim.status.obstacle == obstacle else (findings.still_owed(owed, obstacle, cause),)
    )
    owed = with_hold(owed, snapshot.settings, now)
    return steps.StayOwed(postponed(snapshot, owed, cause, now), told)
