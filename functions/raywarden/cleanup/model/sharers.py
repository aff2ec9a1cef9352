"""Who else names a claim's state, and what they need of it."""

from enum import Enum

from msgspec import Struct

from raywarden.cleanup.model.claim import Claim
from raywarden.platform.kube.objects import Obj, is_deleting
from raywarden.ray.fault_tolerance import State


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
        cluster = self.claim.spec.cluster
        return f"the state {self.need.value} RayCluster {cluster.namespace}/{cluster.name}"

    @property
    def can_inherit(self) -> bool:
        """Whether its claim will account for the state once ours has ended.

        A cluster that is leaving too cannot inherit: each might hand the state to the other.
        """
        stays = self.need is Need.LIVE or self.claim.is_kept
        is_known = bool(self.claim.stored) and self.server is Server.SAME
        is_ending = self.claim.status.settled or is_deleting(self.claim.stored)
        return stays and is_known and not (is_ending or self.only_lists)
