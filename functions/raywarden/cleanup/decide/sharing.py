"""Who else needs a claim's state. The last one out purges.

Two Services may be one server, and two failovers change every id. So servers are known to differ
only by sightings since the deletion and within five minutes. A sharer on the Job route has its
preflight again for that.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from raywarden.cleanup.decide.checks import no_last_word, retained_state
from raywarden.cleanup.decide.fresh_start import holds
from raywarden.cleanup.model import Claim, Need, Phase, Policy, Server, Sharer, Snapshot
from raywarden.platform.kube.objects import Obj, dig, is_deleting, text
from raywarden.platform.redis.addresses import ip_of
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.settings import Mode, Settings
from raywarden.platform.times import format_time

# Two failovers leave a server none of its ids, so an older sighting tells nothing.
_SIGHTING_LASTS = 300


class Sightings(NamedTuple):
    servers: tuple[ServerIdentity | None, ServerIdentity | None] = (None, None)
    are_simultaneous: bool = False


class Rival(NamedTuple):
    """Another claim, or a draft of one, on the same name. `sight` gives our server and its own."""

    snapshot: Snapshot
    claim: Claim
    sight: Callable[[], Sightings]


def compare_servers(ours: Claim, theirs: Claim) -> Server:
    """What the claims alone tell. Two addresses may well be one server, and one address two."""
    home, is_neighbour = (
        ours.spec.cluster.namespace,
        ours.spec.cluster.namespace == theirs.spec.cluster.namespace,
    )
    if ours.spec.service and theirs.spec.service:
        if ours.spec.service.namespace != theirs.spec.service.namespace:
            # Each may select a proxy.
            return Server.UNKNOWN
        if ours.spec.service.namespace_uid != theirs.spec.service.namespace_uid:
            # A cluster elsewhere outlives that namespace, and goes on with the new one's Redis.
            are_inside = is_neighbour and home == ours.spec.service.namespace
            return Server.DIFFERENT if are_inside else Server.UNKNOWN
    if str(ours.state.address) != str(theirs.state.address) or _lookup(ours) != _lookup(theirs):
        return Server.UNKNOWN
    service, is_recreated = ours.service_name, ours.spec.namespace_uid != theirs.spec.namespace_uid
    if service and service.namespace == home and is_neighbour and is_recreated:
        return Server.UNKNOWN
    return Server.SAME


def compare_identities(
    ours: ServerIdentity | None, theirs: ServerIdentity | None, *, are_simultaneous: bool = False
) -> Server:
    if not (ours and theirs and ours.ids and theirs.ids):
        return Server.UNKNOWN
    if ours.is_same(theirs):
        return Server.SAME
    return Server.DIFFERENT if are_simultaneous or ours.is_another(theirs) else Server.UNKNOWN


def recent_since(leaving: Claim, now: float) -> str:
    """The earliest sighting of a server that may justify this claim's purge."""
    return max(leaving.status.since, format_time(now - _SIGHTING_LASTS, precise=True))


def is_recent(server: ServerIdentity | None, leaving: Claim, now: float) -> bool:
    return server is not None and server.seen_at >= recent_since(leaving, now)


def _lookup(claim: Claim) -> object:
    """What can make one host name lead elsewhere in another pod."""
    host, pod = claim.state.address.host, claim.spec.access.pod
    is_plain = ip_of(host) or host.endswith(".svc")
    return (
        None if is_plain else (claim.qualified(host), pod.get("hostAliases"), pod.get("dnsConfig"))
    )


def may_share(claim: Claim, other: Claim) -> bool:
    is_other = other.spec.cluster.uid != claim.spec.cluster.uid
    return is_other and compare_servers(claim, other) is not Server.DIFFERENT


def sharers_of(
    snapshot: Snapshot,
    claim: Claim,
    others: Iterable[Claim],
    read: Callable[[Claim], Rival],
    now: float,
) -> tuple[Sharer, ...]:
    """`read` costs several requests, so no more are read than the answer needs."""
    is_leaving = claim.status.phase in (Phase.CLEANING, Phase.OWED)
    is_pinned = is_leaving and snapshot.facts(claim).is_pinned_by_owner
    found: list[Sharer] = []
    # The owner's next cluster may answer for its state. Anybody else would one day purge it.
    for rival in (read(c) for c in others if not is_pinned or c.spec.owner == claim.spec.owner):
        other, need = rival.claim, _need_of(claim, rival, now)
        if not need:
            continue
        if (server := compare_servers(claim, other)) is Server.UNKNOWN:
            server = _compare_sightings(claim, rival.sight(), now)
        if server is not Server.DIFFERENT:
            only_lists = other.spec.unswitched and not claim.spec.unswitched
            found.append(Sharer(other, rival.snapshot.cluster_of(other), need, server, only_lists))
            if found[-1].can_inherit and is_leaving:
                break
    if is_pinned and not any(each.can_inherit and each.need is Need.LIVE for each in found):
        return (Sharer(claim, None, Need.OWNER, Server.UNKNOWN),)
    return tuple(found)


def _need_of(claim: Claim, rival: Rival, now: float) -> Need | None:
    theirs, other = rival.snapshot, rival.claim
    cluster, heads = theirs.cluster_of(other), theirs.heads_of(other)
    if cluster and theirs.is_live:
        return None if holds(claim, cluster, other, now) and not heads else Need.LIVE
    if retained_state(theirs, other, now) or (other.stored and no_last_word(theirs, other, now)):
        return Need.RETAINED
    return Need.OWNER if theirs.facts(other).is_pinned_by_owner else Need.HEAD if heads else None


def _compare_sightings(claim: Claim, seen: Sightings, now: float) -> Server:
    found = compare_identities(*seen.servers, are_simultaneous=seen.are_simultaneous)
    is_old = not all(is_recent(each, claim, now) for each in seen.servers)
    return Server.UNCONFIRMED if found is Server.DIFFERENT and is_old else found


def will_start_again(owner: Obj | None) -> bool:
    """A RayJob that retries or has ended wants nothing of its last attempt."""
    is_waiting = text(owner, "kind") == "RayService" or dig(owner, "spec", "suspend") is True
    return is_waiting and not is_deleting(owner)


def strongest(sharers: Sequence[Sharer]) -> Sharer:
    """One that can inherit, if there is one."""
    return next((sharer for sharer in sharers if sharer.can_inherit), sharers[0])


def agreed_key_ttl(ours: Policy, sharers: Iterable[Sharer], settings: Settings) -> int:
    """State that is shared expires only if every sharer asked for that, and at the latest time."""
    ttls = [ours.key_ttl]
    for sharer in sharers:
        policy = sharer.claim.policy(settings)
        asked = sharer.need is Need.LIVE and policy.mode is not Mode.RETAIN
        ttls.append(policy.key_ttl if asked else 0)
    return max(ttls) if all(ttls) else 0
