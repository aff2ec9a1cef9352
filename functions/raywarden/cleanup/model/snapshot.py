"""All that is known of one cluster name: the cluster that bears it, if any, and its claims."""

from enum import Enum, auto
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from raywarden.cleanup.model.access import Material
from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.evidence import Probe
from raywarden.cleanup.model.history import own_heads
from raywarden.cleanup.model.jobs import JobReport, NoJob, ProbeJob, recent_job_names
from raywarden.cleanup.model.policy import Policy, decide_policy
from raywarden.cleanup.model.sharers import Sharer, User
from raywarden.cleanup.model.steps import DeletePods, Report, Step
from raywarden.cleanup.model.wishes import recorded_annotations
from raywarden.platform import names
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import (
    Obj,
    deleted_at,
    is_deleting,
    is_head,
    is_held,
    is_owned_by,
    label_of,
    owner_of,
    true_condition,
    uid_of,
)
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.settings import Settings
from raywarden.ray import kuberay_job
from raywarden.ray.fault_tolerance import is_our_business, wants_claim
from raywarden.ray.job_attempts import Attempt, attempt_on, is_of_a_job
from raywarden.ray.kuberay_job import KubeRayJob, Stage
from raywarden.ray.lineage import belongs_to
from raywarden.ray.ownership import NodeTable, Ownership


class RedisService(Enum):
    PRESENT = auto()
    MISSING = auto()
    GONE_WITH_NAMESPACE = auto()


class Facts(Struct, frozen=True):
    """What this reconcile has learnt about one claim. None is for what has not been asked."""

    job: JobReport | None = None
    service: RedisService | None = None
    users: tuple[User, ...] | None = None
    asked_at: float = 0
    # The other claims on the state, and those among them and the users that need it.
    peers: tuple[Claim, ...] | None = None
    sharers: tuple[Sharer, ...] | None = None
    # The next cluster of the claim's owner would start on the state.
    is_pinned_by_owner: bool = False
    # For a cluster that has only just been made: the UIDs of those peers' clusters that still live.
    living: tuple[str, ...] = ()
    # The claim was read as it now stands.
    is_confirmed: bool = False
    keys: int | None = None
    # With the keys: who answered, and Ray's NODE table.
    server: ServerIdentity | None = None
    nodes: NodeTable = NodeTable()
    # When the containers started, if the Service still has its selector and only one pod.
    redis_starts: tuple[float, ...] | None = None
    # A watch for writers has begun, and has ended without a write.
    is_watched: bool = False
    was_quiet: bool = False
    probe: Probe | None = None
    probe_job: ProbeJob | None = None
    eviction_policies: frozenset[str] | None = None
    # Why the direct route failed, and why no Job can run.
    failure: Exception | None = None
    no_job: NoJob | None = None
    purged: str = ""
    # The claim's copy of its credentials has all of them, as they are now.
    is_copy_current: bool | None = None
    ttl_error: str | None = None
    is_finished: bool = False


class Manifest(Struct, frozen=True):
    """What the cluster's Redis settings gave: the name of their claim, and its credentials."""

    claim: str = ""
    material: Material | None = None
    is_worth_copying: bool = False
    problem: Unreadable | None = None
    # The claim on the state that the running head was given.
    in_use: str = ""
    # Of a cluster that gets no claim, where that much can be read.
    storage: str | None = None


class Snapshot(Struct, frozen=True):
    settings: Settings
    namespace: str
    name: str
    cluster: Obj | None = None
    claims: tuple[Claim, ...] = ()
    owner: Obj | None = None
    # By claim, for those whose cluster has gone and whose owner has not.
    later_owners: dict[str, Obj] = {}
    pods: tuple[Obj, ...] = ()
    # None in the sweep, which has only its lists.
    manifest: Manifest | None = None
    kuberay: KubeRayJob = KubeRayJob()
    purge_pods: tuple[Obj, ...] | None = None
    # For a cluster without a claim: whether anything else names its storage namespace.
    has_namesakes: bool | None = None
    # Why the API server would not store a claim.
    refusal: str = ""
    # Many deletions are waiting, so what only informs is left for later.
    is_hurried: bool = False
    learnt: dict[str, Facts] = {}
    done: frozenset[tuple[object, ...]] = frozenset()

    @property
    def own_claims(self) -> list[Claim]:
        uid = uid_of(self.cluster)
        return [claim for claim in self.claims if self.cluster and claim.spec.cluster.uid == uid]

    @property
    def is_live(self) -> bool:
        return self.cluster is not None and not is_deleting(self.cluster)

    @property
    def is_waiting(self) -> bool:
        """Deleted, and held by a finalizer that is raywarden's to remove."""
        is_ours = self.own_claims or is_our_business(self.cluster or {}, self.settings)
        return bool(is_deleting(self.cluster) and is_held(self.cluster) and is_ours)

    @property
    def waits_only_for_pods(self) -> bool:
        """With one claim, and no pod but its own, which have all been told to go."""
        if not (self.is_waiting and len(self.claims) == len(self.own_claims) == 1):
            return False
        is_asked = DeletePods().identity in self.done or all(map(is_deleting, self.pods))
        are_plain = self.owned_pods == list(self.pods) and not any(
            map(kuberay_job.is_its_pod, self.pods)
        )
        claim = self.claims[0]
        return bool(is_asked and are_plain and claim.spec.head_pods and not claim.is_unsaved)

    @property
    def needs_claim(self) -> bool:
        # The label on a cluster that is no longer held says that its cleanup is not to start again.
        is_released = not self.is_live and not is_held(self.cluster) and self.is_labelled
        is_watched = self.settings.watches(self.namespace)
        return wants_claim(self.cluster or {}) and is_watched and not is_released

    @property
    def is_labelled(self) -> bool:
        return bool(label_of(self.cluster, names.CLAIMED_LABEL))

    @property
    def problem(self) -> Unreadable | None:
        return self.manifest.problem if self.manifest else None

    @property
    def policy(self) -> Policy:
        for claim in self.own_claims:
            return claim.policy(self.settings)
        return self.written_policy

    @property
    def written_policy(self) -> Policy:
        """By the cluster and its owner as they are now, with nothing that a claim remembers."""
        wishes = recorded_annotations(self.cluster), recorded_annotations(self.owner)
        attempt = attempt_on(self.name, self.owner) if is_of_a_job(self.cluster) else Attempt.NONE
        return decide_policy(*wishes, self.settings, attempt=attempt)

    @property
    def deadline(self) -> float:
        """Only meaningful once the cluster is being deleted."""
        return (deleted_at(self.cluster) or 0.0) + self.policy.timeout

    @property
    def owned_pods(self) -> list[Obj]:
        return [pod for pod in self.pods if is_owned_by(pod, uid_of(self.cluster))]

    @property
    def running_head(self) -> Obj | None:
        """The one that KubeRay takes for this cluster's, unless a namesake's claim has it."""
        namesakes = (claim for claim in self.claims if not self.cluster_of(claim))
        theirs = {head.uid for claim in namesakes for head in claim.spec.head_pods}
        heads = (pod for pod in self.pods if is_head(pod) and belongs_to(pod, self.cluster))
        return next((head for head in heads if uid_of(head) not in theirs), None)

    @property
    def purge_jobs(self) -> list[str]:
        """The names of the Jobs, ours and KubeRay's, that may have a pod."""
        jobs = [name for claim in self.own_claims for name in recent_job_names(claim)]
        is_theirs = self.kuberay.body and self.kuberay.stage is not Stage.HELD
        has_theirs = is_theirs or any(map(kuberay_job.is_its_pod, self.pods))
        return [*jobs, kuberay_job.job_name(self.cluster or {})] if has_theirs else jobs

    def cluster_of(self, claim: Claim) -> Obj | None:
        return self.cluster if uid_of(self.cluster) == claim.spec.cluster.uid else None

    def owner_for(self, claim: Claim) -> Obj | None:
        return self.owner if self.cluster_of(claim) else self.later_owners.get(claim.name)

    def holds(self, claim: Claim) -> bool:
        return is_held(self.cluster_of(claim))

    def heads_of(self, claim: Claim) -> list[Obj]:
        """The heads that may still write the claim's state.

        An orphaned head has lost its owner reference. It counts unless a namesake's claim is
        known to have it, since guessing wrong the other way would purge under a live head.
        """
        spec = claim.spec
        namesakes = (other for other in self.claims if other.spec.cluster.uid != spec.cluster.uid)
        elsewhere = {head.uid for other in namesakes for head in other.spec.head_pods}
        recorded = {head.uid for head in spec.head_pods}
        return [
            pod
            for pod in self.pods
            if uid_of(pod) in recorded
            or (is_head(pod) and is_owned_by(pod, spec.cluster.uid))
            or (is_head(pod) and not owner_of(pod, "RayCluster") and uid_of(pod) not in elsewhere)
        ]

    def ready_head(self, claim: Claim) -> Obj | None:
        """One that must have written the claim's state."""
        heads = self.heads_of(claim) if self.manifest and self.manifest.in_use == claim.name else ()
        return next((h for h in heads if true_condition(h, "Ready") and not is_deleting(h)), None)

    def ownership(self, claim: Claim) -> Ownership:
        facts = self.facts(claim)
        return own_heads(claim, facts.peers or ()).judge(facts.nodes)

    def with_claim(self, claim: Claim) -> Self:
        claims = {each.name: each for each in (*self.claims, claim)}
        return replace(self, claims=tuple(claims.values()))

    def facts(self, claim: Claim) -> Facts:
        return self.learnt.get(claim.name) or Facts()

    def learn(self, claim: Claim, **facts: Any) -> Self:
        return replace(self, learnt=self.learnt | {claim.name: replace(self.facts(claim), **facts)})

    def after(self, step: Step) -> Self:
        return replace(self, done=self.done | {step.identity})

    def once(self, step: Step) -> Step | None:
        """For a step that leaves no trace here. A Report is no reason for the sweep to call."""
        is_skipped = self.manifest is None and isinstance(step, Report)
        return None if is_skipped or step.identity in self.done else step
