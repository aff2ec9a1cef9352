"""What a claim is made of."""

from enum import StrEnum

from msgspec import field

from raywarden.cleanup.model.access import Access
from raywarden.platform.kube.stored import Stored
from raywarden.platform.redis.identity import Memory, ServerIdentity
from raywarden.ray.ownership import KnownHead


class Phase(StrEnum):
    ACTIVE = "Active"
    CLEANING = "Cleaning"
    OWED = "Owed"
    RETAINED = "Retained"


class Obstacle(StrEnum):
    """Why a claim stays owed although nothing has failed, and no cluster here needs its state."""

    RESTORE = "PossibleRestore"
    TAKEN_OVER = "TakenOver"
    WRITER = "ForeignWriter"
    NOT_FOUND = "KeysNotFound"
    SERVICE_GONE = "ServiceGone"
    COPY_LEFT = "CopyLeft"
    UNSWITCHED = "NoFaultTolerance"
    UNKNOWN = "Unknown"


class Sharing(StrEnum):
    """With which running clusters of its own namespace a claim shares its state."""

    NONE = ""
    SIBLING = "SameOwner"
    OTHER = "Other"


class Ref(Stored, frozen=True):
    """A cluster, its owner or a head pod."""

    name: str = ""
    uid: str = ""
    namespace: str = ""
    kind: str = ""


class ServiceRef(Stored, frozen=True):
    namespace: str
    name: str
    namespace_uid: str = field(default="", name="namespaceUID")
    # A digest.
    selector: str = ""


class Job(Stored, frozen=True):
    name: str
    uid: str = ""
    because: str = ""
    last_seen: str = ""
    cancelled: bool = False
    started_at: str = ""
    late: bool = False


class Condition(Stored, frozen=True):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""
    last_probe_time: str = ""


class Size(Stored, frozen=True):
    """Of the keys when they were last looked at, and of their whole Redis then."""

    at: str = ""
    bytes: int | None = None
    memory: Memory | None = None


class Retention(Stored, frozen=True):
    """As `raywarden retain` asked for it. `seconds` of None leaves that to the annotations."""

    at: str
    seconds: int | None = None
    # What the annotations said then. If they change to more, that counts too.
    annotated: int = 0

    def span(self, annotated: int) -> int:
        """Zero is for ever."""
        if self.seconds is None or annotated == self.annotated:
            return annotated if self.seconds is None else self.seconds
        return annotated and self.seconds and max(annotated, self.seconds)


class Spec(Stored, frozen=True):
    cluster: Ref
    redis: str
    storage_namespace: str
    namespace_uid: str = field(default="", name="namespaceUID")
    # The Service with a selector that the Redis was last seen behind.
    service: ServiceRef | None = None
    head_pods: tuple[Ref, ...] = ()
    annotations: dict[str, str] = {}
    owner: Ref | None = None
    owner_annotations: dict[str, str] = {}
    owner_gone: bool = False
    access: Access = Access()
    # What follows is in the spec because backup tools drop the status.
    # Every head that has used the state for this cluster, or for one that handed it over.
    known_heads: tuple[KnownHead, ...] = ()
    heads_began_at: str = ""
    heads_ended_at: str = ""
    # Something wrote to the keys after those heads had ended.
    contested: bool = False
    # Where the keys were last seen, behind which selector, and whether NODE was among them.
    server: ServerIdentity | None = None
    seen_behind: str = ""
    has_nodes: bool = False
    # Servers that the address has left, and that may still have a copy.
    left_on: tuple[ServerIdentity, ...] = ()
    # A restored claim has another UID.
    claim_uid: str = field(default="", name="claimUID")
    namespace_gone: bool = False
    retained: bool = False
    # Empty for a deletion that nobody saw.
    deleted_at: str = ""
    owner_deleted_at: str = ""
    # raywarden was installed and holding the cluster, so it has seen the last annotations.
    attached: bool = False
    # The cluster has gone, and its owner still pins the name.
    kept_for_owner: bool = False
    # Somebody, or `retain-for`, has ended the retention that the annotations ask for.
    purge_asked: bool = False
    expired: bool = False
    retention: Retention | None = None
    # How the RayJob's attempt on this cluster ended, once that has been seen.
    attempt: str = ""
    # Of the claims in its namespace whose retained state it has taken over.
    earlier_owners: tuple[Ref, ...] = ()
    # The head has a Redis without the fault-tolerance switch. Such state is only listed.
    unswitched: bool = False


class Status(Stored, frozen=True):
    phase: Phase = Phase.ACTIVE
    since: str = ""
    deadline: str = ""
    last_error: str = ""
    attempts: int = 0
    next_attempt: str = ""
    # That attempt waits until the server answers, or has room for a Job.
    queued: bool = False
    # Nothing calls for the next look but the hour, so it may wait for others.
    routine: bool = False
    deleted_by: str = ""
    route: str = ""
    # Waiting cannot help, and a Warning is due before the cluster's release.
    failed: bool = False
    # Nothing is left but to delete the claim, once its cluster is released.
    settled: bool = False
    # The cluster as it was when its head's settings last changed, and a digest of those.
    observed_generation: int = 0
    observed_head: str = ""
    # Not zero while the keys may carry a TTL of ours.
    key_ttl: int = field(default=0, name="keyTTLSeconds")
    key_ttl_failed: bool = field(default=False, name="keyTTLFailed")
    jobs_started: int = 0
    job: Job | None = None
    conditions: tuple[Condition, ...] = ()
    # A digest of what the last preflight was made for.
    probed: str = ""
    # Every head that it knows was another cluster's, so its own has not been seen to end.
    awaits_its_head: bool = False
    obstacle: str = ""
    held_until: str = ""
    # `last_error`, where that names another namespace.
    public_error: str = ""
    shared_with: str = ""
    holds_heads_until: str = ""
    # The UIDs of sharers that were seen alive after this cluster was made, before it had a head.
    came_before: tuple[str, ...] = ()
    # The claim that holds this cluster's head.
    waits_for: str = ""
    waits_until: str = ""
    size: Size = Size()
    is_wait_reported: bool = field(default=False, name="waitReported")
    # When the end of the retention was announced, and for when.
    expiry_warned_at: str = ""
    expiry_announced: str = ""
    # When the state was last said to be kept, and how it has since been found missing.
    kept_at: str = ""
    lost: str = ""
    # Until then, a Secret that has changed since it was copied is taken to be for this address.
    secrets_trusted_until: str = ""
    # A digest of the view as it was last written.
    published: str = ""
