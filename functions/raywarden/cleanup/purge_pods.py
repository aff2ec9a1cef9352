"""The pods that can purge a deleted cluster's state: those of KubeRay's Job, and of our own."""

from contextlib import suppress

from raywarden.cleanup import kuberay_job
from raywarden.cleanup.kuberay_job import KubeRayJob, Stage
from raywarden.cleanup.routes.job_spec import recent_job_names
from raywarden.cleanup.visit import Visit
from raywarden.platform import logs, names
from raywarden.platform.environment import Unreadable
from raywarden.platform.kube import JOBS, NAMESPACES, PODS, KubeError, Stale
from raywarden.platform.objects import (
    Obj,
    dig,
    finalizers_of,
    is_deleting,
    is_owned_by,
    mapping,
    name_of,
    uid_of,
)
from raywarden.ray.fault_tolerance import Head, cluster_behind


def read_kuberay_job(visit: Visit) -> KubeRayJob:
    context, cluster = visit.context, visit.cluster or {}
    is_marked = names.KUBERAY_FINALIZER in finalizers_of(cluster)
    # The operator takes its finalizer off when its Job ends.
    is_in_trouble = any(claim.job or claim.has_failed for claim in visit.own_claims)
    if not is_deleting(cluster) or not (
        is_marked or is_in_trouble or any(map(kuberay_job.is_its_pod, visit.pods))
    ):
        return KubeRayJob()
    job = context.kube.get(JOBS, visit.namespace, kuberay_job.job_name(cluster))
    if job and is_owned_by(job, uid_of(cluster)):
        template = mapping(job, "spec", "template")
        metadata = mapping(template, "metadata") | {"namespace": visit.namespace}
        state = None
        with suppress(Unreadable):
            head = Head(cluster_behind(template | {"metadata": metadata}), visit.lookup)
            state = head.state(context.settings.cluster_domain)
        return KubeRayJob(kuberay_job.stage_of(job), job, state)
    if not is_marked or context.settings.take_over:
        return KubeRayJob()
    namespace = context.kube.get(NAMESPACES, "", visit.namespace)
    return KubeRayJob(Stage.EXPECTED if namespace and not is_deleting(namespace) else Stage.NONE)


def running_purge_pods(visit: Visit, theirs: KubeRayJob) -> list[Obj]:
    jobs = [name for claim in visit.own_claims for name in recent_job_names(claim)]
    if theirs.body or any(map(kuberay_job.is_its_pod, visit.pods)):
        jobs.append(kuberay_job.job_name(visit.cluster or {}))
    if not jobs:
        return []
    pods = visit.context.kube.scan(PODS, visit.namespace, labels=f"job-name in ({','.join(jobs)})")
    return list(filter(kuberay_job.can_run, pods))


def stop_purge_pods(visit: Visit, cluster: Obj) -> bool:
    """Says whether none can run any more. One that outlived its cluster could purge a successor."""
    kube, theirs = visit.context.kube, read_kuberay_job(visit)
    try:
        if theirs.stage is Stage.EXPECTED:
            kube.create(JOBS, kuberay_job.placeholder(cluster, visit.context.settings.image))
        elif (
            theirs.stage is Stage.ACTIVE and theirs.body and not dig(theirs.body, "spec", "suspend")
        ):
            # The operator would make a deleted Job again.
            kube.patch(JOBS, theirs.body, {"spec": {"suspend": True}})
            logs.info(f"suspended KubeRay's cleanup Job {name_of(theirs.body)}")
    except Stale:
        if theirs.body or read_kuberay_job(visit).body:
            raise
    except KubeError as error:
        if not error.is_refusal:
            raise
        logs.info(f"cannot stop KubeRay's cleanup Job: {error}")
    return theirs.stage is not Stage.ACTIVE and not running_purge_pods(visit, theirs)
