"""The writes to a cluster, its owner, its pods and KubeRay's Job for it."""

import time
from contextlib import suppress

from msgspec.structs import replace

from raywarden.cleanup.apply.publish import withdraw
from raywarden.cleanup.apply.store import unless_refused
from raywarden.cleanup.messages import notices
from raywarden.cleanup.model import Snapshot, steps
from raywarden.platform import logs, metrics, names
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.kube.api import (
    JOBS,
    OWNERS,
    PODS,
    RAY_CLUSTERS,
    Gone,
    KubeError,
    NamespaceGone,
    Stale,
)
from raywarden.platform.kube.objects import (
    Obj,
    deleted_at,
    finalizers_of,
    is_deleting,
    is_head,
    is_owned_by,
    name_of,
    namespace_of,
    owner_reference,
    uid_of,
)
from raywarden.platform.names import Function
from raywarden.ray import kuberay_job
from raywarden.ray.kuberay_job import KubeRayJob, Stage


def report(context: Context, step: steps.Report) -> None:
    context.recorder.record(
        step.about or {}, step.reason, step.message, key=step.key, is_warning=step.is_warning
    )


def adopt(context: Context, snapshot: Snapshot, obj: Obj, metadata: Obj) -> Snapshot:
    kind = obj["kind"]
    try:
        marked = context.kube.patch(OWNERS.get(kind, RAY_CLUSTERS), obj, {"metadata": metadata})
    except KubeError as error:
        if not error.is_final:
            raise
        # Together with the finalizer, they are tried again apart.
        if "finalizers" not in metadata or len(metadata) == 1:
            said = notices.not_marked(kind, error, is_essential="finalizers" in metadata)
            report(context, notices.invalid(snapshot, said))
        return snapshot
    if finalizers_of(marked) != finalizers_of(obj):
        logs.info(f"added the finalizer to the {kind}")
    return replace(snapshot, owner=marked) if kind in OWNERS else replace(snapshot, cluster=marked)


def mark(context: Context, step: steps.Adopt) -> Obj | None:
    """An owner's own marks. None if they were refused."""
    with unless_refused(f"cannot mark the {step.obj['kind']}"):
        return context.kube.patch(OWNERS[step.obj["kind"]], step.obj, {"metadata": step.metadata})
    return None


def delete_pods(context: Context, snapshot: Snapshot) -> None:
    for pod in sorted(snapshot.owned_pods, key=is_head, reverse=True):
        # Garbage collection sees to a worker in the end. Only the head is waited for.
        with (
            suppress(*(() if is_head(pod) else (Stale,))),
            unless_refused(f"cannot delete pod {name_of(pod)}"),
        ):
            if not is_deleting(pod):
                # As read, or a pod that has just been orphaned could be taken for owned.
                context.kube.delete(PODS, pod, only_as_read=True)


def stop_kuberay_job(context: Context, snapshot: Snapshot) -> Snapshot:
    kube, cluster, job = context.kube, snapshot.cluster or {}, snapshot.kuberay.body
    if job and snapshot.kuberay.stage is Stage.HELD:
        # Its status has moved on since it was made.
        if job := kube.get(JOBS, snapshot.namespace, name_of(job)):
            kube.patch(JOBS, job, {"metadata": {"ownerReferences": [owner_reference(cluster)]}})
    elif job:
        # The operator would make a deleted Job again.
        kube.patch(JOBS, job, {"spec": {"suspend": True}})
        logs.info(f"suspended KubeRay's cleanup Job {name_of(job)}")
    else:
        try:
            job = kube.create(JOBS, kuberay_job.placeholder(cluster, context.settings.image))
        except Stale:
            # Unless the operator or a replica was quicker, it is a namesake's, and serves as well.
            found = kube.get(JOBS, snapshot.namespace, kuberay_job.job_name(cluster))
            if is_owned_by(found, uid_of(cluster)) or kuberay_job.is_placeholder(found):
                raise
        else:
            return replace(snapshot, kuberay=KubeRayJob(Stage.HELD, job))
    return snapshot


def let_kuberay_purge(context: Context, snapshot: Snapshot) -> Snapshot:
    """The label first, or the operator would meet the policy. Its change wakes the operator."""
    kube, cluster = context.kube, snapshot.cluster or {}
    if not kuberay_job.is_allowed(cluster):
        labels = {names.KUBERAY_JOB_LABEL: uid_of(cluster)}
        cluster = kube.patch(RAY_CLUSTERS, cluster, {"metadata": {"labels": labels}})
    if snapshot.kuberay.body:
        kube.delete(JOBS, snapshot.kuberay.body)
    logs.info("KubeRay's cleanup Job may run")
    return replace(snapshot, cluster=cluster, kuberay=KubeRayJob(Stage.EXPECTED))


def release_cluster(context: Context, snapshot: Snapshot, step: steps.Release) -> Snapshot:
    for claim in (
        each for each in snapshot.own_claims if each.status.settled and each.status.published
    ):
        # Now, or the garbage collector would set about the same.
        with suppress(KubeError):
            withdraw(context, claim)
            snapshot = snapshot.with_claim(claim.having(published=""))
    labels: Obj = {names.CLAIMED_LABEL: "true"} if snapshot.own_claims else {}
    if names.KUBERAY_FINALIZER in step.finalizers and kuberay_job.is_allowed(step.obj):
        # The operator goes on for as long as any finalizer holds the cluster.
        labels[names.KUBERAY_JOB_LABEL] = None
    released = release(context, step, {"labels": labels} if labels else {})
    if finalizers_of(released) != finalizers_of(step.obj) and not context.kube.dry_run:
        logs.info("released the cluster")
        metrics.DELETION_SECONDS.observe(time.time() - (deleted_at(step.obj) or time.time()))
        if (owner := snapshot.owner) and not is_deleting(owner):
            context.revisit(
                Function.FINALIZER_CLEANUP, snapshot.namespace, name_of(owner), owner["kind"]
            )
    return replace(snapshot, cluster=released)


def release(context: Context, step: steps.Release, marks: Obj | None = None) -> Obj | None:
    """Removes these finalizers and no other, from this object and no namesake."""
    obj: Obj | None = step.obj
    resource = OWNERS.get(step.obj["kind"], RAY_CLUSTERS)

    def remove() -> Obj | None:
        nonlocal obj
        if obj is None or uid_of(obj) != uid_of(step.obj):
            return None
        kept = [each for each in finalizers_of(obj) if each not in step.finalizers]
        metadata = {"finalizers": kept} | (marks or {})
        try:
            context.kube.patch(resource, obj, {"metadata": metadata})
        except NamespaceGone:
            logs.warning(f"cannot release it until namespace {namespace_of(obj)} is created again")
            return obj
        except Gone:
            logs.debug("somebody else has released it")
        except Stale:
            # An owner's new annotations must go on record first, so its caller starts again.
            if resource is RAY_CLUSTERS:
                obj = context.kube.get(resource, namespace_of(obj), name_of(obj))
            raise
        # The answer to the last finalizer's removal still lists it.
        return obj | {"metadata": obj["metadata"] | metadata}

    return until_fresh(remove) if resource is RAY_CLUSTERS else remove()
