"""One look at a cluster's name: the cluster that bears it, if any, and every claim under it."""

from functools import cached_property

from raywarden.cleanup.access import Material
from raywarden.cleanup.claim import Claim, cluster_selector
from raywarden.cleanup.policy import Policy, decide_policy, lost_annotations, recorded_annotations
from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.kube import CLAIMS, NAMESPACES, OWNERS, PODS, RAY_CLUSTERS, KubeError, Stale
from raywarden.platform.names import Reason
from raywarden.platform.objects import (
    Obj,
    is_deleting,
    is_held,
    is_owned_by,
    label_of,
    mapping,
    owner_of,
    reference,
    uid_of,
    version_of,
)
from raywarden.ray.pods import list_pods


class ClaimRefused(KubeError):
    """By a quota, an admission policy or RBAC, so trying again will not help."""


def save(context: Context, claim: Claim) -> None:
    """Guarded by the version that was read, so a decision made on a stale claim goes no further."""
    try:
        if not uid_of(claim.body):
            claim.body = context.kube.create(CLAIMS, claim.body)
        elif claim.changed:
            claim.body = context.kube.replace(CLAIMS, claim.body)
    except KubeError as error:
        if error.is_refusal and not isinstance(error, Stale):
            raise ClaimRefused(error.status, f"a claim cannot be stored: {error}") from None
        raise
    claim.changed = False


class Visit:
    def __init__(self, context: Context, namespace: str, name: str) -> None:
        self.context = context
        self.namespace = namespace
        self.name = name
        self.lookup = context.lookup(namespace)
        # Material that the cluster's own manifest holds, by claim name.
        self.material: dict[str, Material] = {}
        # Claims first. Read the other way round, the claim of a cluster created in between would
        # seem to have lost its cluster.
        selector = cluster_selector(namespace, name)
        stored = context.kube.cached(CLAIMS, context.settings.namespace, labels=selector)
        self.claims = [Claim(body) for body in stored]
        self.cluster = context.kube.get(RAY_CLUSTERS, namespace, name)

    @property
    def own_claims(self) -> list[Claim]:
        return [claim for claim in self.claims if self.cluster_of(claim)]

    def cluster_of(self, claim: Claim) -> Obj | None:
        return self.cluster if uid_of(self.cluster) == claim.cluster_uid else None

    def holds(self, claim: Claim) -> bool:
        """Whether the claim's cluster is still waiting to be released."""
        return is_held(self.cluster_of(claim))

    @cached_property
    def owner(self) -> Obj | None:
        ref = owner_of(self.cluster, *OWNERS)
        if not names.is_object_name(ref.get("name")):
            return None
        found = self.context.kube.get(OWNERS[ref["kind"]], self.namespace, ref["name"])
        return found if uid_of(found) == ref.get("uid") else None

    @property
    def policy(self) -> Policy:
        """The cluster's. Its claims know more once `record_annotations` has run."""
        defaults = self.context.settings
        for claim in self.own_claims:
            return claim.policy(defaults)
        cluster, owner = recorded_annotations(self.cluster), recorded_annotations(self.owner)
        return decide_policy(cluster, owner, defaults)

    def lost_annotations(self, claim: Claim) -> dict[str, str]:
        """An in-place update of a RayService replaces its cluster's labels too, which shows it."""
        if label_of(self.cluster, names.CLAIMED_LABEL) or not owner_of(self.cluster, "RayService"):
            return {}
        owner = mapping(claim.spec, "ownerAnnotations")
        return lost_annotations(
            mapping(claim.spec, "annotations"),
            recorded_annotations(self.cluster),
            recorded_annotations(self.owner) if self.owner else owner,
        )

    def record_annotations(self, claim: Claim) -> bool:
        if not self.cluster_of(claim):
            return False
        annotations = recorded_annotations(self.cluster) | self.lost_annotations(claim)
        changed = claim.set_spec(annotations=annotations)
        if self.owner:
            return claim.set_owner(self.owner, recorded_annotations(self.owner)) or changed
        return claim.set_spec(ownerGone="owner" in claim.spec) or changed

    @cached_property
    def pods(self) -> list[Obj]:
        since: str | None = None
        if self.cluster and len(self.own_claims) == len(self.claims):
            since = version_of(self.cluster) if is_deleting(self.cluster) else ""
        pods = list_pods(self.context, self.namespace, self.name, since, uid_of(self.cluster))
        # A head whose labels were taken off is no less alive.
        listed = {uid_of(pod) for pod in pods}
        recorded = {head["uid"]: head["name"] for claim in self.claims for head in claim.heads}
        for uid in recorded.keys() - listed:
            pod = self.context.kube.get(PODS, self.namespace, recorded[uid])
            if pod and uid_of(pod) == uid:
                pods.append(pod)
        return pods

    @property
    def owned_pods(self) -> list[Obj]:
        return [pod for pod in self.pods if is_owned_by(pod, uid_of(self.cluster))]

    def heads_of(self, claim: Claim) -> list[Obj]:
        namesakes = (other for other in self.claims if other.cluster_uid != claim.cluster_uid)
        elsewhere = {head["uid"] for other in namesakes for head in other.heads}
        return claim.surviving_heads(self.pods, elsewhere)

    def read_namespace(self, claim: Claim) -> Obj | None:
        """The claim's namespace. One of the same name with another UID is someone else's."""
        found = self.context.kube.get(NAMESPACES, "", self.namespace)
        return found if uid_of(found) == claim.namespace_uid else None

    def has_namespace(self, claim: Claim) -> bool:
        return bool(self.cluster_of(claim) or self.read_namespace(claim))

    def report(self, claim: Claim, reason: Reason, message: str, *, key: str = "") -> None:
        """On the cluster; on the claim where the cluster's namespace is gone or refuses Events."""
        about = claim.cluster_reference
        places = [about] if self.has_namespace(claim) else []
        if uid_of(claim.body):
            places.append(reference(claim.body))
        self.context.recorder.record(about, reason, message, key=claim.name + key, places=places)

    def report_invalid(self, problem: str) -> None:
        if self.cluster:
            about = reference(self.cluster)
            self.context.recorder.record(about, Reason.INVALID_SETTING, problem, key=problem)
