"""Who else needs a claim's state. The last one out purges."""

from collections.abc import Iterable, Sequence
from enum import Enum

from msgspec import Struct

from raywarden.cleanup.claim import Claim
from raywarden.cleanup.claim_parts import Phase
from raywarden.cleanup.policy import Policy
from raywarden.platform.addresses import ip_of
from raywarden.platform.identity import ServerIdentity
from raywarden.platform.objects import Obj, is_deleting
from raywarden.platform.settings import Mode, Settings
from raywarden.ray.fault_tolerance import State


class Server(Enum):
    SAME = "same"
    DIFFERENT = "different"
    UNKNOWN = "unknown"


class Need(Enum):
    LIVE = "is in use by"
    RETAINED = "is retained for"
    HEAD = "is still used by the head pod of"


class User(Struct, frozen=True):
    """A cluster whose manifest, or whose head pod, names a state. It may have no claim."""

    cluster: Obj
    state: State
    heads: list[Obj]


class Sharer(Struct, frozen=True):
    """`claim` is only a draft, never stored, for a cluster that has none yet."""

    claim: Claim
    cluster: Obj | None
    need: Need
    server: Server

    def __str__(self) -> str:
        cluster = self.claim.cluster
        return f"{self.need.value} RayCluster {cluster.namespace}/{cluster.name}"

    @property
    def can_inherit(self) -> bool:
        """Whether its claim will account for the state once ours has ended.

        A cluster that is leaving too cannot inherit: each might hand the state to the other.
        """
        stays = self.need is Need.LIVE or self.claim.phase is Phase.RETAINED
        return stays and bool(self.claim.stored) and self.server is Server.SAME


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


def need_of(
    claim: Claim, cluster: Obj | None, settings: Settings, *, has_head: bool = False
) -> Need | None:
    if cluster is not None and not is_deleting(cluster):
        return Need.LIVE
    if claim.phase is Phase.RETAINED or claim.policy(settings).mode is Mode.RETAIN:
        return Need.RETAINED
    return Need.HEAD if has_head else None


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
