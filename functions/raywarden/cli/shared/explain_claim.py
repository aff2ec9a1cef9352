"""What `explain` says of one claim."""

import time

from raywarden.cleanup.decide.checks import first_objection, live_cluster, own_head
from raywarden.cleanup.decide.retention import expires_at
from raywarden.cleanup.decide.sharing import strongest
from raywarden.cleanup.decide.step import claim_step
from raywarden.cleanup.messages.causes import (
    AFTER_THE_HEAD,
    ROUTE_IS_JOB,
    describe_head,
    head_hold,
    next_attempt,
    on_deletion,
    purge_command,
    shown_phase,
    size,
    until_purged,
)
from raywarden.cleanup.model import Claim, Phase, Snapshot, Step, Wait, steps
from raywarden.cleanup.model.claim_body import body_of
from raywarden.cleanup.model.snapshot import RedisService
from raywarden.cleanup.observe.credentials import open_session, read_namespace
from raywarden.cleanup.observe.step import read
from raywarden.cleanup.routes.direct import direct_entry
from raywarden.platform.context import Context
from raywarden.platform.kube.objects import Obj
from raywarden.platform.redis.errors import NotAllowed, Unreachable
from raywarden.platform.settings import RouteChoice

_NEXT: dict[type[Step], str] = {
    steps.NeedSharers: "an attempt to purge, at the next sweep",
    steps.Retain: "the keys are kept, and the claim becomes Retained",
    steps.HandOver: "the keys are kept, and the other claim accounts for them",
    steps.CancelJob: "its Job is deleted, since the keys are to stay for now",
    steps.NeedProbe: "a preflight, at the next sweep",
    steps.NeedProbeJob: "the result of a preflight Job",
    steps.Expire: "the retained keys are purged, at the next sweep",
    steps.Forget: "the claim ends, since somebody has deleted it",
    steps.ClearTTL: "the keys' TTL is cleared",
    steps.WriteOff: "the claim ends, since its Redis Service is gone",
}
_NO_SERVICE = "none, because its Service does not exist"
_LOOK = "the claim is brought up to date, at the next sweep"


def explain_claim(context: Context, snapshot: Snapshot, claim: Claim) -> Obj:
    """Reads what the decision asks for, short of Redis, and skips its bookkeeping."""
    session, now, current = open_session(context), time.time(), claim
    step: Step = steps.NeedUsers(claim)
    asked = [steps.NeedSharers(claim)]
    while True:
        if isinstance(step, steps.Update) and type(step) in (
            steps.Update,
            steps.Wake,
            steps.Announce,
        ):
            snapshot = snapshot.with_claim(current := step.claim)
        elif isinstance(step, steps.Store) and step.claim.stored:
            snapshot = snapshot.with_claim(current := Claim.read(body_of(step.claim, "")))
        elif isinstance(step, steps.NeedSharers) and step.confirms:
            break
        elif isinstance(
            step, steps.NeedUsers | steps.NeedSharers | steps.NeedPeers | steps.NeedService
        ):
            safe = steps.NeedSharers(current) if isinstance(step, steps.NeedSharers) else step
            snapshot = read(context, session, snapshot, safe) or snapshot
        elif not (isinstance(step, steps.Report) and snapshot.once(step)):
            break
        snapshot = snapshot.after(step)
        step = asked.pop() if asked else claim_step(snapshot, current, now)

    sharers, heads = snapshot.facts(claim).sharers, snapshot.heads_of(claim)
    why = f"{strongest(sharers)}." if sharers else ""
    if first_objection(snapshot, current, now) == (own_head, True):
        why = f"{describe_head(heads[0])}."
    following = step.until if isinstance(step, Wait) else _NEXT.get(type(step), _LOOK)
    return _facts(claim, _route(context, snapshot, claim), why, following) | {
        "step": type(step).__name__,
        "wayOut": _way_out(claim) if not sharers and not heads else "",
    }


def explain_view(snapshot: Snapshot, view: Claim) -> Obj:
    """For a tenant, who cannot ask who else needs the state."""
    now, heads = time.time(), snapshot.heads_of(view)
    why, following = "", next_attempt(view, now)
    if live_cluster(snapshot, view, now):
        following = on_deletion(view, view.policy(snapshot.settings))
    elif view.status.phase is Phase.RETAINED:
        following = until_purged(view, expires_at(view, snapshot.settings), now)
    elif heads:
        why, following = f"{describe_head(heads[0])}.", AFTER_THE_HEAD
    route = {"direct": "direct", "job": "a Job"}.get(view.status.route, _NO_SERVICE)
    return _facts(view, route, why, following) | {"step": ""}


def _facts(claim: Claim, route: str, why: str, following: str) -> Obj:
    if held := head_hold(claim):
        home = claim.spec.cluster.namespace
        why = f"{held}. See: raywarden explain -n {home} {claim.status.waits_for}"
        following = "its head starts, on an empty state if the purge has succeeded"
    return {
        "claim": claim.name,
        "phase": shown_phase(claim) if claim.stored else "not written yet",
        "state": str(claim.state),
        "purgeable": _purgeable(claim),
        "route": route,
        "why": why,
        "size": size(claim),
        "bytes": claim.status.size.bytes,
        "wayOut": "",
        "lastError": claim.status.last_error,
        "next": f"{following}.",
        "nextAttempt": claim.status.next_attempt or None,
    }


def _way_out(claim: Claim) -> str:
    is_stuck = claim.status.phase is Phase.OWED or claim.status.failed
    if not is_stuck or claim.is_kept or claim.status.settled:
        return ""
    return (
        f"mend the cause and run `raywarden retry {claim.name}`. To leave the keys: `raywarden "
        f"forget {claim.name}`. To purge them by hand: `{purge_command(claim)}`"
    )


def _purgeable(claim: Claim) -> str:
    found = claim.purgeable
    when = f" at {found.last_probe_time}" if found.last_probe_time else ""
    said = f"{found.status} ({found.reason}{when}): {found.message}"
    return said if found.status and claim.status.phase is Phase.ACTIVE else ""


def _route(context: Context, snapshot: Snapshot, claim: Claim) -> str:
    looked = claim.spec.service and read(
        context, open_session(context), snapshot, steps.NeedService(claim)
    )
    if looked and looked.facts(claim).service is not RedisService.PRESENT:
        return _NO_SERVICE
    if claim.policy(context.settings).route is RouteChoice.JOB:
        return f"a Job, because {ROUTE_IS_JOB}"
    try:
        direct_entry(context, snapshot, claim)
    except (NotAllowed, Unreachable) as error:
        return f"{'a Job' if read_namespace(context, claim) else 'none'}, because {error}"
    return "direct"
