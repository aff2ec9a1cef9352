"""What `explain` says of one cluster, by the functions' own decision."""

import time

from raywarden.cleanup.messages.causes import at
from raywarden.cleanup.model import Claim, Snapshot
from raywarden.cleanup.observe.lookups import with_cluster, with_pods
from raywarden.cleanup.observe.step import observe
from raywarden.cli.shared.drain_status import describe_leaving, leaving_pods
from raywarden.cli.shared.explain_claim import explain_claim, explain_view
from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.kube.api import NAMESPACES
from raywarden.platform.kube.objects import Obj, finalizers_of, listing, name_of
from raywarden.platform.settings import Mode
from raywarden.ray.fault_tolerance import is_managed_elsewhere, uses_redis
from raywarden.ray.kuberay_job import Stage


def explanation(context: Context, namespace: str, name: str, views: list[Claim] | None) -> Obj:
    if views is None:
        snapshot = observe(context, namespace, name)
        claims = [explain_claim(context, snapshot, claim) for claim in snapshot.claims]
    else:
        own = tuple(view for view in views if view.spec.cluster.name == name)
        snapshot = Snapshot(context.settings, namespace, name, claims=own)
        snapshot = with_pods(context, with_cluster(context, snapshot))
        claims = [explain_view(snapshot, view) for view in own]
    why, following = _explain_cluster(context, snapshot)
    found = {"namespace": namespace, "name": name, "why": why, "next": following, "claims": claims}
    return found | {"leavingPods": leaving_pods(context, snapshot.cluster)}


def lines_of(found: Obj) -> list[str]:
    lines = [f"RayCluster {found['namespace']}/{found['name']} {found['why']}"]
    lines += [f"  Next: {found['next']}"] if found["next"] else []
    for each in found["claims"]:
        lines += ["", f"Claim {each['claim']} is {each['phase']}: {each['state']}"]
        labels = {
            "size": "Size",
            "purgeable": "Purgeable",
            "route": "Route",
            "why": "Why",
            "lastError": "Last error",
            "next": "Next",
            "wayOut": "To end it",
        }
        lines += [f"  {label}: {each[key]}" for key, label in labels.items() if each[key]]
    return lines + describe_leaving(found["leavingPods"])


def _explain_cluster(context: Context, snapshot: Snapshot) -> tuple[str, str]:
    cluster, policy, now = snapshot.cluster, snapshot.policy, time.time()
    if cluster is None:
        return "is gone.", ""
    unreadable = (
        f" Its Redis settings cannot be read: {snapshot.problem}." if snapshot.problem else ""
    )
    if (
        snapshot.is_live
        and snapshot.own_claims
        and all(c.spec.unswitched for c in snapshot.own_claims)
    ):
        return "is not being deleted. Its head uses Redis, but fault tolerance is not on.", ""
    if snapshot.is_live and snapshot.own_claims:
        invalid = "".join(f" {each}" for each in policy.problems)
        return (
            f"is not being deleted. Its cleanup mode is {policy.named_mode}.{unreadable}{invalid}",
            "",
        )
    if snapshot.is_live:
        return f"is not being deleted, and has no claim.{unreadable or _why_no_claim(snapshot)}", ""
    ours = (names.FINALIZER, names.KUBERAY_FINALIZER) if snapshot.is_waiting else ()
    others = listing(each for each in finalizers_of(cluster) if each not in ours)
    if not snapshot.is_waiting:
        return f"is held only by finalizers that are not raywarden's: {others}.", ""
    if snapshot.manifest and not context.kube.get(NAMESPACES, "", snapshot.namespace):
        return (
            "is being deleted, but Kubernetes refuses to change it while its namespace is missing.",
            f"nothing, until: kubectl create namespace {snapshot.namespace}",
        )
    why = f"is being deleted, and waits for its Redis cleanup.{unreadable}"
    if snapshot.kuberay.stage is Stage.ACTIVE:
        why += f" KubeRay's cleanup Job {name_of(snapshot.kuberay.body)} has not finished."
    why += others and f" Other finalizers hold it too: {others}."
    if policy.mode is Mode.STRICT:
        return (
            why,
            f"it stays until the cleanup succeeds, or {names.Annotation.CLEANUP} is best-effort.",
        )
    return (
        why,
        f"it is released when the cleanup ends, and {at(snapshot.deadline, now)} at the latest.",
    )


def _why_no_claim(snapshot: Snapshot) -> str:
    cluster = snapshot.cluster or {}
    if not uses_redis(cluster):
        return " It keeps no state in Redis."
    if is_managed_elsewhere(cluster):
        return " Another controller manages it."
    return " Its Redis is inside its head pod." if snapshot.manifest else " Its Events may say why."
