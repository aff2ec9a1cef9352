"""Who else needs a claim's state. The last one out purges."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.policy import Policy
from raywarden.platform.addresses import service_name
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


@dataclass(frozen=True)
class User:
    """A cluster whose manifest, or whose head pod, names a state. It may have no claim."""

    cluster: Obj
    state: State
    heads: list[Obj]


@dataclass(frozen=True)
class Sharer:
    """`claim` is only a draft, never stored, for a cluster that has none yet."""

    claim: Claim
    need: Need
    server: Server
    is_claimed: bool

    def __str__(self) -> str:
        return f"{self.need.value} RayCluster {self.claim.namespace}/{self.claim.cluster_name}"

    @property
    def can_inherit(self) -> bool:
        """Whether its claim will account for the state once ours has ended.

        A cluster that is leaving too cannot inherit: each might hand the state to the other.
        """
        stays = self.need is Need.LIVE or self.claim.phase is Phase.RETAINED
        return stays and self.is_claimed and self.server is Server.SAME


def compare_servers(ours: Claim, theirs: Claim) -> Server:
    """What the claims alone tell. Two addresses may well be one server."""
    if ours.service and theirs.service:
        if ours.service["namespace"] != theirs.service["namespace"]:
            return Server.DIFFERENT
        if ours.service.get("namespaceUID") != theirs.service.get("namespaceUID"):
            # A cluster elsewhere outlives that namespace, and goes on with the new one's Redis.
            are_inside = ours.namespace == theirs.namespace == ours.service["namespace"]
            return Server.DIFFERENT if are_inside else Server.UNKNOWN
    if str(ours.state.address) != str(theirs.state.address):
        return Server.UNKNOWN
    service = service_name(ours.state.address.host)
    recreated = ours.namespace == theirs.namespace and ours.namespace_uid != theirs.namespace_uid
    if service and service.namespace == ours.namespace and recreated:
        return Server.UNKNOWN
    return Server.SAME


def need_of(claim: Claim, cluster: Obj | None, policy: Policy, *, has_head: bool) -> Need | None:
    if cluster is not None and not is_deleting(cluster):
        return Need.LIVE
    if claim.phase is Phase.RETAINED or policy.mode is Mode.RETAIN:
        return Need.RETAINED
    return Need.HEAD if has_head else None


def strongest(sharers: Iterable[Sharer]) -> Sharer | None:
    """One that can inherit, if there is one; otherwise any. Stops reading at the first heir."""
    found = None
    for sharer in sharers:
        if sharer.can_inherit:
            return sharer
        found = found or sharer
    return found


def agreed_key_ttl(ours: Policy, sharers: Iterable[Sharer], defaults: Settings) -> int:
    """State that is shared expires only if every sharer asked for that, and at the latest time."""
    ttls = [0 if ours.mode is Mode.RETAIN else ours.key_ttl]
    for sharer in sharers:
        policy = sharer.claim.policy(defaults)
        asked = sharer.need is Need.LIVE and policy.mode is not Mode.RETAIN
        ttls.append(policy.key_ttl if asked else 0)
    return max(ttls) if all(ttls) else 0
