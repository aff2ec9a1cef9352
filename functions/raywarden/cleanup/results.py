"""What a purge that has ended means. Success is only what was seen. No I/O."""

from msgspec.structs import replace

from raywarden.cleanup import evidence_messages, messages, steps
from raywarden.cleanup.claim import Claim
from raywarden.cleanup.claim_parts import JobStage, Obstacle, Outcome, Phase
from raywarden.cleanup.evidence import Exit, Finding, Result
from raywarden.cleanup.outcomes import cancel_job, fail, settle, stay_owed, succeed
from raywarden.cleanup.routes.job_status import Progress
from raywarden.cleanup.sharing import Server, compare_servers
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.steps import Step
from raywarden.platform.names import Reason
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.times import parse_time

_OBSTACLES: dict[int | None, Obstacle] = {
    Exit.IN_USE: Obstacle.WRITER,
    Exit.TAKEN_OVER: Obstacle.TAKEN_OVER,
}
# From its container's start until Redis answers, and the two clocks' difference.
_START_UP = 60


def take_results(snapshot: Snapshot, now: float) -> Step | None:
    for claim in snapshot.claims:
        is_over = claim.outcome is Outcome.SETTLED or snapshot.facts(claim).is_finished
        if step := None if is_over else _take_result(snapshot, claim, now):
            return step
    return None


def _take_result(snapshot: Snapshot, claim: Claim, now: float) -> Step | None:
    facts, job = snapshot.facts(claim), claim.job
    if facts.purged:
        result = Result(f"{facts.purged}.", facts.keys, facts.server)
        return cancel_job(claim) or _conclude(snapshot, replace(claim, route="direct"), result, now)
    report = facts.job
    if report is None:
        return steps.NeedJob(claim) if claim.job_stage is JobStage.STARTED else None
    is_success = report.progress is Progress.SUCCEEDED
    is_overdue = snapshot.holds(claim) and now >= snapshot.deadline
    if job and report.lingers and not (is_success and is_overdue):
        # Deleting it comes first, which is not for cleanup_deadline to do.
        return None
    if is_success:
        return _conclude(snapshot, claim, replace(report.result, message=report.message), now)
    if report.progress is Progress.FAILED:
        if obstacle := _OBSTACLES.get(report.exit_code):
            obstacle = Obstacle.UNKNOWN if report.result.is_unknown else obstacle
            return stay_owed(snapshot, claim, obstacle, report.result.message[:400], now)
        because = f" (a Job was used because {job.because})" if job else ""
        return fail(snapshot, replace(claim, job=None), report.message.rstrip(".") + because, now)
    if job and (seen := replace(job, last_seen=report.message)) != job:
        return steps.Update(replace(claim, job=seen).with_error(messages.job_progress(seen)))
    return None


def _conclude(snapshot: Snapshot, claim: Claim, result: Result, now: float) -> Step:
    if result.keys == 0 and (doubt := _doubt(claim, result.server)):
        has_restarted = _has_restarted(snapshot, claim, result.server)
        if has_restarted is None:
            return steps.NeedRedisPod(claim)
        if has_restarted:
            return settle(steps.WriteOff, claim, Reason.SKIPPED, evidence_messages.restarted(claim))
        return stay_owed(snapshot, claim, Obstacle.NOT_FOUND, doubt, now)
    peers, server = snapshot.facts(claim).peers, result.server if result.keys else None
    if peers is None:
        return steps.NeedPeers(claim)
    woken = {peer.name: peer for peer in peers if peer.phase is Phase.OWED}
    woken |= {peer.name: peer for peer in _moved_along(claim, peers, server)}
    told = evidence_messages.left_behind(claim, server) if server else ()
    step = succeed(claim, f"Purged {claim.describe_state()}. {result.message}", (*woken.values(),))
    if copies := (claim.seen_on(result.server) if result.server else claim).left_on:
        rest = replace(claim, left_on=copies, server=None, conditions=())
        owed = stay_owed(snapshot, rest, Obstacle.COPY_LEFT, evidence_messages.copies(rest), now)
        if claim.obstacle == Obstacle.COPY_LEFT and not result.keys:
            return owed
        step = replace(owed, reports=(*step.reports, *owed.reports), wake=step.wake)
    return replace(step, reports=(*told, *step.reports))


def _has_restarted(snapshot: Snapshot, claim: Claim, server: ServerIdentity | None) -> bool | None:
    """Whether the Service's only pod has started since the keys were seen, and is what answers."""
    if not (claim.seen_behind and claim.server and server) or claim.left_on:
        return False
    if (starts := snapshot.facts(claim).redis_starts) is None:
        return None
    # Kubernetes gives whole seconds.
    seen_at, up_since = int(parse_time(claim.server.seen_at) or 0), parse_time(server.up_since) or 0
    is_new = any(seen_at <= each and abs(up_since - each) < _START_UP for each in starts)
    return is_new and not claim.server.is_another(server)


def _doubt(claim: Claim, server: ServerIdentity | None) -> str:
    """Why finding no keys here does not show that there are none."""
    if claim.server and server and claim.server.has_changed_to(server):
        return evidence_messages.not_where_seen(claim, server)
    was_missed = claim.is_failing(Finding.NO_KEYS) and not claim.server
    return "its head was Ready, but no keys were ever found there" if was_missed else ""


def relocate(snapshot: Snapshot, claim: Claim) -> Step | None:
    """Before keys go from a restarted server, or a second attempt would miss them on the first."""
    facts = snapshot.facts(claim)
    if not (facts.keys and facts.server):
        return None
    peers = _moved_along(claim, facts.peers or (), facts.server)
    if not (peers or (claim.server and claim.server.has_changed_to(facts.server))):
        return None
    told = evidence_messages.left_behind(claim, facts.server)
    return snapshot.once(steps.Relocate(claim.seen_on(facts.server), told, peers))


def _moved_along(
    claim: Claim, peers: tuple[Claim, ...], server: ServerIdentity | None
) -> tuple[Claim, ...]:
    """The other claims on these very keys that last saw them under another identity."""
    return tuple(
        replace(peer, server=server)
        for peer in peers
        if server
        and peer.server
        and peer.server.has_changed_to(server)
        and compare_servers(claim, peer) is Server.SAME
        and not peer.server.is_another(server)
    )
