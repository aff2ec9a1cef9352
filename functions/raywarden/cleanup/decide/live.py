"""The steps of a claim whose cluster lives."""

from raywarden.cleanup.decide import expiry, fresh_start, preflight
from raywarden.cleanup.decide.sharing import compare_servers
from raywarden.cleanup.messages import causes, notices
from raywarden.cleanup.model import Claim, Phase, Server, Sharing, Snapshot, Step, Wait, steps
from raywarden.cleanup.model.history import noting_heads_ended
from raywarden.platform.times import HOUR, growing_interval

_LOOK_WHILE_HELD = 5


def refresh(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    """Nothing watches Secrets or Services, so a live cluster's claim is read again hourly."""
    facts, policy = snapshot.facts(claim), claim.policy(snapshot.settings)
    resting = Wait(causes.on_deletion(claim, policy))
    if snapshot.manifest is None and not claim.is_due(now):
        return resting
    if claim.spec.unswitched:
        return steps.Schedule(claim.due_at(now + HOUR)) if claim.is_due(now) else resting
    if facts.peers is None:
        return steps.NeedPeers(claim)
    if step := _meet_peers(snapshot, claim, facts.peers, now):
        return step
    has_had_a_head = claim.spec.known_heads and not claim.status.awaits_its_head
    if has_had_a_head and (noted := noting_heads_ended(claim, now)) != claim:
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
        if each.status.phase is not Phase.ACTIVE
        or len(facts.peers) == 1
        or expiry.concerns(snapshot, each)
        or (
            each.spec.namespace_uid == claim.spec.namespace_uid
            and each.status.shared_with != Sharing.OTHER
        )
    )
    # Before the preflight, which may take seconds: a predecessor's Job is to be cancelled at once.
    if (
        affected
        and not claim.status.next_attempt
        and (step := snapshot.once(steps.Wake(claim, wake=affected)))
    ):
        return step
    if needs_probe and (step := preflight.next_step(snapshot, claim, now)):
        return step

    error = expiry.error(facts)
    # The clock's fraction of a second spreads a fleet's claims over twelve minutes.
    interval = hourly = HOUR * (0.8 + 0.2 * (now % 1))
    if claim.status.key_ttl or policy.key_ttl:
        longest = 60 if error else min(interval, (claim.status.key_ttl or HOUR) / 6)
        interval = growing_interval(claim.time_in_phase(now), most=longest)
    elif snapshot.problem or (claim.service_name and not claim.spec.service):
        interval = growing_interval(claim.time_in_phase(now), most=interval)
    if _may_be_held(snapshot, claim, facts.peers):
        interval = growing_interval(
            claim.time_in_phase(now),
            least=2,
            most=_LOOK_WHILE_HELD if claim.status.waits_for else interval,
        )
    risk = claim.purgeable.message if claim.is_at_risk else claim.status.lost
    noted = claim.having(key_ttl_failed=bool(error)).with_error(
        error or str(snapshot.problem or risk)
    )
    interval = preflight.interval(snapshot, claim, now, interval)
    is_routine = interval == hourly and not (claim.status.key_ttl or policy.key_ttl)
    return steps.Schedule(noted.due_at(now + interval).having(routine=is_routine))


def _meet_peers(
    snapshot: Snapshot, claim: Claim, peers: tuple[Claim, ...], now: float
) -> Step | None:
    status = claim.status
    holder = next((p for p in peers if fresh_start.holds(p, snapshot.cluster, claim, now)), None)
    noted = claim.having(
        shared_with=str(fresh_start.sharing(claim, peers)),
        waits_for=holder.name if holder else "",
        waits_until=holder.status.holds_heads_until if holder else "",
        came_before=tuple(dict.fromkeys((*status.came_before, *snapshot.facts(claim).living))),
    )
    if noted != claim:
        is_news = holder and not status.waits_for
        told = notices.head_held(snapshot, claim, holder) if holder and is_news else ()
        return steps.Update(noted.having(next_attempt="") if is_news else noted, told)
    # Until it has a head, it is not known what that will start on.
    for peer in () if _may_be_held(snapshot, claim, peers) else peers:
        if compare_servers(claim, peer) is Server.SAME and not peer.status.settled:
            return snapshot.once(
                fresh_start.sharing_notice(snapshot.settings, snapshot.cluster, claim, peer)
            )
    return None


def _may_be_held(snapshot: Snapshot, claim: Claim, peers: tuple[Claim, ...]) -> bool:
    neighbours = (peer for peer in peers if peer.spec.namespace_uid == claim.spec.namespace_uid)
    return not claim.has_started and any(
        fresh_start.is_fresh(p, snapshot.settings) for p in neighbours
    )
