"""What the sweep finds out of line, from the outlines alone."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from heapq import nsmallest
from itertools import chain
from typing import NamedTuple

from raywarden.cleanup.decide.finalizers import owner_step, reason_to_give_up
from raywarden.cleanup.decide.record import with_all_recorded
from raywarden.cleanup.decide.restores import is_owner
from raywarden.cleanup.decide.step import next_step
from raywarden.cleanup.model import Claim, Obstacle, Phase, Snapshot, Wait
from raywarden.cleanup.model.usage import needs_a_function, scans_in, states
from raywarden.platform import names
from raywarden.platform.eventing.hints import CLAIM_KIND, SCAN_KIND, VIEW_KIND
from raywarden.platform.kube.objects import (
    Obj,
    digest,
    finalizers_of,
    is_deleting,
    name_of,
    namespace_of,
    uid_of,
)
from raywarden.platform.names import Function, Reason
from raywarden.platform.settings import Mode, Settings
from raywarden.platform.shares import THREADS
from raywarden.platform.times import parse_time
from raywarden.ray.lineage import owner_named
from raywarden.sweep import outlines
from raywarden.worker_groups.decide import needs_a_look

# A namespace and a cluster's name.
Place = tuple[str, str]
# By UID, the live clusters that were in line, and all that this was judged from.
Resting = dict[str, tuple[object, ...]]

# Routine looks wait for one another, so that their function can scale to zero in between.
_ROUTINE_WAITS, _ROUTINE_BATCH = 600, 100


class Urgency(IntEnum):
    DEADLINE = 0
    DELETION = 1
    DUE = 2
    # These two may be found again and again with nothing to be done, so they are paced.
    UNCLAIMED = 3
    SERVE = 4


Finding = tuple[Urgency, Function]


class Revisit(NamedTuple):
    urgency: Urgency
    function: Function
    kind: str
    namespace: str
    name: str
    version: str = ""

    @property
    def target(self) -> tuple[Function, str, str, str]:
        return self.function, self.kind, self.namespace, self.name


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
    """Give it the claims, heads and baselines; the owners; then the clusters; then `finish`."""

    def __init__(self, settings: Settings, now: float, rested: Resting | None = None) -> None:
        self.tally = Tally()
        self.resting: Resting = {}
        self.first_crash: Exception | None = None
        self._settings, self._now, self._rested = settings, now, rested or {}
        self._claims: dict[Place, list[Claim]] = {}
        self._heads: dict[Place, list[outlines.Head]] = {}
        self._present: set[Place] = set()
        # By kind, namespace and name.
        self._owners: dict[tuple[str, str, str], outlines.Owner] = {}
        # By UID: of the cluster, and of the owner.
        self._baselines: dict[str, outlines.Groups] = {}
        self._awaited: dict[str, list[Claim]] = {}
        self._revisits: set[Revisit] = set()
        # By server, and by whether they are queued: the claims that take turns.
        self._turns: dict[tuple[str, bool], list[tuple[bool, str, Revisit]]] = {}
        # Each with the time since which it is due.
        self._routine: list[tuple[float, Revisit]] = []

    def add(
        self,
        claims: Iterable[outlines.Held] = (),
        heads: Iterable[outlines.Head] = (),
        baselines: Iterable[outlines.Groups] = (),
    ) -> None:
        for held in claims:
            self._add_claim(held.claim)
            if not held.is_filed:
                self._ask(CLAIM_KIND, self._settings.namespace, held.claim.name)
        for head in heads:
            self._heads.setdefault((head.namespace, head.name), []).append(head)
        self._baselines |= {each.cluster_uid: each for each in baselines}

    def _add_claim(self, claim: Claim) -> None:
        tally, status, ref = self.tally, claim.status, claim.spec.cluster
        tally.at_risk += claim.is_at_risk
        tally.lost += bool(status.lost)
        tally.claims[status.phase] += 1
        tally.key_ttl_failures += status.key_ttl_failed
        # Nobody need act on a claim whose Redis was uninstalled, or whose owner is suspended.
        is_calm = status.obstacle == Obstacle.SERVICE_GONE or claim.spec.kept_for_owner
        age = 0 if is_calm else claim.time_in_phase(self._now)
        tally.oldest[status.phase] = max(age, tally.oldest.get(status.phase, 0))
        self._claims.setdefault((ref.namespace, ref.name), []).append(claim)
        if claim.spec.owner and claim.needs_its_owner:
            self._awaited.setdefault(claim.spec.owner.uid, []).append(claim)

    def overdue(self, cluster: Obj) -> Revisit | None:
        """From the claims and a cluster's metadata alone. `add_cluster` finds what that misses."""
        place = namespace_of(cluster), name_of(cluster)
        claims = tuple(self._claims.get(place, ()))
        snapshot = Snapshot(self._settings, *place, cluster, claims=claims)
        if snapshot.own_claims and reason_to_give_up(snapshot, self._now):
            return Revisit(Urgency.DEADLINE, Function.CLEANUP_DEADLINE, "RayCluster", *place)
        return None

    def add_requests(self, views: Iterable[outlines.Outline], scans: Obj) -> None:
        for view in views:
            self._ask(VIEW_KIND, view.namespace, view.name)
        for name, scan in scans_in(scans).items():
            if needs_a_function(*scan, self._now):
                self._ask(SCAN_KIND, namespace_of(scans), name)

    def sizes(self) -> Counter[Phase]:
        total = Counter[Phase]()
        for claim, size in states(chain.from_iterable(self._claims.values())):
            total[claim.status.phase] += size.bytes or 0
        return total

    def add_owners(
        self, owners: Iterable[outlines.Owner], timers: Iterable[outlines.Timer]
    ) -> None:
        timed = {each.service_uid: each for each in timers}
        for owner in owners:
            self._owners[owner.kind, owner.namespace, owner.name] = owner
            if owner.is_held:
                self._judge_owner(owner)
            if owner.serving:
                heads = self._heads.get((owner.namespace, owner.serving[0]), ())
                timer, grace = timed.get(owner.uid), self._settings.serve_grace
                due = (timer.since + grace, timer.next_repair) if timer else ()
                news = ([each.run for each in heads], timer, [self._now >= each for each in due])
                version = outlines.version(owner.uid, owner.serving, news)
                about = (owner.kind, owner.namespace, owner.name, version)
                self._revisits.add(Revisit(Urgency.SERVE, Function.SERVE_CONFIG, *about))

    def _judge_owner(self, owner: outlines.Owner) -> None:
        whole, awaited = owner.unpacked(), self._awaited.get(owner.uid, [])
        about = (owner.kind, owner.namespace, owner.name)
        if isinstance(owner_step(whole, self._settings, awaited=awaited, clusters=[]), Wait):
            return
        if is_deleting(whole):
            self._revisits.add(Revisit(Urgency.DEADLINE, Function.CLEANUP_DEADLINE, *about))
        else:
            version = outlines.version(owner)
            self._revisits.add(
                Revisit(Urgency.UNCLAIMED, Function.FINALIZER_CLEANUP, *about, version)
            )

    def add_cluster(self, outline: outlines.Cluster) -> None:
        """One that was in line is judged again only when something has changed, or is due."""
        place, baseline = (outline.namespace, outline.name), self._baselines.get(outline.uid)
        self._present.add(place)
        self.tally.draining += bool(baseline and baseline.is_draining)
        claims = self._claims.get(place, ())
        owner = outline.owner and self._owners.get((outline.owner[0], place[0], outline.owner[1]))
        known = (outline, baseline, owner, *claims, *self._heads.get(place, ()))
        due = [claim for claim in claims if claim.is_due(self._now)]
        is_routine = all(claim.status.routine and claim.status.next_attempt for claim in due)
        since = min((parse_time(claim.status.next_attempt) or 0 for claim in due), default=0)
        if not is_routine or known != self._rested.get(outline.uid):
            cluster = outline.unpacked()
            is_usual = not is_deleting(cluster) and all(
                each.spec.cluster.uid == outline.uid and not each.spec.owner_deleted_at
                for each in claims
            )
            # Just before a routine look was due, there must have been nothing to do.
            moment = since - 1 if due and is_routine and is_usual else self._now
            found = [*self._judge_groups(cluster, baseline), *self._judge(place, cluster, moment)]
            version = outlines.version(outline) if found else ""
            self._revisits.update(_about(place, *each, version) for each in found)
            if not is_usual or any(function is Function.FINALIZER_CLEANUP for _, function in found):
                return
            if found:
                known = ()
        self.resting[outline.uid] = known
        if due and is_routine:
            self._routine.append((since, _about(place, Urgency.DUE, Function.FINALIZER_CLEANUP)))

    def finish(self) -> list[Revisit]:
        """Most urgent first."""
        for place in self._claims.keys() - self._present:
            self._revisits.update(
                _about(place, *each) for each in self._judge(place, None, self._now)
            )
        for (_, is_queued), waiting in self._turns.items():
            chosen = nsmallest(1 if is_queued else THREADS.late, waiting)
            self._revisits.update(revisit for *_, revisit in chosen)
        has_waited = any(self._now - since >= _ROUTINE_WAITS for since, _ in self._routine)
        if has_waited or len(self._routine) >= _ROUTINE_BATCH:
            self._revisits.update(revisit for _, revisit in self._routine)
        return sorted(self._revisits)

    def _judge_groups(self, cluster: Obj, groups: outlines.Groups | None) -> Iterator[Finding]:
        baseline = groups.unpacked() if groups else None
        is_watched = self._settings.watches(namespace_of(cluster))
        if is_watched and needs_a_look(cluster, cluster["watched"], baseline):
            # No event tells of a Ray node that has become empty, so a drain is not paced.
            is_busy = baseline and baseline.is_busy
            yield Urgency.DUE if is_busy else Urgency.UNCLAIMED, Function.WORKER_GROUP_GUARD

    def _judge(self, place: Place, cluster: Obj | None, now: float) -> Iterator[Finding]:
        """Out of line is whatever finalizer_cleanup would not simply wait for."""
        snapshot = self._snapshot(place, cluster)
        if reason := reason_to_give_up(snapshot, now):
            self.tally.stuck[snapshot.policy.mode] += reason is Reason.DEADLINE_EXCEEDED
            yield Urgency.DEADLINE, Function.CLEANUP_DEADLINE
        is_unlisted = cluster and cluster["namesRedis"] and snapshot.is_live and not snapshot.claims
        # No outline shows what KubeRay's Job is doing.
        is_shared = snapshot.is_waiting and names.KUBERAY_FINALIZER in finalizers_of(cluster)
        # A namespace's pods go before its Secrets, whose copy may be out of date.
        may_lose_secrets = (
            snapshot.is_live and snapshot.own_claims and any(map(is_deleting, snapshot.owned_pods))
        )
        is_unseen = (
            is_shared or may_lose_secrets or (is_unlisted and self._settings.watches(place[0]))
        )
        patient, rest = [each for each in snapshot.claims if self._takes_turns(each)], snapshot
        for claim in patient:
            rest = rest.learn(claim, is_finished=True)
        if reason or is_unseen or self._has_step(rest, now):
            is_due = not cluster or any(claim.is_due(self._now) for claim in snapshot.claims)
            urgency = Urgency.DUE if is_due else Urgency.UNCLAIMED
            yield Urgency.DELETION if snapshot.is_waiting else urgency, Function.FINALIZER_CLEANUP
        elif patient and self._has_step(snapshot, now):
            claim = min(patient, key=lambda each: each.is_queued)
            # By lot, so that a claim that makes no headway keeps no other from its turn.
            turn = (not claim.is_awaited, digest(claim.name, now))
            revisit = _about(place, Urgency.DUE, Function.FINALIZER_CLEANUP)
            self._turns.setdefault((claim.spec.redis, claim.is_queued), []).append((*turn, revisit))

    def _snapshot(self, place: Place, cluster: Obj | None) -> Snapshot:
        def find_owner(kind: str, name: str) -> Obj | None:
            found = self._owners.get((kind, place[0], name))
            return found.unpacked() if found else None

        claims, ref = tuple(self._claims.get(place, ())), owner_named(cluster)
        owner = find_owner(ref["kind"], ref["name"]) if ref else None
        later = {
            claim.name: found
            for claim in claims
            if claim.spec.owner
            and (found := find_owner(claim.spec.owner.kind, claim.spec.owner.name))
            and is_owner(found, claim, self._settings)
        }
        snapshot = Snapshot(
            self._settings,
            *place,
            cluster,
            claims=claims,
            owner=owner if ref.get("uid") in (None, uid_of(owner)) else None,
            later_owners=later,
            pods=tuple(head.unpacked() for head in self._heads.get(place, ())),
        )
        return with_all_recorded(snapshot)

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

    def _has_step(self, snapshot: Snapshot, now: float) -> bool:
        try:
            return not isinstance(next_step(snapshot, now), Wait)
        except Exception as error:
            # One cluster that the decision trips over must not cost every other its deadline.
            self.first_crash = self.first_crash or error
            return True

    def _ask(self, kind: str, namespace: str, name: str) -> None:
        self._revisits.add(Revisit(Urgency.DUE, Function.FINALIZER_CLEANUP, kind, namespace, name))


def _about(place: Place, urgency: Urgency, function: Function, version: str = "") -> Revisit:
    """Only what is paced has a version, so that a change makes it due again."""
    return Revisit(
        urgency, function, "RayCluster", *place, version if urgency >= Urgency.UNCLAIMED else ""
    )
