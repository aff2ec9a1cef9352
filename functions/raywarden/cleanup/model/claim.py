"""The RedisClaim: one cluster keeps state under one storage namespace on one Redis."""

from dataclasses import replace as replace_choice
from functools import lru_cache
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from raywarden.cleanup.model.claim_parts import Condition, Phase, Ref, Spec, Status
from raywarden.cleanup.model.policy import Policy, decide_policy
from raywarden.platform.kube.objects import (
    Obj,
    digest,
    finalizers_of,
    mapping,
    name_of,
    namespace_of,
    text,
    uid_of,
)
from raywarden.platform.names import CLAIM_FINALIZER, derived_name
from raywarden.platform.redis.addresses import ServiceName, parse_address, service_name
from raywarden.platform.settings import Mode, Settings
from raywarden.platform.shares import Work
from raywarden.platform.times import format_time, parse_time
from raywarden.ray.fault_tolerance import State
from raywarden.ray.job_attempts import Attempt

PURGEABLE = "Purgeable"
_SPEC_FIELDS = frozenset(Spec.__struct_fields__)
_parse_address = lru_cache(1024)(parse_address)


class Claim(Struct, frozen=True):
    spec: Spec
    status: Status = Status()
    name: str = ""
    # The object as it was read, if it was.
    stored: Obj = {}
    _as_read: tuple[Spec, Status] | None = None

    @classmethod
    def read(cls, body: Obj) -> Self:
        # As one, since a field may have moved to the spec since it was stored.
        fields = mapping(body, "spec") | mapping(body, "status")
        fields.setdefault("phase", Phase.RETAINED if fields.get("retained") else Phase.ACTIVE)
        try:
            spec = msgspec.convert(fields, Spec)
        except msgspec.ValidationError:
            # The CRD checks all but this, and a claim that was edited by hand must stall no other.
            spec = msgspec.convert(fields | {"access": {}}, Spec)
        status = msgspec.convert(fields, Status)
        return cls(spec, status, name_of(body), body, (spec, status))

    @classmethod
    def draft(cls, cluster: Obj, state: State, now: float) -> Self:
        ref = Ref(name_of(cluster), uid_of(cluster), namespace_of(cluster))
        began, storage = text(cluster, "metadata", "creationTimestamp"), state.storage_namespace
        spec = Spec(ref, state.address.url, storage, heads_began_at=began, attached=True)
        return cls(spec, Status(since=format_time(now, precise=True)), claim_name(cluster, state))

    def having(self, **fields: object) -> Self:
        """With these fields of the spec or the status."""
        spec = replace(self.spec, **{key: fields.pop(key) for key in _SPEC_FIELDS & fields.keys()})
        return replace(self, spec=spec, status=replace(self.status, **fields))

    @property
    def as_stored(self) -> Self:
        spec, status = self._as_read or (self.spec, self.status)
        return replace(self, spec=spec, status=status)

    @property
    def is_unsaved(self) -> bool:
        return not self.stored or (self.spec, self.status) != self._as_read

    @property
    def has_started(self) -> bool:
        """Whether its cluster has had a head pod."""
        return bool(self.spec.head_pods or self.spec.heads_ended_at or self.spec.known_heads)

    @property
    def is_guarded(self) -> bool:
        return CLAIM_FINALIZER in finalizers_of(self.stored)

    @property
    def is_restored(self) -> bool:
        return self.spec.claim_uid not in ("", uid_of(self.stored))

    @property
    def needs_its_owner(self) -> bool:
        """Whether the owner's last annotations can still matter."""
        return self.is_awaited or (self.spec.kept_for_owner and self.status.phase is Phase.OWED)

    @property
    def is_kept(self) -> bool:
        """Whether it stands for state that is to stay although its cluster has gone."""
        spec = self.spec
        return self.status.phase is Phase.RETAINED or (spec.kept_for_owner and not spec.owner_gone)

    @property
    def settings_digest(self) -> str:
        """Equal for claims that reach their Redis in the same way, but for text in a manifest."""
        spec = self.spec
        return digest(spec.namespace_uid, spec.redis, msgspec.to_builtins(spec.access))

    @property
    def purgeable(self) -> Condition:
        return next(
            (c for c in self.status.conditions if c.type == PURGEABLE), Condition(PURGEABLE)
        )

    @property
    def is_at_risk(self) -> bool:
        return self.status.phase is Phase.ACTIVE and self.purgeable.status == "False"

    def is_failing(self, reason: str) -> bool:
        return (self.purgeable.status, self.purgeable.reason) == ("False", reason)

    @property
    def state(self) -> State:
        return State(_parse_address(self.spec.redis), self.spec.storage_namespace)

    @property
    def is_pinned(self) -> bool:
        return self.spec.storage_namespace != self.spec.cluster.uid

    @property
    def service_name(self) -> ServiceName | None:
        return service_name(self.qualified(self.state.address.host))

    def qualified(self, host: str) -> str:
        """`pod.service` looks like any other host, unless that Service is known to be at home."""
        home, service = self.spec.cluster.namespace, self.spec.service
        is_pod = service and (service.namespace, [service.name]) == (home, host.split(".")[1:])
        return f"{host}.{home}.svc" if is_pod else host

    @property
    def has_job(self) -> bool:
        """One that was created, and is not being cancelled."""
        return bool(self.status.job and self.status.job.uid and not self.status.job.cancelled)

    @property
    def is_awaited(self) -> bool:
        """Whether its cluster lives or waits for it, so that annotations can still matter."""
        return self.status.phase in (Phase.ACTIVE, Phase.CLEANING) and not self.status.settled

    @property
    def lets_cluster_go(self) -> bool:
        """Whether everything that must precede the cluster's release has been said and done."""
        return not self.is_awaited and not self.status.failed

    @property
    def is_queued(self) -> bool:
        is_open = self.status.phase in (Phase.CLEANING, Phase.OWED) and not self.status.job
        return is_open and self.status.queued and bool(self.status.next_attempt)

    @property
    def visit(self) -> Work:
        is_timely = self.status.phase is Phase.CLEANING
        return Work(self.spec.redis, self.spec.cluster.namespace, is_late=not is_timely)

    def is_due(self, now: float) -> bool:
        return (parse_time(self.status.next_attempt) or 0) <= now

    def time_in_phase(self, now: float) -> float:
        return now - (parse_time(self.status.since) or now)

    def policy(self, settings: Settings) -> Policy:
        spec = self.spec
        is_job = spec.owner and spec.owner.kind == "RayJob"
        asked = decide_policy(
            spec.annotations,
            spec.owner_annotations,
            settings,
            owner_gone=spec.owner_gone,
            attempt=spec.attempt or (Attempt.UNKNOWN if is_job else Attempt.NONE),
        )
        if spec.purge_asked:
            return replace_choice(asked, mode=Mode.BEST_EFFORT, is_on_failure=False)
        if spec.retention:
            span = spec.retention.span(asked.retain_for)
            kept = replace_choice(asked, mode=Mode.RETAIN, retain_for=span, is_on_failure=False)
            return replace_choice(kept, is_retain_explicit=True)
        return asked

    def entering(self, phase: Phase, now: float) -> Self:
        since = format_time(now, precise=True)
        moved = self.having(phase=phase, since=since, next_attempt="")
        return self if phase is self.status.phase else moved

    def with_error(self, message: str) -> Self:
        is_same = message[:600] == self.status.last_error
        return self if is_same else self.having(last_error=message[:600], public_error="")

    @property
    def error_for_tenant(self) -> str:
        return self.status.last_error and (self.status.public_error or self.status.last_error)

    def due_at(self, instant: float) -> Self:
        return self.having(
            next_attempt=format_time(instant, precise=True), queued=False, routine=False
        )


def claim_name(cluster: Obj, state: State) -> str:
    identity = digest(uid_of(cluster), state.address.url, state.storage_namespace, length=12)
    return derived_name(name_of(cluster), identity)
