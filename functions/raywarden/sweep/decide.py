"""What the sweep finds out of line. It takes one object at a time, and keeps little of each."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.messages import reason_to_give_up
from raywarden.cleanup.policy import decide_policy, recorded_annotations
from raywarden.platform import names
from raywarden.platform.names import Function, Reason
from raywarden.platform.objects import (
    Obj,
    finalizers_of,
    generation_of,
    integer,
    is_deleting,
    is_held,
    label_of,
    mapping,
    name_of,
    namespace_of,
    owner_of,
    text,
    uid_of,
)
from raywarden.platform.settings import Mode, ServeMode, Settings
from raywarden.ray.fault_tolerance import is_managed_elsewhere, is_our_business, wants_claim
from raywarden.serve.config import serve_mode, unsettled_because
from raywarden.worker_groups.baseline import read_baseline, watched_digest


class Urgency(IntEnum):
    DEADLINE = 0
    DELETION = 1
    DUE = 2
    # These two may be found again and again with nothing to be done, so they are paced.
    UNCLAIMED = 3
    SERVE = 4


class Revisit(NamedTuple):
    urgency: Urgency
    function: Function
    kind: str
    namespace: str
    name: str
    version: str = ""


class _Known(NamedTuple):
    """What the sweep keeps of a claim."""

    namespace: str
    cluster_name: str
    phase: Phase
    is_due: bool
    has_failed: bool
    generation: int
    annotations: dict[str, str]
    owner_annotations: dict[str, str]
    heads: frozenset[str]


@dataclass
class Tally:
    claims: Counter[Phase] = field(default_factory=Counter)
    oldest: dict[Phase, float] = field(default_factory=dict)
    stuck: Counter[Mode] = field(default_factory=Counter)
    key_ttl_failures: int = 0


class Survey:
    """Give it claims, baselines, heads and owners; then the clusters; then call `finish`."""

    def __init__(self, settings: Settings, now: float) -> None:
        self.tally = Tally()
        self._settings = settings
        self._now = now
        self._claims: dict[str, list[_Known]] = {}
        self._baselines: dict[str, str] = {}
        self._heads: dict[str, set[str]] = {}
        self._head_uids: set[str] = set()
        self._owners: dict[str, tuple[dict[str, str], bool]] = {}
        self._needed_owners: set[str] = set()
        self._revisits: set[Revisit] = set()

    def add_claim(self, claim: Claim) -> None:
        self.tally.claims[claim.phase] += 1
        self.tally.key_ttl_failures += claim.has_key_ttl_failure
        if claim.needs_its_owner:
            self._needed_owners.add(text(claim.spec, "owner", "uid"))
        age = claim.time_in_phase(self._now)
        self.tally.oldest[claim.phase] = max(age, self.tally.oldest.get(claim.phase, 0))
        self._claims.setdefault(claim.cluster_uid, []).append(
            _Known(
                namespace=claim.namespace,
                cluster_name=claim.cluster_name,
                phase=claim.phase,
                is_due=claim.is_due(self._now) or bool(claim.job) or claim.is_settled,
                has_failed=claim.has_failed,
                generation=integer(claim.status, "observedGeneration"),
                annotations=mapping(claim.spec, "annotations"),
                owner_annotations=mapping(claim.spec, "ownerAnnotations"),
                heads=frozenset(head["uid"] for head in claim.heads),
            )
        )

    def add_baseline(self, revision: Obj) -> None:
        if baseline := read_baseline(revision):
            self._baselines[text(owner_of(revision, "RayCluster"), "uid")] = baseline.watched

    def add_head(self, pod: Obj) -> None:
        self._head_uids.add(uid_of(pod))
        self._heads.setdefault(text(owner_of(pod, "RayCluster"), "uid"), set()).add(uid_of(pod))

    def add_owner(self, owner: Obj) -> None:
        is_ours = names.FINALIZER in finalizers_of(owner)
        self._owners[uid_of(owner)] = (recorded_annotations(owner), is_ours or is_deleting(owner))
        if is_deleting(owner) and is_ours:
            self._send(Urgency.DEADLINE, Function.CLEANUP_DEADLINE, owner)
        elif is_ours and uid_of(owner) not in self._needed_owners:
            self._send(Urgency.UNCLAIMED, Function.FINALIZER_CLEANUP, owner)
        if owner["kind"] == "RayService" and self._watches(owner) and not unsettled_because(owner):
            mode, _ = serve_mode(owner, self._settings.default_serve_config)
            if mode is not ServeMode.OFF:
                self._send(Urgency.SERVE, Function.SERVE_CONFIG, owner)

    def add_cluster(self, cluster: Obj) -> None:
        claims = self._claims.pop(uid_of(cluster), [])
        if is_deleting(cluster):
            self._add_deleted(cluster, claims)
            return
        is_guarded = self._watches(cluster) and not is_managed_elsewhere(cluster)
        if is_guarded and self._baselines.get(uid_of(cluster)) != watched_digest(cluster):
            self._send(Urgency.UNCLAIMED, Function.WORKER_GROUP_GUARD, cluster)
        if any(claim.is_due for claim in claims):
            self._send(Urgency.DUE, Function.FINALIZER_CLEANUP, cluster)
        elif self._differs(cluster, claims) if claims else is_guarded and wants_claim(cluster):
            self._send(Urgency.UNCLAIMED, Function.FINALIZER_CLEANUP, cluster)

    def finish(self) -> list[Revisit]:
        """Most urgent first."""
        for claims in self._claims.values():
            for claim in filter(self._is_ripe, claims):
                target = ("RayCluster", claim.namespace, claim.cluster_name)
                self._revisits.add(Revisit(Urgency.DUE, Function.FINALIZER_CLEANUP, *target))
        return sorted(self._revisits)

    def _differs(self, cluster: Obj, claims: list[_Known]) -> bool:
        owner = self._owners.get(text(owner_of(cluster, "RayService", "RayJob"), "uid"))
        return (
            names.FINALIZER not in finalizers_of(cluster)
            or not label_of(cluster, names.CLAIMED_LABEL)
            or any(
                claim.generation != generation_of(cluster)
                or claim.annotations != recorded_annotations(cluster)
                or not self._heads.get(uid_of(cluster), set()) <= claim.heads
                or owner not in (None, (claim.owner_annotations, True))
                for claim in claims
            )
        )

    def _add_deleted(self, cluster: Obj, claims: list[_Known]) -> None:
        if not (claims or is_our_business(cluster, self._settings)):
            return
        if not is_held(cluster):
            unseen = wants_claim(cluster) and not label_of(cluster, names.CLAIMED_LABEL)
            if any(map(self._is_ripe, claims)):
                self._send(Urgency.DUE, Function.FINALIZER_CLEANUP, cluster)
            elif unseen:
                self._send(Urgency.UNCLAIMED, Function.FINALIZER_CLEANUP, cluster)
            return
        self._send(Urgency.DELETION, Function.FINALIZER_CLEANUP, cluster)
        owner = self._owners.get(text(owner_of(cluster, "RayService", "RayJob"), "uid"))
        recorded = claims[0].owner_annotations if claims else {}
        policy = decide_policy(
            recorded_annotations(cluster),
            owner[0] if owner else recorded,
            self._settings,
            owner_gone=owner is None,
        )
        has_failed = any(claim.has_failed for claim in claims)
        if reason := reason_to_give_up(cluster, policy, self._now, has_failed=has_failed):
            self._send(Urgency.DEADLINE, Function.CLEANUP_DEADLINE, cluster)
            self.tally.stuck[policy.mode] += reason is Reason.DEADLINE_EXCEEDED

    def _is_ripe(self, claim: _Known) -> bool:
        """For a claim whose cluster no longer waits."""
        head_ended = claim.phase is Phase.OWED and not claim.heads <= self._head_uids
        return claim.is_due or head_ended or claim.phase in (Phase.ACTIVE, Phase.CLEANING)

    def _watches(self, obj: Obj) -> bool:
        return self._settings.watches(namespace_of(obj))

    def _send(self, urgency: Urgency, function: Function, obj: Obj) -> None:
        version = f"{uid_of(obj)} {text(obj, 'metadata', 'resourceVersion')}"
        target = (obj["kind"], namespace_of(obj), name_of(obj))
        self._revisits.add(Revisit(urgency, function, *target, version))
