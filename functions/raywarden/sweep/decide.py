"""What the sweep finds out of line. It takes one object at a time, and keeps little of each."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from heapq import nsmallest
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from raywarden.cleanup.decide.finalizers import owner_step, reason_to_give_up
from raywarden.cleanup.decide.record import with_all_recorded
from raywarden.cleanup.decide.restores import is_owner
from raywarden.cleanup.decide.step import next_step
from raywarden.cleanup.model import Claim, Obstacle, Phase, Snapshot, Wait
from raywarden.cleanup.model.claim_body import is_filed
from raywarden.cleanup.model.usage import needs_a_function, scans_in, states
from raywarden.cleanup.model.wishes import recorded_annotations
from raywarden.platform import names
from raywarden.platform.eventing.hints import SCAN_KIND
from raywarden.platform.kube.objects import (
    Obj,
    digest,
    finalizers_of,
    is_deleting,
    label_of,
    mapping,
    name_of,
    namespace_of,
    owner_of,
    text,
    uid_of,
)
from raywarden.platform.names import Function, Reason
from raywarden.platform.settings import Mode, ServeMode, Settings
from raywarden.platform.shares import THREADS
from raywarden.ray.fault_tolerance import may_name_redis
from raywarden.ray.lineage import owner_named
from raywarden.serve.config import serve_mode, unsettled_because
from raywarden.worker_groups.baseline import Baseline, read_baseline
from raywarden.worker_groups.decide import needs_a_look

_HEAD_LABELS = {names.RAY_NODE_TYPE_LABEL: "head"}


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


@dataclass
class Tally:
    claims: Counter[Phase] = field(default_factory=Counter)
    oldest: dict[Phase, float] = field(default_factory=dict)
    stuck: Counter[Mode] = field(default_factory=Counter)
    key_ttl_failures: int = 0
    at_risk: int = 0
    lost: int = 0
    draining: int = 0


class Survey:
    """Give it the claims; baselines, heads and owners; then the clusters; then call `finish`."""

    def __init__(self, settings: Settings, now: float) -> None:
        self.tally = Tally()
        self.first_crash: Exception | None = None
        self._settings = settings
        self._now = now
        # By namespace and cluster name.
        self._claims: dict[tuple[str, str], list[Claim]] = {}
        self._heads: dict[tuple[str, str], list[Obj]] = {}
        # By kind, namespace and name.
        self._owners: dict[tuple[str, str, str], Obj] = {}
        # By UID: of the cluster, and of the owner.
        self._baselines: dict[str, Baseline] = {}
        self._awaited: dict[str, list[Claim]] = {}
        self._revisits: set[Revisit] = set()
        # By server, and by whether they are queued: the claims that take turns.
        self._turns: dict[tuple[str, bool], list[tuple[bool, str, Revisit]]] = {}

    def add_claim(self, body: Obj) -> None:
        spec = {key: value for key, value in mapping(body, "spec").items() if key != "access"}
        kept = _trimmed(body, "name", "uid", "creationTimestamp", "deletionTimestamp", "finalizers")
        claim = Claim.read(kept | {"spec": spec, "status": body.get("status")})
        if not is_filed(replace(claim, stored=body)):
            self._send(Urgency.DUE, Function.FINALIZER_CLEANUP, body)
        self.tally.at_risk += claim.is_at_risk
        self.tally.lost += bool(claim.status.lost)
        self.tally.claims[claim.status.phase] += 1
        self.tally.key_ttl_failures += claim.status.key_ttl_failed
        # Nobody need act on a claim whose Redis was uninstalled, or whose owner is suspended.
        is_calm = claim.status.obstacle == Obstacle.SERVICE_GONE or claim.spec.kept_for_owner
        age = 0 if is_calm else claim.time_in_phase(self._now)
        self.tally.oldest[claim.status.phase] = max(
            age, self.tally.oldest.get(claim.status.phase, 0)
        )
        self._claims.setdefault((claim.spec.cluster.namespace, claim.spec.cluster.name), []).append(
            claim
        )
        if claim.spec.owner and claim.needs_its_owner:
            self._awaited.setdefault(claim.spec.owner.uid, []).append(claim)

    def overdue(self, cluster: Obj) -> Revisit | None:
        """From the claims and a cluster's metadata alone. `add_cluster` finds what that misses."""
        namespace, name = namespace_of(cluster), name_of(cluster)
        claims = tuple(self._claims.get((namespace, name), ()))
        snapshot = Snapshot(self._settings, namespace, name, cluster, claims=claims)
        if snapshot.own_claims and reason_to_give_up(snapshot, self._now):
            return _revisit(Urgency.DEADLINE, Function.CLEANUP_DEADLINE, cluster)
        return None

    def add_baseline(self, revision: Obj) -> None:
        if baseline := read_baseline(revision):
            self._baselines[text(owner_of(revision, "RayCluster"), "uid")] = baseline

    def add_request(self, view: Obj) -> None:
        self._send(Urgency.DUE, Function.FINALIZER_CLEANUP, view)

    def add_scans(self, config_map: Obj) -> None:
        for name, scan in scans_in(config_map).items():
            if needs_a_function(*scan, self._now):
                place = (SCAN_KIND, namespace_of(config_map), name)
                self._revisits.add(Revisit(Urgency.DUE, Function.FINALIZER_CLEANUP, *place))

    def sizes(self) -> Counter[Phase]:
        """Before any cluster is added."""
        total = Counter[Phase]()
        for claim, size in states(chain.from_iterable(self._claims.values())):
            total[claim.status.phase] += size.bytes or 0
        return total

    def add_head(self, pod: Obj) -> None:
        name = text(owner_of(pod, "RayCluster"), "name") or label_of(pod, names.RAY_CLUSTER_LABEL)
        head = _trimmed(pod, "name", "uid", "ownerReferences", "finalizers", "deletionTimestamp")
        head["metadata"]["labels"] = _HEAD_LABELS
        self._heads.setdefault((namespace_of(pod), name), []).append(head)

    def add_owner(self, owner: Obj) -> None:
        kept = _trimmed(
            owner, "name", "uid", "finalizers", "creationTimestamp", "deletionTimestamp"
        )
        kept["metadata"]["labels"] = mapping(owner, "metadata", "labels")
        kept["metadata"]["annotations"] = recorded_annotations(owner)
        self._owners[owner["kind"], namespace_of(owner), name_of(owner)] = kept
        step = owner_step(
            owner, self._settings, awaited=self._awaited.get(uid_of(owner), []), clusters=[]
        )
        if not isinstance(step, Wait) and is_deleting(owner):
            self._send(Urgency.DEADLINE, Function.CLEANUP_DEADLINE, owner)
        elif not isinstance(step, Wait):
            self._send(Urgency.UNCLAIMED, Function.FINALIZER_CLEANUP, owner)
        if owner["kind"] == "RayService" and self._watches(owner) and not unsettled_because(owner):
            mode, _ = serve_mode(owner, self._settings.default_serve_config)
            if mode is not ServeMode.OFF:
                self._send(Urgency.SERVE, Function.SERVE_CONFIG, owner)

    def add_cluster(self, cluster: Obj) -> None:
        baseline = self._baselines.get(uid_of(cluster))
        self.tally.draining += bool(baseline and baseline.drains)
        if self._watches(cluster) and needs_a_look(cluster, baseline):
            # No event tells of a Ray node that has become empty, so a drain is not paced.
            urgency = Urgency.DUE if baseline and baseline.is_busy else Urgency.UNCLAIMED
            self._send(urgency, Function.WORKER_GROUP_GUARD, cluster)
        key = (namespace_of(cluster), name_of(cluster))
        is_unlisted = may_name_redis(cluster, by_import=False) and key not in self._claims
        if is_unlisted and self._watches(cluster) and not is_deleting(cluster):
            self._send(Urgency.UNCLAIMED, Function.FINALIZER_CLEANUP, cluster)
        self._judge(*key, cluster)

    def finish(self) -> list[Revisit]:
        """Most urgent first."""
        for namespace, name in list(self._claims):
            self._judge(namespace, name, None)
        for (_, is_queued), waiting in self._turns.items():
            chosen = nsmallest(1 if is_queued else THREADS.late, waiting)
            self._revisits.update(revisit for *_, revisit in chosen)
        return sorted(self._revisits)

    def _judge(self, namespace: str, name: str, cluster: Obj | None) -> None:
        """Out of line is whatever finalizer_cleanup would not simply wait for."""
        claims, ref = tuple(self._claims.pop((namespace, name), ())), owner_named(cluster)
        owner = self._owners.get((text(ref, "kind"), namespace, text(ref, "name")))
        later = {
            claim.name: found
            for claim in claims
            if claim.spec.owner
            and (
                found := self._owners.get((claim.spec.owner.kind, namespace, claim.spec.owner.name))
            )
            and is_owner(found, claim, self._settings)
        }
        snapshot = with_all_recorded(
            Snapshot(
                self._settings,
                namespace,
                name,
                cluster,
                claims=claims,
                owner=owner if ref.get("uid") in (None, uid_of(owner)) else None,
                later_owners=later,
                pods=tuple(self._heads.pop((namespace, name), ())),
            )
        )
        about = cluster or {
            "kind": "RayCluster",
            "metadata": {"namespace": namespace, "name": name},
        }
        if reason := reason_to_give_up(snapshot, self._now):
            self._send(Urgency.DEADLINE, Function.CLEANUP_DEADLINE, about)
            self.tally.stuck[snapshot.policy.mode] += reason is Reason.DEADLINE_EXCEEDED
        # Lists do not show what KubeRay's Job is doing.
        is_shared = snapshot.is_waiting and names.KUBERAY_FINALIZER in finalizers_of(cluster)
        # A namespace's pods go before its Secrets, whose copy may be out of date.
        may_lose_secrets = (
            snapshot.is_live and snapshot.own_claims and any(map(is_deleting, snapshot.owned_pods))
        )
        patient, rest = [each for each in snapshot.claims if self._takes_turns(each)], snapshot
        for claim in patient:
            rest = rest.learn(claim, is_finished=True)
        if reason or is_shared or may_lose_secrets or self._has_step(rest):
            is_due = not cluster or any(claim.is_due(self._now) for claim in snapshot.claims)
            urgency = Urgency.DUE if is_due else Urgency.UNCLAIMED
            self._send(
                Urgency.DELETION if snapshot.is_waiting else urgency,
                Function.FINALIZER_CLEANUP,
                about,
            )
        elif patient and self._has_step(snapshot):
            claim = min(patient, key=lambda each: each.is_queued)
            # By lot, so that a claim that makes no headway keeps no other from its turn.
            turn = (not claim.is_awaited, digest(claim.name, self._now))
            revisit = _revisit(Urgency.DUE, Function.FINALIZER_CLEANUP, about)
            self._turns.setdefault((claim.spec.redis, claim.is_queued), []).append((*turn, revisit))

    def _takes_turns(self, claim: Claim) -> bool:
        """Whether its next attempt may wait for others on its server."""
        is_late = claim.status.phase is Phase.OWED and not (
            claim.status.job or claim.status.holds_heads_until
        )
        return (
            (claim.is_queued or is_late)
            and claim.is_due(self._now)
            and not is_deleting(claim.stored)
        )

    def _has_step(self, snapshot: Snapshot) -> bool:
        try:
            return not isinstance(next_step(snapshot, self._now), Wait)
        except Exception as error:
            # One cluster that the decision trips over must not cost every other its deadline.
            self.first_crash = self.first_crash or error
            return True

    def _watches(self, obj: Obj) -> bool:
        return self._settings.watches(namespace_of(obj))

    def _send(self, urgency: Urgency, function: Function, obj: Obj) -> None:
        self._revisits.add(_revisit(urgency, function, obj))


def _revisit(urgency: Urgency, function: Function, obj: Obj) -> Revisit:
    version = f"{uid_of(obj)} {text(obj, 'metadata', 'resourceVersion')}"
    return Revisit(urgency, function, obj["kind"], namespace_of(obj), name_of(obj), version)


def _trimmed(obj: Obj, *kept: str) -> Obj:
    metadata = mapping(obj, "metadata")
    return {
        "apiVersion": obj.get("apiVersion"),
        "kind": obj.get("kind"),
        "metadata": {key: metadata[key] for key in kept if key in metadata},
    }
