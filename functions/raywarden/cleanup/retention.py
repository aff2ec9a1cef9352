"""The steps of a claim whose state is retained. No I/O."""

from msgspec.structs import replace

from raywarden.cleanup import expiry, messages, preflight, steps, tenant_messages
from raywarden.cleanup.claim import Claim, notice
from raywarden.cleanup.claim_parts import Outcome, Phase
from raywarden.cleanup.outcomes import postponed, settle
from raywarden.cleanup.sharing import Need, Sharer
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.steps import Step, Wait
from raywarden.platform.names import Reason
from raywarden.platform.settings import Mode, Settings
from raywarden.platform.times import format_time


def retain(snapshot: Snapshot, claim: Claim, now: float) -> steps.Retain:
    kept = replace(
        claim.entering(Phase.RETAINED, now).to_be_looked_at(now),
        last_error="",
        deadline="",
        obstacle="",
        holds_heads_until="",
    )
    return steps.Retain(kept.with_outcome(Outcome.OPEN), (messages.retained(snapshot, claim),))


def keep(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    facts = snapshot.facts(claim)
    if claim.phase is not Phase.RETAINED:
        return retain(snapshot, claim, now)
    if step := _expire(snapshot, claim, now):
        return step
    if not claim.is_due(now):
        return Wait(until_purged(claim, snapshot.settings, now))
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
            said = f"Kept {claim.describe_state()}: claim {sharer.claim.name} now retains it."
            heir = claim.bequest(sharer.claim, now)
            return settle(steps.HandOver, claim, Reason.SKIPPED, said, (heir,))
    # No release waits for Redis.
    if not snapshot.holds(claim) and (step := _look(snapshot, claim, now)):
        return step
    expiring = tuple(sharer.claim for sharer in facts.sharers if sharer.claim.key_ttl)
    rested = claim.with_heads(snapshot.heads_of(claim)).noting_heads_ended(now)
    rested = replace(rested.with_error(claim.lost), key_ttl_failed=False)
    due = now + preflight.interval_while_kept(snapshot, claim, now)
    return steps.Schedule(rested.due_at(due), wake=expiring)


def _look(snapshot: Snapshot, claim: Claim, now: float) -> Step | None:
    """Whether the state is still there. Nobody misses what nobody is known to have asked for."""
    step = preflight.next_step(snapshot, claim, now)
    is_asked_for = claim.deleted_at or claim.policy(snapshot.settings).mode is Mode.RETAIN
    is_empty = isinstance(step, steps.Probed) and step.is_empty
    if is_empty and not (is_asked_for or snapshot.heads_of(claim)):
        said = f"Nothing to do for {claim.describe_state()}: none of its keys are left."
        return settle(steps.WriteOff, claim, Reason.SKIPPED, said)
    return step


def _keeps_it_as_well(sharer: Sharer, claim: Claim, settings: Settings) -> bool:
    """Any other successor could one day purge what was meant to stay."""
    theirs, ours = sharer.claim.policy(settings), claim.policy(settings)
    is_neighbour = sharer.claim.namespace_uid == claim.namespace_uid
    lasts = not theirs.retain_for or 0 < ours.retain_for <= theirs.retain_for
    is_heir = sharer.need is Need.LIVE and sharer.can_inherit and is_neighbour
    return is_heir and theirs.is_retain_explicit and lasts


def _expire(snapshot: Snapshot, claim: Claim, now: float) -> Step | None:
    """Only ever at the time that the last Warning gave."""
    settings, expires_at = snapshot.settings, claim.expires_at(snapshot.settings)
    if claim.expiry_warned_at and claim.expiry_announced != format_time(expires_at or 0):
        return steps.Update(replace(claim, expiry_warned_at="", expiry_announced=""))
    # A cluster that something else holds would only say `retain` again.
    if expires_at is None or snapshot.cluster_of(claim) or now < claim.restore_ends(settings):
        return None
    if claim.expiry_warned_at:
        return steps.Expire(claim.no_longer_retained(now)) if now >= expires_at else None
    if now < expires_at - notice(claim.policy(settings).retain_for):
        return None
    warned = replace(claim, expiry_warned_at=format_time(now, precise=True))
    warned = replace(warned, expiry_announced=format_time(warned.expires_at(settings) or now))
    return steps.Announce(warned, (tenant_messages.expiring(warned),))


def until_purged(claim: Claim, settings: Settings, now: float) -> str:
    command = f"raywarden retry --purge-retained {claim.name}"
    if claim.lost:
        return f"nothing, since the state is lost. To drop the claim: raywarden forget {claim.name}"
    if expires_at := claim.expires_at(settings):
        return f"the keys are purged {messages.at(expires_at, now)}. Sooner: {command}"
    return f"nothing, until: {command}"
