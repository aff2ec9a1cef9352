"""What a purge that has ended means. Success is only what was seen."""

from msgspec.structs import replace

from raywarden.cleanup.decide.outcomes import cancel_job, fail, refused, settle, stay_owed
from raywarden.cleanup.decide.sharing import compare_servers
from raywarden.cleanup.messages import causes, endings, findings
from raywarden.cleanup.model import Claim, Finding, Obstacle, Phase, Server, Snapshot, Step, steps
from raywarden.cleanup.model.evidence import Exit, Result
from raywarden.cleanup.model.history import seen_on
from raywarden.cleanup.model.jobs import Progress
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
        is_over = claim.status.settled or snapshot.facts(claim).is_finished
        if step := None if is_over else _take_result(snapshot, claim, now):
            return step
    return None


def _take_result(snapshot: Snapshot, claim: Claim, now: float) -> Step | None:
    facts, job = snapshot.facts(claim), claim.status.job
    if facts.purged:
        result = Result(f"{facts.purged}.", facts.keys, facts.server, size=claim.status.size.bytes)
        return cancel_job(claim) or _conclude(snapshot, claim.having(route="direct"), result, now)
    report = facts.job
    if report is None:
        return steps.NeedJob(claim) if claim.has_job else None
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
        end = refused if report.exit_code == Exit.REFUSED else fail
        return end(snapshot, claim.having(job=None), causes.job_failed(job, report.message), now)
    if job and (seen := replace(job, last_seen=report.message)) != job:
        return steps.Update(claim.having(job=seen).with_error(causes.job_progress(seen)))
    return None


def _conclude(snapshot: Snapshot, claim: Claim, result: Result, now: float) -> Step:
    if result.keys == 0 and (doubt := _doubt(claim, result.server)):
        has_restarted = _has_restarted(snapshot, claim, result.server)
        if has_restarted is None:
            return steps.NeedRedisPod(claim)
        if has_restarted:
            return settle(steps.WriteOff, claim, findings.restarted(claim))
        return stay_owed(snapshot, claim, Obstacle.NOT_FOUND, doubt, now)
    peers, server = snapshot.facts(claim).peers, result.server if result.keys else None
    if peers is None:
        return steps.NeedPeers(claim)
    woken = {peer.name: peer for peer in peers if peer.status.phase is Phase.OWED}
    woken |= {peer.name: peer for peer in _moved_along(claim, peers, server)}
    told = findings.left_behind(claim, server) if server else ()
    said, size = endings.purged(claim, result), 0 if result.keys == 0 else result.size
    step = settle(steps.Succeed, claim, said, (*woken.values(),), keys=result.keys, bytes=size)
    step = replace(step, reports=(*told, *step.reports))
    left_on = (seen_on(claim, result.server) if result.server else claim).spec.left_on
    is_repeat = claim.status.obstacle == Obstacle.COPY_LEFT and left_on and not result.keys
    done = steps.Finish(claim) if is_repeat else step
    return unless_copies_remain(snapshot, claim.having(left_on=left_on), done, now)


def unless_copies_remain(
    snapshot: Snapshot, claim: Claim, done: steps.Finish, now: float
) -> steps.Finish:
    if not claim.spec.left_on:
        return done
    rest = claim.having(server=None, conditions=())
    owed = stay_owed(snapshot, rest, Obstacle.COPY_LEFT, findings.copies(rest), now)
    return replace(owed, reports=(*done.reports, *owed.reports), wake=done.wake)


def _has_restarted(snapshot: Snapshot, claim: Claim, server: ServerIdentity | None) -> bool | None:
    """Whether the Service's only pod has started since the keys were seen, and is what answers."""
    if not (claim.spec.seen_behind and claim.spec.server and server) or claim.spec.left_on:
        return False
    if (starts := snapshot.facts(claim).redis_starts) is None:
        return None
    # Kubernetes gives whole seconds.
    seen_at, up_since = (
        int(parse_time(claim.spec.server.seen_at) or 0),
        parse_time(server.up_since) or 0,
    )
    is_new = any(seen_at <= each and abs(up_since - each) < _START_UP for each in starts)
    return is_new and not claim.spec.server.is_another(server)


def _doubt(claim: Claim, server: ServerIdentity | None) -> str:
    """Why finding no keys here does not show that there are none."""
    if claim.spec.server and server and claim.spec.server.has_changed_to(server):
        return findings.not_where_seen(claim, server)
    was_missed = claim.is_failing(Finding.NO_KEYS) and not claim.spec.server
    return causes.NEVER_FOUND if was_missed else ""


def relocate(snapshot: Snapshot, claim: Claim) -> Step | None:
    """Before keys go from a restarted server, or a second attempt would miss them on the first."""
    facts = snapshot.facts(claim)
    if not (facts.keys and facts.server):
        return None
    peers = _moved_along(claim, facts.peers or (), facts.server)
    if not (peers or (claim.spec.server and claim.spec.server.has_changed_to(facts.server))):
        return None
    told = findings.left_behind(claim, facts.server)
    return snapshot.once(steps.Relocate(seen_on(claim, facts.server), told, peers))


def _moved_along(
    claim: Claim, peers: tuple[Claim, ...], server: ServerIdentity | None
) -> tuple[Claim, ...]:
    """The other claims on these very keys that last saw them under another identity."""
    return tuple(
        peer.having(server=server)
        for peer in peers
        if server
        and peer.spec.server
        and peer.spec.server.has_changed_to(server)
        and compare_servers(claim, peer) is Server.SAME
        and not peer.spec.server.is_another(server)
    )
