"""The steps of a claim whose cluster lives. No I/O."""

from msgspec.structs import replace

from raywarden.cleanup import expiry, fresh_start, messages, preflight, steps, tenant_messages
from raywarden.cleanup.claim import Claim
from raywarden.cleanup.claim_parts import Phase, Sharing
from raywarden.cleanup.sharing import Server, compare_servers
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.steps import Step, Wait
from raywarden.platform.times import HOUR, growing_interval

_LOOK_WHILE_HELD = 5


def refresh(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    """Nothing watches Secrets or Services, so a live cluster's claim is read again hourly."""
    facts, policy = snapshot.facts(claim), claim.policy(snapshot.settings)
    resting = Wait(messages.on_deletion(claim, policy))
    if snapshot.manifest is None and not claim.is_due(now):
        return resting
    if claim.unswitched:
        return steps.Schedule(claim.due_at(now + HOUR)) if claim.is_due(now) else resting
    if facts.peers is None:
        return steps.NeedPeers(claim)
    if step := _meet_peers(snapshot, claim, facts.peers, now):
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
        or (each.namespace_uid == claim.namespace_uid and each.shared_with != Sharing.OTHER)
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
    if _may_be_held(snapshot, claim, facts.peers):
        interval = growing_interval(
            claim.time_in_phase(now),
            least=2,
            most=_LOOK_WHILE_HELD if claim.waits_for else interval,
        )
    risk = claim.purgeable.message if claim.is_at_risk else claim.lost
    noted = replace(claim, key_ttl_failed=bool(error)).with_error(
        error or str(snapshot.problem or risk)
    )
    return steps.Schedule(noted.due_at(now + preflight.interval(snapshot, claim, now, interval)))


def _meet_peers(
    snapshot: Snapshot, claim: Claim, peers: tuple[Claim, ...], now: float
) -> Step | None:
    holder = next((p for p in peers if fresh_start.holds(p, snapshot.cluster, claim, now)), None)
    noted = replace(
        claim,
        shared_with=str(fresh_start.sharing(claim, peers)),
        waits_for=holder.name if holder else "",
        came_before=tuple(dict.fromkeys((*claim.came_before, *snapshot.facts(claim).living))),
    )
    if noted != claim:
        is_news = holder and not claim.waits_for
        told = tenant_messages.head_held(snapshot, claim, holder) if holder and is_news else ()
        return steps.Update(replace(noted, next_attempt="") if is_news else noted, told)
    # Until it has a head, it is not known what that will start on.
    for peer in () if _may_be_held(snapshot, claim, peers) else peers:
        if compare_servers(claim, peer) is Server.SAME and not peer.settled:
            return snapshot.once(tenant_messages.shared(snapshot, snapshot.cluster, claim, peer))
    return None


def _may_be_held(snapshot: Snapshot, claim: Claim, peers: tuple[Claim, ...]) -> bool:
    neighbours = (peer for peer in peers if peer.namespace_uid == claim.namespace_uid)
    return not claim.has_started and any(
        fresh_start.is_fresh(p, snapshot.settings) for p in neighbours
    )
