"""The RedisClaim: one cluster keeps state under one storage namespace on one Redis."""

import shlex
from collections.abc import Collection
from enum import StrEnum
from functools import cached_property

from raywarden.cleanup.policy import Policy, decide_policy
from raywarden.platform.addresses import parse_address
from raywarden.platform.names import derived_name
from raywarden.platform.objects import (
    Obj,
    digest,
    entries,
    integer,
    is_head,
    is_owned_by,
    mapping,
    name_of,
    namespace_of,
    owner_of,
    text,
    uid_of,
)
from raywarden.platform.settings import Settings
from raywarden.platform.times import format_time, parse_time
from raywarden.ray.fault_tolerance import State

API_VERSION = "raywarden.dev/v1alpha1"
# Digests, because neither a name nor a storage namespace need be a valid label value.
_CLUSTER_LABEL = "raywarden.dev/cluster"
_STORAGE_LABEL = "raywarden.dev/storage"
_OWNER_LABEL = "raywarden.dev/owner"
_KEY_TTL = "the keys' TTL"


class Phase(StrEnum):
    ACTIVE = "Active"
    CLEANING = "Cleaning"
    OWED = "Owed"
    RETAINED = "Retained"


def cluster_selector(namespace: str, name: str) -> str:
    return f"{_CLUSTER_LABEL}={digest(namespace, name)}"


def storage_selector(storage: str) -> str:
    return f"{_STORAGE_LABEL}={digest(storage)}"


def owner_selector(uid: str) -> str:
    return f"{_OWNER_LABEL}={digest(uid)}"


def claim_name(cluster: Obj, state: State) -> str:
    identity = digest(uid_of(cluster), state.address.url, state.storage_namespace, length=12)
    return derived_name(name_of(cluster), identity)


def key_ttl_failure(verb: str, cause: object) -> str:
    return f"cannot {verb} {_KEY_TTL}: {cause}"


class Claim:
    """A view of the stored object. Fields that it does not know are written back unchanged."""

    def __init__(self, body: Obj) -> None:
        self.body = body
        self.changed = False

    @classmethod
    def draft(cls, cluster: Obj, state: State, system_namespace: str) -> "Claim":
        namespace, name = namespace_of(cluster), name_of(cluster)
        labels = {
            _CLUSTER_LABEL: digest(namespace, name),
            _STORAGE_LABEL: digest(state.storage_namespace),
        }
        return cls(
            {
                "apiVersion": API_VERSION,
                "kind": "RedisClaim",
                "metadata": {
                    "name": claim_name(cluster, state),
                    "namespace": system_namespace,
                    "labels": labels,
                },
                "spec": {
                    "cluster": {"namespace": namespace, "name": name, "uid": uid_of(cluster)},
                    "redis": state.address.url,
                    "storageNamespace": state.storage_namespace,
                },
            }
        )

    def set_spec(self, **values: object) -> bool:
        return self._set("spec", values)

    def set_status(self, **values: object) -> bool:
        return self._set("status", values)

    def _set(self, section: str, values: dict[str, object]) -> bool:
        """An empty value removes its field. Says whether anything changed."""
        fields = self.body.setdefault(section, {})
        different = {
            key: value for key, value in values.items() if fields.get(key) != (value or None)
        }
        for key, value in different.items():
            if value:
                fields[key] = value
            else:
                del fields[key]
        self.changed |= bool(different)
        return bool(different)

    def enter(self, phase: Phase, now: float) -> None:
        if self.set_status(phase=str(phase)):
            self.set_status(since=format_time(now, precise=True), nextAttempt=None)

    def come_back_at(self, instant: float | None) -> None:
        self.set_status(nextAttempt=instant and format_time(instant, precise=True))

    def set_error(self, message: str) -> None:
        self.set_status(lastError=message[:600])

    def set_owner(self, owner: Obj, annotations: dict[str, str]) -> bool:
        self.body["metadata"].setdefault("labels", {})[_OWNER_LABEL] = digest(uid_of(owner))
        return self.set_spec(
            owner={"kind": owner["kind"], "name": name_of(owner), "uid": uid_of(owner)},
            ownerAnnotations=annotations,
        )

    @property
    def name(self) -> str:
        return name_of(self.body)

    @property
    def spec(self) -> Obj:
        return mapping(self.body, "spec")

    @property
    def status(self) -> Obj:
        return mapping(self.body, "status")

    @property
    def namespace(self) -> str:
        """The cluster's namespace. The claim itself lives in raywarden's."""
        return text(self.spec, "cluster", "namespace")

    @property
    def namespace_uid(self) -> str:
        return text(self.spec, "namespaceUID")

    @property
    def cluster_name(self) -> str:
        return text(self.spec, "cluster", "name")

    @property
    def cluster_uid(self) -> str:
        return text(self.spec, "cluster", "uid")

    @property
    def cluster_reference(self) -> Obj:
        return {"apiVersion": "ray.io/v1", "kind": "RayCluster", **mapping(self.spec, "cluster")}

    @cached_property
    def state(self) -> State:
        return State(parse_address(text(self.spec, "redis")), text(self.spec, "storageNamespace"))

    @property
    def is_pinned(self) -> bool:
        return self.state.storage_namespace != self.cluster_uid

    @property
    def access(self) -> Obj:
        return mapping(self.spec, "access")

    @property
    def service(self) -> Obj:
        """The Service with a selector that the Redis was last seen behind, if any."""
        return mapping(self.spec, "service")

    @property
    def heads(self) -> list[Obj]:
        return entries(self.spec, "headPods")

    @property
    def phase(self) -> Phase:
        return Phase(text(self.status, "phase") or Phase.ACTIVE)

    @property
    def last_error(self) -> str:
        return text(self.status, "lastError")

    @property
    def job(self) -> Obj:
        return mapping(self.status, "job")

    @property
    def has_failed(self) -> bool:
        """Waiting for the deadline cannot help: a Warning is due before the release."""
        return self.status.get("failed") is True

    @property
    def is_settled(self) -> bool:
        """Nothing is left to do but to delete the claim, once its cluster is released."""
        return self.status.get("settled") is True

    @property
    def lets_cluster_go(self) -> bool:
        """Whether everything that must precede the cluster's release has been said and done."""
        is_parked = self.phase in (Phase.OWED, Phase.RETAINED) and not self.has_failed
        return self.is_settled or is_parked

    @property
    def needs_its_owner(self) -> bool:
        """Whether an annotation on the cluster's owner can still change what happens."""
        return self.phase in (Phase.ACTIVE, Phase.CLEANING) and not self.is_settled

    @property
    def key_ttl(self) -> int:
        """Non-zero while the keys may carry a TTL of ours."""
        return integer(self.status, "keyTTLSeconds")

    @property
    def has_key_ttl_failure(self) -> bool:
        return _KEY_TTL in self.last_error

    @property
    def next_attempt(self) -> float | None:
        return parse_time(text(self.status, "nextAttempt"))

    def is_due(self, now: float) -> bool:
        return (self.next_attempt or 0) <= now

    def time_in_phase(self, now: float) -> float:
        return now - (parse_time(text(self.status, "since")) or now)

    def policy(self, defaults: Settings) -> Policy:
        return decide_policy(
            mapping(self.spec, "annotations"),
            mapping(self.spec, "ownerAnnotations"),
            defaults,
            owner_gone=self.spec.get("ownerGone") is True,
        )

    def surviving_heads(self, pods: list[Obj], recorded_elsewhere: Collection[str]) -> list[Obj]:
        """Among the pods that bear the cluster's name, the heads that may still write its state.

        An orphaned head has lost its owner reference. It counts unless a namesake's claim is
        known to have it, since guessing wrong the other way would purge under a live head.
        """
        recorded = {head["uid"] for head in self.heads}
        return [
            pod
            for pod in pods
            if uid_of(pod) in recorded
            or (is_head(pod) and is_owned_by(pod, self.cluster_uid))
            or (
                is_head(pod)
                and not owner_of(pod, "RayCluster")
                and uid_of(pod) not in recorded_elsewhere
            )
        ]

    def record_heads(self, heads: list[Obj]) -> bool:
        records = [{"name": name_of(pod), "uid": uid_of(pod)} for pod in heads]
        return self.set_spec(headPods=sorted(records, key=lambda head: head["name"])[:16])

    def describe_state(self) -> str:
        return f"storage namespace {self.state.storage_namespace[:128]!r} on {self.state.address}"

    def purge_command(self) -> str:
        address = shlex.quote(self.state.address.url)
        storage = shlex.quote(self.state.storage_namespace)
        return f"raywarden purge --address={address} --storage-namespace={storage}"
