"""One attempt on the keys of a claim whose cluster and heads have gone. No I/O.

`Purge`, `StartJob`, `GoAhead` and `LetKubeRayPurge` lead to deleted keys. They come from `_purge`,
which is reached only when every check says no, or is one that Redis is yet to answer.
"""

from msgspec.structs import replace

from raywarden.cleanup import (
    checks,
    evidence_messages,
    kuberay_hold,
    messages,
    preflight,
    steps,
    tenant_messages,
)
from raywarden.cleanup.checks import Objection
from raywarden.cleanup.claim import Claim
from raywarden.cleanup.claim_parts import JobStage, Obstacle, Outcome, Phase, Sharing
from raywarden.cleanup.fresh_start import with_hold
from raywarden.cleanup.outcomes import (
    cancel_job,
    fail,
    postponed,
    settle,
    stand_down,
    stay_owed,
    write_off,
)
from raywarden.cleanup.results import relocate
from raywarden.cleanup.sharing import Need, Server, Sharer, is_recent, recent_since, strongest
from raywarden.cleanup.snapshot import RedisService, Snapshot
from raywarden.cleanup.steps import Step, Wait
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.redis.addresses import is_listed
from raywarden.platform.redis.errors import Busy, Refused, Unreachable
from raywarden.platform.settings import Mode, RouteChoice
from raywarden.platform.times import parse_time

# For a sharer's preflight, which may be a Job, and between looks at its result.
_PREFLIGHT_TAKES, _LOOK_FOR_IT = 120, 15
_OBSTACLES: dict[checks.Check, Obstacle] = {
    checks.unswitched: Obstacle.UNSWITCHED,
    checks.possible_restore: Obstacle.RESTORE,
    checks.stranger: Obstacle.TAKEN_OVER,
    checks.writer: Obstacle.WRITER,
}


def attempt(snapshot: Snapshot, claim: Claim, objection: Objection | None, now: float) -> Step:
    facts = snapshot.facts(claim)
    has_begun = facts.is_confirmed or facts.is_watched
    is_due = has_begun or claim.is_due(now) or bool(facts.job and facts.job.awaits_go_ahead(now))
    if not (is_due or claim.job):
        return Wait(messages.next_attempt(claim, now))
    if is_due and (step := write_off(snapshot, claim, now)):
        return step
    if objection is None or objection.is_for_redis:
        return _purge(snapshot, claim, objection, now)
    if objection.check is not checks.sharer:
        return _keep(snapshot, claim, objection, now)
    if objection.is_known:
        return stand_down(snapshot, claim) or _yield(snapshot, claim, now)
    return _ask(snapshot, claim, now, is_due=is_due)


def _ask(snapshot: Snapshot, claim: Claim, now: float, *, is_due: bool) -> Step:
    """Clusters first, and then claims that are no older. A sharer that is no longer among the
    clusters was claimed before it left, so it is among the claims."""
    facts = snapshot.facts(claim)
    if facts.users is None:
        return steps.NeedUsers(claim)
    if is_due and not facts.is_confirmed:
        # Of two claims that end at once, one must see that of the other. And of two replicas that
        # have watched the keys, one goes on. A timely first attempt is known by its cluster.
        if claim.is_unsaved and (claim.attempts or checks.is_late(snapshot, claim, now)):
            return steps.Store(claim)
        counted = replace(claim, attempts=claim.attempts + (not facts.is_watched))
        return steps.NeedSharers(counted, may_dial=True, confirms=True)
    if facts.sharers is None:
        return steps.NeedSharers(claim, may_dial=is_due)
    # Between attempts, all of that was only to see whether the Job may go on.
    return _lacks_service(snapshot, claim, now) or Wait(messages.job_outcome(claim))


def _keep(snapshot: Snapshot, claim: Claim, objection: Objection, now: float) -> Step:
    """For any check that says yes or does not know, whether or not it is named here."""
    facts, obstacle = snapshot.facts(claim), _OBSTACLES.get(objection.check, Obstacle.UNKNOWN)
    is_direct = claim.policy(snapshot.settings).route is RouteChoice.AUTO and not facts.failure
    if not objection.is_known and is_direct and facts.keys is None:
        # There may be nothing to keep.
        return steps.NeedKeys(claim)
    if objection == (checks.stranger, False):
        obstacle = Obstacle.UNKNOWN
    cause = evidence_messages.obstacle(snapshot, claim, obstacle)
    return stand_down(snapshot, claim) or stay_owed(snapshot, claim, obstacle, cause, now)


def _purge(snapshot: Snapshot, claim: Claim, objection: Objection | None, now: float) -> Step:
    facts, is_late = snapshot.facts(claim), checks.is_late(snapshot, claim, now)
    if objection and objection.check is checks.stranger and facts.keys:
        return _keep(snapshot, claim, objection, now)
    if step := kuberay_hold.lift_if_beyond_us(snapshot, claim, now):
        return step
    is_ready = claim.job and facts.job and facts.job.awaits_go_ahead(now)
    if is_ready and (step := snapshot.once(steps.GoAhead(claim))):
        return step

    if claim.policy(snapshot.settings).route is RouteChoice.JOB:
        because = f"{Annotation.ROUTE} is job"
    elif facts.failure is None:
        if facts.keys is None:
            return steps.NeedKeys(claim)
        if objection and facts.is_watched:
            return relocate(snapshot, claim) or steps.EndWatch(claim)
        if objection:
            is_idle = checks.may_have_idle_head(snapshot, claim, now)
            return steps.WatchForWriters(claim, snapshot.settings.writer_watch if is_idle else 0)
        if facts.keys or not (claim.job and facts.job and facts.job.pod):
            return relocate(snapshot, claim) or steps.Purge(claim)
        # The Job may just have removed them, and only its result tells that from another server.
        because = claim.job.because
    elif isinstance(facts.failure, Busy):
        cause = claim.last_error or str(facts.failure)
        return steps.Schedule(postponed(snapshot, claim, cause, now))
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


def _yield(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    sharers = snapshot.facts(claim).sharers or ()
    certain = [each for each in sharers if each.server is not Server.UNCONFIRMED]
    if not certain:
        return _confirm_servers(snapshot, claim, sharers, now)
    sharer = strongest(certain)
    kept = messages.kept_for(snapshot, claim, sharer)
    told = (
        [tenant_messages.shared(snapshot, sharer.cluster, sharer.claim, claim)]
        if sharer.need is Need.LIVE
        else []
    )
    if sharer.can_inherit:
        # The heir sets its own TTL again if it wants one, and clears ours if we could not.
        heir = claim.bequest(sharer.claim, now)
        step = settle(steps.HandOver, claim, Reason.SKIPPED, kept, (heir,))
        return replace(step, reports=(*told, *step.reports))
    if claim.phase is not Phase.OWED:
        told.append(steps.Report(Reason.SKIPPED, kept, "shared"))
    owed = claim.entering(Phase.OWED, now).with_outcome(Outcome.OPEN)
    if sharer.claim.name == claim.name:
        return _keep_for_owner(snapshot, owed, sharer, tuple(told), now)
    if sharer.need is not Need.HEAD:
        # No purge is to come, so no head need wait for one.
        owed = with_hold(replace(owed, shared_with=Sharing.OTHER), snapshot.settings, now)
    owed = postponed(snapshot, owed, f"the state {sharer}", now)
    public = f"the state {messages.need(claim, sharer)}"
    return steps.Schedule(replace(owed, public_error=public), tuple(told))


def _keep_for_owner(
    snapshot: Snapshot, claim: Claim, owner: Sharer, told: tuple[steps.Report, ...], now: float
) -> Step:
    if not claim.kept_for_owner:
        claim = replace(claim.to_be_looked_at(now), kept_for_owner=True)
    elif step := preflight.next_step(snapshot, claim, now):
        return step
    kept = with_hold(claim, snapshot.settings, now)
    kept = kept.with_error(claim.lost or f"the state {messages.need(claim, owner)}")
    due = now + preflight.interval_while_kept(snapshot, claim, now)
    return steps.Schedule(kept.due_at(due), told)


def _confirm_servers(
    snapshot: Snapshot, claim: Claim, sharers: tuple[Sharer, ...], now: float
) -> Step:
    """Each side has its preflight again. The keys stay until both have been seen just now."""
    since = recent_since(claim, now)
    if not is_recent(claim.server, claim, now):
        if claim.kept_at < since:
            return steps.Update(claim.to_be_looked_at(now))
        if step := preflight.next_step(snapshot, claim, now):
            return step
    others = [each.claim for each in sharers]
    asked = tuple(each.to_be_looked_at(now) for each in others if each.kept_at < since)
    latest = max(parse_time(each.kept_at) or 0 for each in (*others, *asked))
    cause = "another cluster names the same storage namespace, perhaps on the same server"
    later = postponed(snapshot, claim, cause, now)
    if now - latest < _PREFLIGHT_TAKES and not later.is_due(now + _LOOK_FOR_IT):
        later = later.due_at(now + _LOOK_FOR_IT)
    return steps.Schedule(later, wake=asked)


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
