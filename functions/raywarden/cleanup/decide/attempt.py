"""One attempt on the keys of a claim whose cluster and heads have gone.

`Purge`, `StartJob`, `GoAhead` and `LetKubeRayPurge` lead to deleted keys. They come from `_purge`,
which is reached only when every check says no, or is one that Redis is yet to answer.
"""

from msgspec.structs import replace

from raywarden.cleanup.decide import checks, kuberay_hold, preflight
from raywarden.cleanup.decide.checks import Objection
from raywarden.cleanup.decide.fresh_start import sharing_notice, with_hold
from raywarden.cleanup.decide.outcomes import (
    cancel_job,
    fail,
    postponed,
    refused,
    settle,
    stand_down,
    stay_owed,
    write_off,
)
from raywarden.cleanup.decide.restores import restore_ends
from raywarden.cleanup.decide.results import relocate
from raywarden.cleanup.decide.sharing import is_recent, recent_since, strongest
from raywarden.cleanup.messages import causes, endings, findings
from raywarden.cleanup.model import (
    Claim,
    Need,
    Obstacle,
    Phase,
    Server,
    Sharer,
    Sharing,
    Snapshot,
    Step,
    Wait,
    steps,
)
from raywarden.cleanup.model.history import bequest, to_be_looked_at
from raywarden.cleanup.model.snapshot import RedisService
from raywarden.platform.names import Reason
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
    if not (is_due or claim.status.job):
        return Wait(causes.next_attempt(claim, now))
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
        if claim.is_unsaved and (claim.status.attempts or checks.is_late(snapshot, claim, now)):
            return steps.Store(claim)
        counted = claim.having(attempts=claim.status.attempts + (not facts.is_watched))
        return steps.NeedSharers(counted, may_dial=True, confirms=True)
    if facts.sharers is None:
        return steps.NeedSharers(claim, may_dial=is_due)
    # Between attempts, all of that was only to see whether the Job may go on.
    return _lacks_service(snapshot, claim, now) or Wait(causes.job_outcome(claim))


def _keep(snapshot: Snapshot, claim: Claim, objection: Objection, now: float) -> Step:
    """For any check that says yes or does not know, whether or not it is named here."""
    facts, obstacle = snapshot.facts(claim), _OBSTACLES.get(objection.check, Obstacle.UNKNOWN)
    is_direct = claim.policy(snapshot.settings).route is RouteChoice.AUTO and not facts.failure
    if not objection.is_known and is_direct and facts.keys is None:
        # There may be nothing to keep.
        return steps.NeedKeys(claim)
    if objection == (checks.stranger, False):
        obstacle = Obstacle.UNKNOWN
    cause = findings.obstacle(snapshot, claim, obstacle, restore_ends(claim, snapshot.settings))
    return stand_down(snapshot, claim) or stay_owed(snapshot, claim, obstacle, cause, now)


def _purge(snapshot: Snapshot, claim: Claim, objection: Objection | None, now: float) -> Step:
    facts, is_late = snapshot.facts(claim), checks.is_late(snapshot, claim, now)
    if objection and objection.check is checks.stranger and facts.keys:
        return _keep(snapshot, claim, objection, now)
    if step := kuberay_hold.lift_if_beyond_us(snapshot, claim, now):
        return step
    is_ready = claim.status.job and facts.job and facts.job.awaits_go_ahead(now)
    if is_ready and (step := snapshot.once(steps.GoAhead(claim))):
        return step

    if claim.policy(snapshot.settings).route is RouteChoice.JOB:
        because = causes.ROUTE_IS_JOB
    elif facts.failure is None:
        if facts.keys is None:
            return steps.NeedKeys(claim)
        if objection and facts.is_watched:
            return relocate(snapshot, claim) or steps.EndWatch(claim)
        if objection:
            is_idle = checks.may_have_idle_head(snapshot, claim, now)
            return steps.WatchForWriters(claim, snapshot.settings.writer_watch if is_idle else 0)
        if facts.keys or not (claim.status.job and facts.job and facts.job.pod):
            return relocate(snapshot, claim) or steps.Purge(claim)
        # The Job may just have removed them, and only its result tells that from another server.
        because = claim.status.job.because
    elif isinstance(facts.failure, Busy):
        cause = claim.status.last_error or str(facts.failure)
        return steps.Schedule(postponed(snapshot, claim, cause, now))
    elif isinstance(facts.failure, Refused):
        return cancel_job(claim) or refused(snapshot, claim, str(facts.failure), now)
    else:
        because = str(facts.failure)
    start = snapshot.once(steps.StartJob(claim, because, is_late))
    return (
        _lacks_service(snapshot, claim, now)
        or (None if facts.no_job or claim.has_job else start)
        or _await_job(snapshot, claim, because, now)
    )


def _yield(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    sharers = snapshot.facts(claim).sharers or ()
    certain = [each for each in sharers if each.server is not Server.UNCONFIRMED]
    if not certain:
        return _confirm_servers(snapshot, claim, sharers, now)
    sharer = strongest(certain)
    kept = endings.kept_for(snapshot, claim, sharer)
    told = []
    if sharer.need is Need.LIVE:
        told.append(sharing_notice(snapshot.settings, sharer.cluster, sharer.claim, claim))
    if sharer.can_inherit:
        # The heir sets its own TTL again if it wants one, and clears ours if we could not.
        heir = bequest(claim, sharer.claim, now)
        step = settle(steps.HandOver, claim, kept, (heir,))
        return replace(step, reports=(*told, *step.reports))
    if claim.status.phase is not Phase.OWED:
        told.append(steps.Report(Reason.SKIPPED, kept, "shared"))
    owed = claim.entering(Phase.OWED, now).having(failed=False)
    if sharer.claim.name == claim.name:
        return _keep_for_owner(snapshot, owed, sharer, tuple(told), now)
    if sharer.need is not Need.HEAD:
        # No purge is to come, so no head need wait for one.
        owed = with_hold(owed.having(shared_with=Sharing.OTHER), snapshot.settings, now)
    owed = postponed(snapshot, owed, str(sharer), now)
    return steps.Schedule(owed.having(public_error=causes.need(claim, sharer)), tuple(told))


def _keep_for_owner(
    snapshot: Snapshot, claim: Claim, owner: Sharer, told: tuple[steps.Report, ...], now: float
) -> Step:
    if not claim.spec.kept_for_owner:
        claim = to_be_looked_at(claim, now).having(kept_for_owner=True)
    elif step := preflight.next_step(snapshot, claim, now):
        return step
    kept = with_hold(claim, snapshot.settings, now)
    kept = kept.with_error(claim.status.lost or causes.need(claim, owner))
    due = now + preflight.interval_while_kept(snapshot, claim, now)
    return steps.Schedule(kept.due_at(due), told)


def _confirm_servers(
    snapshot: Snapshot, claim: Claim, sharers: tuple[Sharer, ...], now: float
) -> Step:
    """Each side has its preflight again. The keys stay until both have been seen just now."""
    since = recent_since(claim, now)
    if not is_recent(claim.spec.server, claim, now):
        if claim.status.kept_at < since:
            return steps.Update(to_be_looked_at(claim, now))
        if step := preflight.next_step(snapshot, claim, now):
            return step
    others = [each.claim for each in sharers]
    asked = tuple(to_be_looked_at(each, now) for each in others if each.status.kept_at < since)
    latest = max(parse_time(each.status.kept_at) or 0 for each in (*others, *asked))
    later = postponed(snapshot, claim, causes.NAMESAKE, now)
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
        (claim.status.phase is Phase.CLEANING and not claim.status.failed)
        and name.namespace == claim.spec.cluster.namespace
        and not is_listed(claim.state.address, settings.direct_hosts, settings.cluster_domain)
    )
    if not (claim.spec.service or is_presumed):
        return None
    if found is None:
        return steps.NeedService(claim)
    cause = causes.no_service(name)
    # Uninstalling a release that holds both the cluster and its Redis ends here.
    is_at_home = claim.spec.service and name.namespace == claim.spec.cluster.namespace
    is_strict = claim.is_awaited and claim.policy(settings).mode is Mode.STRICT
    if is_at_home and not is_strict:
        return cancel_job(claim) or stay_owed(snapshot, claim, Obstacle.SERVICE_GONE, cause, now)
    return cancel_job(claim) or fail(snapshot, claim, cause, now)


def _await_job(snapshot: Snapshot, claim: Claim, because: str, now: float) -> Step:
    facts = snapshot.facts(claim)
    if facts.no_job is None:
        job = claim.status.job and replace(claim.status.job, because=because)
        progress = causes.job_progress(job) if job else because
        return steps.AwaitJob(postponed(snapshot, claim.having(job=job), progress, now))
    cause = causes.no_job(because, facts.no_job)
    # A Redis in a namespace that is being deleted has already lost its pods.
    is_at_home = claim.spec.service and claim.spec.service.namespace == claim.spec.cluster.namespace
    is_doomed = is_at_home and facts.no_job.lacks_namespace
    may_recover = isinstance(facts.failure, Unreachable) and not is_doomed
    is_hopeless = claim.status.phase is Phase.OWED or (facts.no_job.is_final and not may_recover)
    if is_hopeless and not facts.no_job.is_queued:
        return fail(snapshot, claim, cause, now)
    return steps.Schedule(postponed(snapshot, claim, cause, now))
