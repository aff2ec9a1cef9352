"""The steps of a claim whose state is retained."""

from raywarden.cleanup.decide import expiry, preflight
from raywarden.cleanup.decide.outcomes import postponed, settle
from raywarden.cleanup.decide.restores import restore_ends
from raywarden.cleanup.messages import causes, endings, notices
from raywarden.cleanup.model import Claim, Need, Phase, Sharer, Snapshot, Step, Wait, steps
from raywarden.cleanup.model.claim_parts import Retention
from raywarden.cleanup.model.history import (
    bequest,
    noting_heads_ended,
    to_be_looked_at,
    with_earlier_owners,
    with_heads,
)
from raywarden.cleanup.model.views import Request
from raywarden.platform.kube.objects import created_at
from raywarden.platform.settings import Mode, Settings
from raywarden.platform.times import DAY, format_time, parse_time

_RETRY_TAKES = 600


def retain(snapshot: Snapshot, claim: Claim, now: float) -> steps.Retain:
    kept = to_be_looked_at(claim.entering(Phase.RETAINED, now), now).having(
        last_error="", deadline="", obstacle="", holds_heads_until="", failed=False
    )
    return steps.Retain(kept, (endings.retained(snapshot, claim),))


def keep(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    facts = snapshot.facts(claim)
    if claim.status.phase is not Phase.RETAINED:
        return retain(snapshot, claim, now)
    if step := _expire(snapshot, claim, now):
        return step
    if not claim.is_due(now):
        return Wait(causes.until_purged(claim, expires_at(claim, snapshot.settings), now))
    if claim.is_unsaved and snapshot.once(steps.Probed(claim)):
        return steps.Store(claim)
    if step := expiry.clear(snapshot, claim):
        return step
    if facts.ttl_error:
        return steps.Schedule(postponed(snapshot, claim, facts.ttl_error, now))
    if facts.sharers is None:
        return steps.NeedSharers(claim)
    for sharer in () if snapshot.heads_of(claim) else facts.sharers:
        if _keeps_it_as_well(sharer, claim, snapshot.settings):
            said = endings.retained_by(claim, sharer.claim)
            owners = (
                *sharer.claim.spec.earlier_owners,
                *claim.spec.earlier_owners,
                claim.spec.owner,
            )
            heir = with_earlier_owners(bequest(claim, sharer.claim, now), owners)
            return settle(steps.HandOver, claim, said, (heir,))
    # No release waits for Redis.
    if not snapshot.holds(claim) and (step := _look(snapshot, claim, now)):
        return step
    expiring = tuple(sharer.claim for sharer in facts.sharers if sharer.claim.status.key_ttl)
    rested = noting_heads_ended(with_heads(claim, snapshot.heads_of(claim)), now)
    rested = rested.with_error(claim.status.lost).having(key_ttl_failed=False)
    due = now + preflight.interval_while_kept(snapshot, claim, now)
    return steps.Schedule(rested.due_at(due), wake=expiring)


def _look(snapshot: Snapshot, claim: Claim, now: float) -> Step | None:
    """Whether the state is still there. Nobody misses what nobody is known to have asked for."""
    step = preflight.next_step(snapshot, claim, now)
    is_asked_for = claim.spec.deleted_at or claim.policy(snapshot.settings).mode is Mode.RETAIN
    is_empty = isinstance(step, steps.Probed) and step.is_empty
    if is_empty and not (is_asked_for or snapshot.heads_of(claim)):
        return settle(steps.WriteOff, claim, endings.none_left(claim))
    return step


def _keeps_it_as_well(sharer: Sharer, claim: Claim, settings: Settings) -> bool:
    """Any other successor could one day purge what was meant to stay."""
    theirs, ours = sharer.claim.policy(settings), claim.policy(settings)
    is_neighbour = sharer.claim.spec.namespace_uid == claim.spec.namespace_uid
    lasts = not theirs.retain_for or 0 < ours.retain_for <= theirs.retain_for
    is_heir = sharer.need is Need.LIVE and sharer.can_inherit and is_neighbour
    return is_heir and theirs.is_retain_explicit and lasts


def _expire(snapshot: Snapshot, claim: Claim, now: float) -> Step | None:
    """Only ever at the time that the last Warning gave."""
    settings, due = snapshot.settings, expires_at(claim, snapshot.settings)
    if claim.status.expiry_warned_at and claim.status.expiry_announced != format_time(due or 0):
        return steps.Update(claim.having(expiry_warned_at="", expiry_announced=""))
    # A cluster that something else holds would only say `retain` again.
    if due is None or snapshot.cluster_of(claim) or now < restore_ends(claim, settings):
        return None
    if claim.status.expiry_warned_at:
        return (
            steps.Expire(no_longer_retained(claim, now).having(expired=True))
            if now >= due
            else None
        )
    if now < due - notice(claim.policy(settings).retain_for):
        return None
    warned = claim.having(expiry_warned_at=format_time(now, precise=True))
    warned = warned.having(expiry_announced=format_time(expires_at(warned, settings) or now))
    return steps.Announce(warned, (notices.expiring(warned),))


def notice(retain_for: int) -> float:
    return min(DAY, retain_for / 2)


def expires_at(claim: Claim, settings: Settings) -> float | None:
    """When retained state is purged. Its Warning always comes `notice` before that."""
    status = claim.status
    if not (span := claim.policy(settings).retain_for) or status.phase is not Phase.RETAINED:
        return None
    began = parse_time(claim.spec.deleted_at or status.since) or created_at(claim.stored)
    asked = claim.spec.retention
    asked_at = parse_time(asked.at) if asked and asked.seconds else None
    return max(
        max(began, asked_at or 0) + span, (parse_time(status.expiry_warned_at) or 0) + notice(span)
    )


def no_longer_retained(claim: Claim, now: float) -> Claim:
    freed = claim.having(
        purge_asked=True, lost="", obstacle="", last_error="", deleted_by="", expired=False
    )
    return freed.entering(Phase.OWED, now)


def retained_on_request(claim: Claim, seconds: int | None, now: float) -> Claim:
    """Without `seconds`, a length that has been set stays."""
    earlier, asked = claim.spec.retention, Retention(format_time(now, precise=True), seconds)
    kept = earlier if earlier and seconds is None and not claim.spec.purge_asked else asked
    if claim.spec.expired and seconds is None:
        # The annotations would only end it again.
        kept = Retention(asked.at, 0)
    noted = claim.having(retention=kept, purge_asked=False, expired=False)
    return noted.having(expiry_warned_at="", expiry_announced="").due_at(now)


def granted(claim: Claim, request: Request, now: float) -> Claim:
    """Every check still applies to the attempt that follows."""
    is_freed = request is Request.PURGE_RETAINED and claim.status.phase is Phase.RETAINED
    asked = no_longer_retained(claim, now) if is_freed else claim
    trusted = max(format_time(now + _RETRY_TAKES), claim.status.secrets_trusted_until)
    # Asking to purge says nothing of the Secret. Asking to try again does.
    asked = asked if is_freed else asked.having(secrets_trusted_until=trusted)
    return asked.due_at(now).having(probed="")
