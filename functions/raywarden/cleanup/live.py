"""The steps of a claim whose cluster lives. No I/O."""

from msgspec.structs import replace

from raywarden.cleanup import expiry, messages, preflight, steps
from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.sharing import Server, compare_servers
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.steps import Step, Wait
from raywarden.platform.times import HOUR, growing_interval


def refresh(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    """Nothing watches Secrets or Services, so a live cluster's claim is read again hourly."""
    facts, policy = snapshot.facts(claim), claim.policy(snapshot.settings)
    resting = Wait(messages.on_deletion(policy))
    if snapshot.manifest is None and not claim.is_due(now):
        return resting
    if facts.peers is None:
        return steps.NeedPeers(claim)
    peer = next((each for each in facts.peers if compare_servers(claim, each) is Server.SAME), None)
    if peer and (step := snapshot.once(messages.shared(snapshot, snapshot.cluster, claim, peer))):
        return step
    if claim.known_heads and (noted := claim.noting_heads_ended(now)) != claim:
        return steps.Update(noted)
    needs_probe = preflight.is_due(snapshot, claim, now)
    is_probed = not snapshot.once(steps.Probed(claim))
    if not (claim.is_due(now) or needs_probe or is_probed):
        return resting
    if step := expiry.renew(snapshot, claim):
        return step
    affected = tuple(
        each
        for each in facts.peers
        if each.phase is not Phase.ACTIVE
        or len(facts.peers) == 1
        or expiry.concerns(snapshot, each)
    )
    # Before the preflight, which may take seconds: a predecessor's Job is to be cancelled at once.
    if (
        affected
        and not claim.next_attempt
        and (step := snapshot.once(steps.Wake(claim, wake=affected)))
    ):
        return step
    if needs_probe and (step := preflight.next_step(snapshot, claim, now)):
        return step

    error = expiry.error(facts)
    # The clock's fraction of a second spreads a fleet's claims over twelve minutes.
    interval = HOUR * (0.8 + 0.2 * (now % 1))
    if claim.key_ttl or policy.key_ttl:
        longest = 60 if error else min(interval, (claim.key_ttl or HOUR) / 6)
        interval = growing_interval(claim.time_in_phase(now), most=longest)
    elif snapshot.problem or (claim.service_name and not claim.service):
        interval = growing_interval(claim.time_in_phase(now), most=interval)
    risk = claim.purgeable.message if claim.is_at_risk else ""
    noted = replace(claim, key_ttl_failed=bool(error)).with_error(
        error or str(snapshot.problem or risk)
    )
    return steps.Schedule(noted.due_at(now + preflight.interval(snapshot, claim, now, interval)))
