"""The RedisClaim: one cluster keeps state under one storage namespace on one Redis."""

import math
import shlex
from collections.abc import Iterable
from dataclasses import replace as replace_choice
from functools import lru_cache
from typing import Any, Self

import msgspec
from msgspec import field
from msgspec.structs import replace

from raywarden.cleanup.claim_parts import (
    Condition,
    Job,
    JobStage,
    Obstacle,
    Outcome,
    Phase,
    Ref,
    Spec,
)
from raywarden.cleanup.policy import Policy, decide_policy
from raywarden.platform.kube.objects import (
    Obj,
    created_at,
    digest,
    finalizers_of,
    generation_of,
    is_deleting,
    mapping,
    name_of,
    namespace_of,
    text,
    uid_of,
)
from raywarden.platform.kube.stored import encode_over
from raywarden.platform.names import CLAIM_FINALIZER, derived_name
from raywarden.platform.redis.addresses import ServiceName, parse_address, service_name
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.settings import Mode, Settings
from raywarden.platform.times import DAY, format_time, parse_time
from raywarden.ray.fault_tolerance import State, head_digest
from raywarden.ray.ownership import KnownHead, OwnHeads, any_head_of

API_VERSION = "raywarden.dev/v1alpha1"
# Digests, because neither a name nor a storage namespace need be a valid label value.
_CLUSTER_LABEL = "raywarden.dev/cluster"
_STORAGE_LABEL = "raywarden.dev/storage"
_OWNER_LABEL = "raywarden.dev/owner"
_SETTINGS_LABEL = "raywarden.dev/redis-settings"
_HOLDS_LABEL = "raywarden.dev/holds-heads"
_QUEUE_LABEL = "raywarden.dev/queue"
HAS_JOB_LABEL = "raywarden.dev/has-job"
PURGEABLE = "Purgeable"
UNFILED = f"!{_STORAGE_LABEL}"
_MOST_KNOWN_HEADS = 64
_MOST_COPIES = 8
_parse_address = lru_cache(1024)(parse_address)


class Claim(Spec, frozen=True):
    """The spec's fields, then the status's. `stored` is the object as it was read, if it was."""

    phase: Phase = Phase.ACTIVE
    since: str = ""
    deadline: str = ""
    last_error: str = ""
    attempts: int = 0
    next_attempt: str = ""
    # That attempt waits until the server answers, or has room for a Job.
    queued: bool = False
    deleted_by: str = ""
    route: str = ""
    failed: bool = False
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
    is_wait_reported: bool = field(default=False, name="waitReported")
    # When the end of the retention was announced, and for when.
    expiry_warned_at: str = ""
    expiry_announced: str = ""
    # When the state was last said to be kept, and how it has since been found missing.
    kept_at: str = ""
    lost: str = ""
    # A digest of the view as it was last written.
    published: str = ""
    name: str = ""
    stored: Obj = {}
    _as_read: Any = None

    @classmethod
    def read(cls, body: Obj) -> Self:
        fields = mapping(body, "spec") | mapping(body, "status") | {"name": name_of(body)}
        fields.setdefault("phase", Phase.RETAINED if fields.get("retained") else Phase.ACTIVE)
        try:
            claim = msgspec.convert(fields, cls)
        except msgspec.ValidationError:
            # The CRD checks all but this, and a claim that was edited by hand must stall no other.
            claim = msgspec.convert(fields | {"access": {}}, cls)
        return replace(claim, stored=body, _as_read=claim)

    @classmethod
    def draft(cls, cluster: Obj, state: State, now: float) -> Self:
        ref = Ref(name_of(cluster), uid_of(cluster), namespace_of(cluster))
        since, name = format_time(now, precise=True), claim_name(cluster, state)
        bare = cls(ref, state.address.url, state.storage_namespace, since=since, name=name)
        began = text(cluster, "metadata", "creationTimestamp")
        return replace(bare, heads_began_at=began, attached=True)

    def sections(self) -> Obj:
        """The spec and the status. Fields that this version does not know are written back."""
        stored = mapping(self.stored, "spec") | mapping(self.stored, "status")
        earlier = replace(self._as_read, name="") if self.stored else None
        own_uid = self.claim_uid or uid_of(self.stored)
        bare = replace(self, name="", stored={}, _as_read=None, claim_uid=own_uid)
        bare = replace(bare, retained=self.phase is Phase.RETAINED)
        fields = encode_over(stored, earlier, bare)
        in_spec = {*Spec.__struct_encode_fields__, *mapping(self.stored, "spec")}
        spec = {key: fields.pop(key) for key in in_spec & fields.keys()}
        return {"spec": spec, "status": fields | {"phase": self.phase}}

    def body(self, system_namespace: str) -> Obj:
        labels = mapping(self.stored, "metadata", "labels") | self._index
        labels[_SETTINGS_LABEL] = self.settings_digest
        passing = {
            _HOLDS_LABEL: self.holds_heads_until and "true",
            HAS_JOB_LABEL: self.job and "true",
            _QUEUE_LABEL: self.is_queued and digest(self.redis),
        }
        labels = {key: value for key, value in labels.items() if key not in passing}
        labels |= {key: value for key, value in passing.items() if value}
        identity = {"name": self.name, "namespace": system_namespace, "labels": labels}
        finalizers = [each for each in finalizers_of(self.stored) if each != CLAIM_FINALIZER]
        # Nothing else would notice that the only record of some keys is being deleted.
        is_guarded = self.is_guarded or not (self.is_awaited or self.is_deleted)
        finalizers += [CLAIM_FINALIZER] if is_guarded and not self.settled else []
        marks = {"finalizers": finalizers} if finalizers or self.is_guarded else {}
        return self.stored | {
            "apiVersion": API_VERSION,
            "kind": "RedisClaim",
            "metadata": mapping(self.stored, "metadata") | identity | marks,
            **self.sections(),
        }

    @property
    def _index(self) -> dict[str, str]:
        return {
            _CLUSTER_LABEL: digest(self.cluster.namespace, self.cluster.name),
            _STORAGE_LABEL: digest(self.storage_namespace),
            **({_OWNER_LABEL: digest(self.owner.uid)} if self.owner else {}),
        }

    @property
    def is_filed(self) -> bool:
        """Whether it has the labels that it is found by. A backup tool may drop them."""
        return self._index.items() <= mapping(self.stored, "metadata", "labels").items()

    @property
    def as_stored(self) -> Self:
        as_read: Self = self._as_read
        return as_read

    @property
    def is_unsaved(self) -> bool:
        return not self.stored or replace(self, stored={}, _as_read=None) != self._as_read

    @property
    def has_started(self) -> bool:
        """Whether its cluster has had a head pod."""
        return bool(self.head_pods or self.heads_ended_at or self.known_heads)

    @property
    def is_guarded(self) -> bool:
        return CLAIM_FINALIZER in finalizers_of(self.stored)

    @property
    def is_deleted(self) -> bool:
        return is_deleting(self.stored)

    @property
    def is_restored(self) -> bool:
        return self.claim_uid not in ("", uid_of(self.stored))

    def restore_ends(self, settings: Settings) -> float:
        """Until then, a cluster or a Service that is missing may only be late."""
        restored = created_at(self.stored) + settings.restore_grace if self.is_restored else 0
        return max(restored, parse_time(self.held_until) or 0)

    def lacks_last_word(self, settings: Settings, now: float) -> bool:
        """Of a cluster that is missing: whether it went where raywarden could not see it go."""
        has_owner_vanished = self.kept_for_owner and self.owner_gone and not self.owner_deleted_at
        if self.purge_asked or self.unswitched or (self.deleted_at and not has_owner_vanished):
            return False
        if self.is_restored:
            return now >= self.restore_ends(settings)
        return not self.attached and (self.phase is Phase.ACTIVE or has_owner_vanished)

    @property
    def needs_its_owner(self) -> bool:
        """Whether the owner's last annotations can still matter."""
        return self.is_awaited or (self.kept_for_owner and self.phase is Phase.OWED)

    @property
    def is_kept(self) -> bool:
        """Whether it stands for state that is to stay although its cluster has gone."""
        return self.phase is Phase.RETAINED or (self.kept_for_owner and not self.owner_gone)

    @property
    def settings_digest(self) -> str:
        """Equal for claims that reach their Redis in the same way, but for text in a manifest."""
        return digest(self.namespace_uid, self.redis, msgspec.to_builtins(self.access))

    @property
    def purgeable(self) -> Condition:
        return next((c for c in self.conditions if c.type == PURGEABLE), Condition(PURGEABLE))

    @property
    def is_at_risk(self) -> bool:
        return self.phase is Phase.ACTIVE and self.purgeable.status == "False"

    def is_failing(self, reason: str) -> bool:
        return (self.purgeable.status, self.purgeable.reason) == ("False", reason)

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

    @property
    def is_queued(self) -> bool:
        is_open = self.phase in (Phase.CLEANING, Phase.OWED) and not self.job
        return is_open and self.queued and bool(self.next_attempt)

    def is_due(self, now: float) -> bool:
        return (parse_time(self.next_attempt) or 0) <= now

    def time_in_phase(self, now: float) -> float:
        return now - (parse_time(self.since) or now)

    def policy(self, settings: Settings) -> Policy:
        annotations = (self.annotations, self.owner_annotations)
        asked = decide_policy(*annotations, settings, owner_gone=self.owner_gone)
        return replace_choice(asked, mode=Mode.BEST_EFFORT) if self.purge_asked else asked

    def entering(self, phase: Phase, now: float) -> Self:
        since = format_time(now, precise=True)
        moved = replace(self, phase=phase, since=since, next_attempt="")
        return self if phase is self.phase else moved

    def with_outcome(self, outcome: Outcome) -> Self:
        return replace(self, failed=outcome is Outcome.FAILED, settled=outcome is Outcome.SETTLED)

    def with_error(self, message: str) -> Self:
        is_same = message[:600] == self.last_error
        return self if is_same else replace(self, last_error=message[:600], public_error="")

    @property
    def error_for_tenant(self) -> str:
        return self.last_error and (self.public_error or self.last_error)

    def expires_at(self, settings: Settings) -> float | None:
        """When retained state is purged. Its Warning always comes `notice` before that."""
        if not (span := self.policy(settings).retain_for) or self.phase is not Phase.RETAINED:
            return None
        due = (parse_time(self.deleted_at or self.since) or created_at(self.stored)) + span
        return max(due, (parse_time(self.expiry_warned_at) or 0) + notice(span))

    def due_at(self, instant: float) -> Self:
        return replace(self, next_attempt=format_time(instant, precise=True), queued=False)

    def having_seen(self, cluster: Obj) -> Self:
        """An autoscaler's step raises the generation too, and is not worth a write."""
        if (head := head_digest(cluster)) == self.observed_head:
            return self
        return replace(self, observed_head=head, observed_generation=generation_of(cluster))

    def has_missed_an_edit(self, cluster: Obj) -> bool:
        """Of a deleted cluster. An earlier release noted only the generation, which that raised."""
        if self.observed_head:
            return self.observed_head != head_digest(cluster)
        return generation_of(cluster) > self.observed_generation + 1

    def with_heads(self, heads: list[Obj]) -> Self:
        refs = [Ref(name_of(pod), uid_of(pod)) for pod in sorted(heads, key=name_of)]
        seen = (KnownHead(name_of(pod), text(pod, "status", "podIP")) for pod in heads[:16])
        ended = "" if heads else self.heads_ended_at
        return replace(self.knowing(seen), head_pods=tuple(refs[:16]), heads_ended_at=ended)

    def knowing(self, heads: Iterable[KnownHead]) -> Self:
        every = dict.fromkeys((*self.known_heads, *heads))
        placed = {head.name for head in every if head.ip}
        known = tuple(head for head in every if head.ip or head.name not in placed)
        return replace(self, known_heads=known[-_MOST_KNOWN_HEADS:])

    def seen_on(self, server: ServerIdentity) -> Self:
        """With the server that has the keys now. One that was up beside it may have a copy."""
        left = (self.server,) if self.server and self.server.is_another(server) else ()
        copies = tuple(each for each in (*self.left_on, *left) if not each.is_same(server))
        selector = self.service.selector if self.service else ""
        return replace(self, server=server, seen_behind=selector, left_on=copies[-_MOST_COPIES:])

    def to_be_looked_at(self, now: float) -> Self:
        return replace(self, kept_at=format_time(now, precise=True), probed="")

    def bequest(self, heir: "Claim", now: float) -> "Claim":
        """`heir`, with what it must know to answer for this claim's state."""
        return heir.told_of(self.knowing([any_head_of(self.cluster.name)]).to_be_looked_at(now))

    def told_of(self, news: "Claim") -> Self:
        """With what another cluster's cleanup has learnt about the state."""
        servers = filter(None, (self.server, news.server))
        return replace(
            self.knowing(news.known_heads),
            heads_began_at=min(self.heads_began_at, news.heads_began_at),
            heads_ended_at=self.heads_ended_at and max(self.heads_ended_at, news.heads_ended_at),
            contested=self.contested or news.contested,
            key_ttl=self.key_ttl or news.key_ttl,
            server=max(servers, key=lambda each: each.seen_at, default=None),
            has_nodes=self.has_nodes or news.has_nodes,
            left_on=tuple(dict.fromkeys((*self.left_on, *news.left_on)))[-_MOST_COPIES:],
            kept_at=max(self.kept_at, news.kept_at),
            probed="" if news.kept_at > self.kept_at else self.probed,
        )

    def noting_heads_ended(self, now: float) -> Self:
        is_news = not (self.head_pods or self.heads_ended_at)
        return replace(self, heads_ended_at=format_time(now, precise=True)) if is_news else self

    def own_heads(self, peers: Iterable["Claim"] = ()) -> OwnHeads:
        """With those of the other claims on the state."""
        claims = (*peers, self)
        heads = (h for c in claims for h in (any_head_of(c.cluster.name), *c.known_heads))
        ends = (parse_time(claim.heads_ended_at) or math.inf for claim in claims)
        began = min(parse_time(claim.heads_began_at) or 0 for claim in claims)
        is_contested = self.contested or self.obstacle in (Obstacle.WRITER, Obstacle.TAKEN_OVER)
        return OwnHeads(tuple(dict.fromkeys(heads)), max(ends), is_contested, began)

    def no_longer_retained(self, now: float) -> Self:
        freed = replace(self, purge_asked=True, lost="", obstacle="", last_error="")
        return freed.entering(Phase.OWED, now)

    def describe_state(self) -> str:
        return str(self.state)

    def purge_command(self) -> str:
        address, storage = shlex.quote(self.state.address.url), shlex.quote(self.storage_namespace)
        own = self.own_heads()
        guard = ownership_options(replace(own, known=(own.known[0], *own.known[1:][-3:])))
        command = f"raywarden purge --address={address} --storage-namespace={storage}"
        return " ".join([command, *map(shlex.quote, guard)])


def notice(retain_for: int) -> float:
    return min(DAY, retain_for / 2)


def ownership_options(own: OwnHeads) -> list[str]:
    """As `raywarden purge` takes them."""
    options = [f"--own-head={head.name}{head.ip and '='}{head.ip}" for head in own.known]
    options += [f"--own-heads-began={format_time(own.began_at)}"] if own.began_at else []
    options += [f"--own-heads-ended={format_time(own.ended_at)}"] if own.ended_at < math.inf else []
    return options + (["--contested"] if own.is_contested else [])


def cluster_selector(namespace: str, name: str) -> str:
    return f"{_CLUSTER_LABEL}={digest(namespace, name)}"


def storage_selector(storage: str) -> str:
    return f"{_STORAGE_LABEL}={digest(storage)}"


def settings_selector(claim: Claim) -> str:
    return f"{_SETTINGS_LABEL}={claim.settings_digest}"


def queue_selector(claim: Claim) -> str:
    return f"{_QUEUE_LABEL}={digest(claim.redis)}"


def owner_selector(uid: str) -> str:
    return f"{_OWNER_LABEL}={digest(uid)}"


def claim_name(cluster: Obj, state: State) -> str:
    identity = digest(uid_of(cluster), state.address.url, state.storage_namespace, length=12)
    return derived_name(name_of(cluster), identity)
