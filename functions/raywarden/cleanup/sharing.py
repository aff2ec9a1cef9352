"""Who else needs a claim's state. The last one out purges."""

from collections.abc import Iterable, Sequence
from enum import Enum

from msgspec import Struct

from raywarden.cleanup.claim import Claim
from raywarden.cleanup.claim_parts import Phase
from raywarden.cleanup.policy import Policy
from raywarden.platform.kube.objects import Obj, dig, is_deleting, text
from raywarden.platform.redis.addresses import ip_of
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.settings import Mode, Settings
from raywarden.platform.times import format_time
from raywarden.ray.fault_tolerance import State

# Two failovers leave a server none of its ids, so an older sighting tells nothing.
_SIGHTING_LASTS = 300


class Server(Enum):
    SAME = "same"
    DIFFERENT = "different"
    UNKNOWN = "unknown"
    # They differed when they were last seen, but failovers since could have made them one.
    UNCONFIRMED = "unconfirmed"


class Need(Enum):
    LIVE = "is in use by"
    RETAINED = "is retained for"
    HEAD = "is still used by the head pod of"
    OWNER = "is still pinned by the owner of"


class User(Struct, frozen=True):
    """A cluster whose manifest, or whose head pod, names a state. It may have no claim."""

    cluster: Obj
    # None where its storage namespace is that state's, and its address cannot be read.
    state: State | None
    heads: list[Obj]


class Sharer(Struct, frozen=True):
    """`claim` is only a draft, never stored, for a cluster that has none yet."""

    claim: Claim
    cluster: Obj | None
    need: Need
    server: Server
    # Its claim would never purge what ours is to purge.
    only_lists: bool = False

    def __str__(self) -> str:
        cluster = self.claim.cluster
        return f"{self.need.value} RayCluster {cluster.namespace}/{cluster.name}"

    @property
    def can_inherit(self) -> bool:
        """Whether its claim will account for the state once ours has ended.

        A cluster that is leaving too cannot inherit: each might hand the state to the other.
        """
        stays = self.need is Need.LIVE or self.claim.is_kept
        is_known = bool(self.claim.stored) and self.server is Server.SAME
        return stays and is_known and not self.only_lists


def compare_servers(ours: Claim, theirs: Claim) -> Server:
    """What the claims alone tell. Two addresses may well be one server, and one address two."""
    home, is_neighbour = ours.cluster.namespace, ours.cluster.namespace == theirs.cluster.namespace
    if ours.service and theirs.service:
        if ours.service.namespace != theirs.service.namespace:
            # Each may select a proxy.
            return Server.UNKNOWN
        if ours.service.namespace_uid != theirs.service.namespace_uid:
            # A cluster elsewhere outlives that namespace, and goes on with the new one's Redis.
            are_inside = is_neighbour and home == ours.service.namespace
            return Server.DIFFERENT if are_inside else Server.UNKNOWN
    if str(ours.state.address) != str(theirs.state.address) or _lookup(ours) != _lookup(theirs):
        return Server.UNKNOWN
    service, is_recreated = ours.service_name, ours.namespace_uid != theirs.namespace_uid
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
    return max(leaving.since, format_time(now - _SIGHTING_LASTS, precise=True))


def is_recent(server: ServerIdentity | None, leaving: Claim, now: float) -> bool:
    return server is not None and server.seen_at >= recent_since(leaving, now)


def _lookup(claim: Claim) -> object:
    """What can make one host name lead elsewhere in another pod."""
    host, pod = claim.state.address.host, claim.access.pod
    is_plain = ip_of(host) or host.endswith(".svc")
    return (
        None if is_plain else (claim.qualified(host), pod.get("hostAliases"), pod.get("dnsConfig"))
    )


def may_share(claim: Claim, other: Claim) -> bool:
    is_other = other.cluster.uid != claim.cluster.uid
    return is_other and compare_servers(claim, other) is not Server.DIFFERENT


def need_of(claim: Claim, cluster: Obj | None, settings: Settings, now: float) -> Need | None:
    """As far as the claim and its cluster tell. Its owner or its head may need the state too."""
    if cluster is not None and not is_deleting(cluster):
        return Need.LIVE
    is_retained = claim.phase is Phase.RETAINED or claim.policy(settings).mode is Mode.RETAIN
    is_unexplained = cluster is None and claim.stored and claim.lacks_last_word(settings, now)
    return Need.RETAINED if is_retained or is_unexplained else None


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
