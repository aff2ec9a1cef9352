"""The RedisClaim: one cluster keeps state under one storage namespace on one Redis."""

import shlex
from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import Self

import msgspec
from msgspec import field
from msgspec.structs import replace

from raywarden.cleanup.access import Access
from raywarden.cleanup.policy import Policy, decide_policy
from raywarden.platform.addresses import ServiceName, parse_address, service_name
from raywarden.platform.names import Annotation, derived_name
from raywarden.platform.objects import Obj, digest, mapping, name_of, namespace_of, uid_of
from raywarden.platform.settings import Mode, Settings
from raywarden.platform.stored import Stored, encode_over
from raywarden.platform.times import format_time, parse_time
from raywarden.ray.fault_tolerance import State

API_VERSION = "raywarden.dev/v1alpha1"
# Digests, because neither a name nor a storage namespace need be a valid label value.
_CLUSTER_LABEL = "raywarden.dev/cluster"
_STORAGE_LABEL = "raywarden.dev/storage"
_OWNER_LABEL = "raywarden.dev/owner"
_parse_address = lru_cache(1024)(parse_address)


class Phase(StrEnum):
    ACTIVE = "Active"
    CLEANING = "Cleaning"
    OWED = "Owed"
    RETAINED = "Retained"


class Outcome(Enum):
    """How far the cleanup has come, in any phase."""

    OPEN = auto()
    # Waiting cannot help, and a Warning is due before the cluster's release.
    FAILED = auto()
    # Nothing is left but to delete the claim, once its cluster is released.
    SETTLED = auto()


class JobStage(Enum):
    NONE = auto()
    NAMED = auto()
    STARTED = auto()
    CANCELLED = auto()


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


class Job(Stored, frozen=True):
    name: str
    uid: str = ""
    because: str = ""
    last_seen: str = ""
    cancelled: bool = False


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


class Claim(Spec, frozen=True):
    """The spec's fields, then the status's. `stored` is the object as it was read, if it was."""

    phase: Phase = Phase.ACTIVE
    since: str = ""
    deadline: str = ""
    last_error: str = ""
    attempts: int = 0
    next_attempt: str = ""
    deleted_by: str = ""
    route: str = ""
    failed: bool = False
    settled: bool = False
    observed_generation: int = 0
    # Not zero while the keys may carry a TTL of ours.
    key_ttl: int = field(default=0, name="keyTTLSeconds")
    key_ttl_failed: bool = field(default=False, name="keyTTLFailed")
    service_missing_since: str = ""
    jobs_started: int = 0
    job: Job | None = None
    name: str = ""
    stored: Obj = {}

    @classmethod
    def read(cls, body: Obj) -> Self:
        fields = mapping(body, "spec") | mapping(body, "status") | {"name": name_of(body)}
        try:
            claim = msgspec.convert(fields, cls)
        except msgspec.ValidationError:
            # The CRD checks all but this, and a claim that was edited by hand must stall no other.
            claim = msgspec.convert(fields | {"access": {}}, cls)
        return replace(claim, stored=body)

    @classmethod
    def draft(cls, cluster: Obj, state: State, now: float) -> Self:
        ref = Ref(name_of(cluster), uid_of(cluster), namespace_of(cluster))
        since, name = format_time(now, precise=True), claim_name(cluster, state)
        return cls(ref, state.address.url, state.storage_namespace, since=since, name=name)

    def body(self, system_namespace: str) -> Obj:
        """Fields that this version does not know are written back unchanged."""
        stored = mapping(self.stored, "spec") | mapping(self.stored, "status")
        earlier = replace(self.as_stored, name="", stored={}) if self.stored else None
        fields = encode_over(stored, earlier, replace(self, name="", stored={}))
        in_spec = {*Spec.__struct_encode_fields__, *mapping(self.stored, "spec")}
        labels = mapping(self.stored, "metadata", "labels") | {
            _CLUSTER_LABEL: digest(self.cluster.namespace, self.cluster.name),
            _STORAGE_LABEL: digest(self.storage_namespace),
            **({_OWNER_LABEL: digest(self.owner.uid)} if self.owner else {}),
        }
        identity = {"name": self.name, "namespace": system_namespace, "labels": labels}
        return self.stored | {
            "apiVersion": API_VERSION,
            "kind": "RedisClaim",
            "metadata": mapping(self.stored, "metadata") | identity,
            "spec": {key: fields.pop(key) for key in in_spec & fields.keys()},
            "status": fields | {"phase": self.phase},
        }

    @property
    def as_stored(self) -> Self:
        return self.read(self.stored)

    @property
    def is_unsaved(self) -> bool:
        return not self.stored or self != self.as_stored

    @property
    def state(self) -> State:
        return State(_parse_address(self.redis), self.storage_namespace)

    @property
    def is_pinned(self) -> bool:
        return self.storage_namespace != self.cluster.uid

    @property
    def service_name(self) -> ServiceName | None:
        return service_name(self.qualified(self.state.address.host))

    def qualified(self, host: str) -> str:
        """`pod.service` looks like any other host, unless that Service is known to be at home."""
        home, service = self.cluster.namespace, self.service
        is_pod = service and (service.namespace, [service.name]) == (home, host.split(".")[1:])
        return f"{host}.{home}.svc" if is_pod else host

    @property
    def outcome(self) -> Outcome:
        return Outcome.SETTLED if self.settled else Outcome.FAILED if self.failed else Outcome.OPEN

    @property
    def job_stage(self) -> JobStage:
        if self.job is None or self.job.cancelled:
            return JobStage.CANCELLED if self.job else JobStage.NONE
        return JobStage.STARTED if self.job.uid else JobStage.NAMED

    @property
    def is_awaited(self) -> bool:
        """Whether its cluster lives or waits for it, so that annotations can still matter."""
        return self.phase in (Phase.ACTIVE, Phase.CLEANING) and self.outcome is not Outcome.SETTLED

    @property
    def lets_cluster_go(self) -> bool:
        """Whether everything that must precede the cluster's release has been said and done."""
        return not self.is_awaited and self.outcome is not Outcome.FAILED

    def is_due(self, now: float) -> bool:
        return (parse_time(self.next_attempt) or 0) <= now

    def time_in_phase(self, now: float) -> float:
        return now - (parse_time(self.since) or now)

    def policy(self, settings: Settings) -> Policy:
        annotations = (self.annotations, self.owner_annotations)
        return decide_policy(*annotations, settings, owner_gone=self.owner_gone)

    def entering(self, phase: Phase, now: float) -> Self:
        since = format_time(now, precise=True)
        moved = replace(self, phase=phase, since=since, next_attempt="")
        return self if phase is self.phase else moved

    def with_outcome(self, outcome: Outcome) -> Self:
        return replace(self, failed=outcome is Outcome.FAILED, settled=outcome is Outcome.SETTLED)

    def with_error(self, message: str) -> Self:
        return replace(self, last_error=message[:600])

    def due_at(self, instant: float) -> Self:
        return replace(self, next_attempt=format_time(instant, precise=True))

    def with_heads(self, heads: list[Obj]) -> Self:
        refs = [Ref(name_of(pod), uid_of(pod)) for pod in sorted(heads, key=name_of)]
        return replace(self, head_pods=tuple(refs[:16]))

    def no_longer_retained(self, now: float) -> Self:
        annotations = self.annotations | {str(Annotation.CLEANUP): str(Mode.BEST_EFFORT)}
        freed = replace(self, annotations=annotations, owner_annotations={})
        return freed.entering(Phase.OWED, now)

    def describe_state(self) -> str:
        return f"storage namespace {self.storage_namespace[:128]!r} on {self.state.address}"

    def purge_command(self) -> str:
        address, storage = shlex.quote(self.state.address.url), shlex.quote(self.storage_namespace)
        return f"raywarden purge --address={address} --storage-namespace={storage}"


def cluster_selector(namespace: str, name: str) -> str:
    return f"{_CLUSTER_LABEL}={digest(namespace, name)}"


def storage_selector(storage: str) -> str:
    return f"{_STORAGE_LABEL}={digest(storage)}"


def owner_selector(uid: str) -> str:
    return f"{_OWNER_LABEL}={digest(uid)}"


def claim_name(cluster: Obj, state: State) -> str:
    identity = digest(uid_of(cluster), state.address.url, state.storage_namespace, length=12)
    return derived_name(name_of(cluster), identity)
