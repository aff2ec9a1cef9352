"""The steps of a claim whose state is retained. No I/O."""

from msgspec.structs import replace

from raywarden.cleanup import expiry, messages, steps
from raywarden.cleanup.claim import Claim, Outcome, Phase
from raywarden.cleanup.outcomes import (
    postponed,
    settle,
)
from raywarden.cleanup.sharing import Need
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.steps import Step, Wait
from raywarden.platform.names import Reason
from raywarden.platform.times import HOUR


def retain(snapshot: Snapshot, claim: Claim, now: float) -> steps.Retain:
    kept = replace(claim.entering(Phase.RETAINED, now), last_error="", deadline="", obstacle="")
    return steps.Retain(kept.with_outcome(Outcome.OPEN), (messages.retained(snapshot, claim),))


def keep(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    facts = snapshot.facts(claim)
    if claim.phase is not Phase.RETAINED:
        return retain(snapshot, claim, now)
    if not claim.is_due(now):
        return Wait(f"nothing, until: raywarden retry --purge-retained {claim.name}")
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
