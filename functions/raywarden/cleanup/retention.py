"""The steps of a claim whose state is retained. No I/O."""

from msgspec.structs import replace

from raywarden.cleanup import expiry, messages, steps, tenant_messages
from raywarden.cleanup.claim import Claim, notice
from raywarden.cleanup.claim_parts import Outcome, Phase
from raywarden.cleanup.outcomes import (
    postponed,
    settle,
)
from raywarden.cleanup.sharing import Need
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.steps import Step, Wait
from raywarden.platform.names import Reason
from raywarden.platform.settings import Settings
from raywarden.platform.times import HOUR, format_time


def retain(snapshot: Snapshot, claim: Claim, now: float) -> steps.Retain:
    kept = replace(
        claim.entering(Phase.RETAINED, now),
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
    if claim.is_unsaved:
        return steps.Store(claim)
    if step := expiry.clear(snapshot, claim):
        return step
    if facts.ttl_error:
        return steps.Schedule(postponed(snapshot, claim, facts.ttl_error, now))
    if facts.sharers is None:
        return steps.NeedSharers(claim)
    for sharer in () if snapshot.heads_of(claim) else facts.sharers:
        # Any other successor would one day purge what was meant to stay.
        is_retaining = sharer.claim.policy(snapshot.settings).is_retain_explicit
        if sharer.need is Need.LIVE and sharer.can_inherit and is_retaining:
            said = f"Kept {claim.describe_state()}: claim {sharer.claim.name} now retains it."
            return settle(
                steps.HandOver, claim, Reason.SKIPPED, said, (claim.bequest(sharer.claim),)
            )
    expiring = tuple(sharer.claim for sharer in facts.sharers if sharer.claim.key_ttl)
    rested = claim.with_heads(snapshot.heads_of(claim)).noting_heads_ended(now)
    rested = replace(rested, last_error="", key_ttl_failed=False).due_at(now + HOUR)
    return steps.Schedule(rested, wake=expiring)


def _expire(snapshot: Snapshot, claim: Claim, now: float) -> Step | None:
    expires_at = claim.expires_at(snapshot.settings)
    # A cluster that something else holds would only say `retain` again.
    if expires_at is None or snapshot.cluster_of(claim):
        return None
    if claim.expiry_warned_at:
        return steps.Expire(claim.no_longer_retained(now)) if now >= expires_at else None
    if now < expires_at - notice(claim.policy(snapshot.settings).retain_for):
        return None
    warned = replace(claim, expiry_warned_at=format_time(now, precise=True))
    said = tenant_messages.expiring(warned, warned.expires_at(snapshot.settings) or now)
    return steps.Announce(warned, (said,))


def until_purged(claim: Claim, settings: Settings, now: float) -> str:
    command = f"raywarden retry --purge-retained {claim.name}"
    if expires_at := claim.expires_at(settings):
        return f"the keys are purged {messages.at(expires_at, now)}. Sooner: {command}"
    return f"nothing, until: {command}"
