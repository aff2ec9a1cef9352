"""The first Snapshot, and taking a step that reads."""

import time
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from raywarden.cleanup.decide.record import with_all_recorded
from raywarden.cleanup.model import Claim, Finding, Job, Probe, Snapshot, steps
from raywarden.cleanup.model.claim_body import owner_selector
from raywarden.cleanup.model.jobs import JobReport, ProbeJob, ending_of, judge_job, probe_job_name
from raywarden.cleanup.model.snapshot import RedisService
from raywarden.cleanup.observe.credentials import Keyring, sign_in
from raywarden.cleanup.observe.fleet import has_seen_heads_end, read_users
from raywarden.cleanup.observe.lookups import look_up, with_cluster, with_pods
from raywarden.cleanup.observe.manifest import selector_digest, with_manifest, with_namespaces
from raywarden.cleanup.observe.users import has_namesakes, with_peers, with_sharers
from raywarden.cleanup.routes.direct import DIRECT_FAILURES, Session
from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.kube.api import (
    CLAIMS,
    EVENTS,
    JOBS,
    NAMESPACES,
    PODS,
    RAY_CLUSTERS,
    SERVICES,
)
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import (
    Obj,
    entries,
    finalizers_of,
    is_deleting,
    is_owned_by,
    mapping,
    name_of,
    namespace_of,
    text,
    uid_of,
    version_of,
)
from raywarden.platform.redis.errors import Busy, NotAllowed
from raywarden.platform.times import format_time, parse_time
from raywarden.ray import kuberay_job
from raywarden.ray.fault_tolerance import cluster_behind
from raywarden.ray.head_settings import Head
from raywarden.ray.kuberay_job import KubeRayJob, Stage


class Paused(NamedTuple):
    """A deletion that waited for nothing but its head, and the version of its cluster then."""

    claim: Claim
    version: str


def observe(context: Context, namespace: str, name: str, paused: Paused | None = None) -> Snapshot:
    resumed = paused and _resume(context, paused)
    snapshot = resumed or with_pods(context, look_up(context, namespace, name))
    snapshot = with_all_recorded(with_manifest(context, with_namespaces(context, snapshot)))
    return replace(snapshot, kuberay=_kuberay_job(context, snapshot))


def _resume(context: Context, paused: Paused) -> Snapshot | None:
    """The claim is taken as from any cache: a purge confirms it, and a write is guarded."""
    if not has_seen_heads_end(context, paused.claim):
        return None
    ref = paused.claim.spec.cluster
    known = Snapshot(context.settings, ref.namespace, ref.name, claims=(paused.claim,))
    snapshot = with_cluster(context, known)
    return snapshot if version_of(snapshot.cluster) == paused.version else None


def read(
    context: Context, session: Session, snapshot: Snapshot, step: steps.Step
) -> Snapshot | None:
    """None for a step that is not a read."""
    match step:
        case steps.NeedManifest():
            return with_all_recorded(with_manifest(context, snapshot))
        case steps.NeedPurgePods():
            labels = f"job-name in ({','.join(snapshot.purge_jobs)})"
            pods = context.kube.scan(PODS, snapshot.namespace, labels=labels)
            running = (pod for pod in pods if kuberay_job.can_run(pod) and not ending_of(pod))
            return replace(snapshot, purge_pods=tuple(running))
        case steps.NeedNamesakes():
            storage = (snapshot.manifest and snapshot.manifest.storage) or ""
            return replace(snapshot, has_namesakes=has_namesakes(context, snapshot, storage))
        case steps.NeedRedisPod(claim):
            return snapshot.learn(claim, redis_starts=_redis_starts(context, claim))
        case steps.NeedJob(claim):
            named = claim.status.job or Job("")
            job = (
                context.kube.get(JOBS, claim.spec.cluster.namespace, named.name)
                if claim.status.job
                else None
            )
            return snapshot.learn(claim, job=read_job(context, named, job))
        case steps.NeedProbe(claim):
            return snapshot.learn(claim, probe=_probe(context, snapshot, claim))
        case steps.NeedProbeJob(claim):
            name = probe_job_name(claim, Keyring(context, snapshot, claim).originals)
            job = context.kube.get(JOBS, claim.spec.cluster.namespace, name)
            report = read_job(context, Job(name, uid_of(job)), job) if job else None
            return snapshot.learn(claim, probe_job=ProbeJob(job, report))
        case steps.NeedService(claim):
            return snapshot.learn(claim, service=_service(context, claim))
        case steps.NeedPeers(claim):
            return with_peers(context, snapshot, claim)
        case steps.NeedUsers(claim):
            asked_at = time.time()
            return snapshot.learn(
                claim, asked_at=asked_at, users=read_users(context, snapshot, claim)
            )
        case steps.NeedSharers():
            return with_sharers(context, snapshot, step)
        case steps.NeedEvictionPolicy(claim):
            policies = session.server(snapshot, claim).eviction_policies()
            return snapshot.learn(claim, eviction_policies=frozenset(policies))
        case steps.NeedCopy(claim):
            keyring = Keyring(context, snapshot, claim)
            is_current = keyring.originals.items() <= keyring.copy.items()
            return snapshot.learn(claim, is_copy_current=is_current)
        case steps.NeedKeys(claim):
            return _with_keys(session, snapshot, claim)
        case steps.WatchForWriters(claim, seconds):
            session.begin_watch(snapshot, claim, seconds)
            # However slow the second answer, a head that it misses shows in the watch.
            return snapshot.learn(
                claim, is_watched=True, users=None, sharers=None, is_confirmed=False
            )
        case steps.EndWatch(claim):
            session.end_watch()
            return snapshot.learn(claim, was_quiet=True)
    return None


def cluster_names(context: Context, owner: Obj) -> list[str]:
    """A claim may outlive its cluster, and a cluster may have none yet."""
    kube, uid = context.kube, uid_of(owner)
    unclaimed = f"!{names.CLAIMED_LABEL}"
    clusters = kube.scan(RAY_CLUSTERS, namespace_of(owner), labels=unclaimed, metadata_only=True)
    owned = {name_of(cluster) for cluster in clusters if is_owned_by(cluster, uid)}
    claims = kube.cached(CLAIMS, context.settings.namespace, labels=owner_selector(uid))
    return sorted(owned | {Claim.read(body).spec.cluster.name for body in claims})


def claimed_names(context: Context, namespace: str) -> list[str]:
    found = context.kube.scan(
        RAY_CLUSTERS, namespace, labels=names.CLAIMED_LABEL, metadata_only=True
    )
    return list(map(name_of, found))


def awaited_claims(context: Context, owner: Obj) -> list[Claim]:
    labels = owner_selector(uid_of(owner))
    found = context.kube.scan(CLAIMS, context.settings.namespace, labels=labels)
    return [claim for claim in map(Claim.read, found) if claim.needs_its_owner]


def _service(context: Context, claim: Claim) -> RedisService:
    kube, ref, name = context.kube, claim.spec.service, claim.spec.service or claim.service_name
    if ref and uid_of(kube.get(NAMESPACES, "", ref.namespace)) != ref.namespace_uid:
        return RedisService.GONE_WITH_NAMESPACE
    exists = name and kube.get(SERVICES, name.namespace, name.name)
    return RedisService.PRESENT if exists else RedisService.MISSING


def _redis_starts(context: Context, claim: Claim) -> tuple[float, ...]:
    ref = claim.spec.service
    service = ref and context.kube.get(SERVICES, ref.namespace, ref.name)
    if not (ref and service and selector_digest(service) == claim.spec.seen_behind):
        return ()
    labels = ",".join(map("=".join, mapping(service, "spec", "selector").items()))
    pods = list(islice(context.kube.scan(PODS, ref.namespace, labels=labels), 2))
    statuses = entries(pods[0], "status", "containerStatuses") if len(pods) == 1 else []
    starts = (parse_time(text(each, "state", "running", "startedAt")) for each in statuses)
    return tuple(filter(None, starts))


def _with_keys(session: Session, snapshot: Snapshot, claim: Claim) -> Snapshot:
    found = session.find(snapshot, claim)
    # With protobuf, which most events do not need.
    from raywarden.ray.nodes import read_nodes
    from raywarden.ray.sizes import size_of

    server = session.server(snapshot, claim).identity()
    # A deletion does not wait to find out whether its Redis will say.
    if claim.status.size.bytes is not None or not (claim.is_awaited or claim.status.size.at):
        size = replace(claim.status.size, at=format_time(time.time()), bytes=size_of(found.keys))
        snapshot = snapshot.with_claim(claim.having(size=size))
    return snapshot.learn(claim, keys=len(found.names), nodes=read_nodes(found), server=server)


def _probe(context: Context, snapshot: Snapshot, claim: Claim) -> Probe:
    try:
        with sign_in(context, snapshot, claim) as (server, _):
            from raywarden.cleanup.routes.probe import probe

            is_thorough = bool(snapshot.ready_head(claim) or claim.spec.server)
            return probe(server, claim.spec.storage_namespace, is_thorough=is_thorough)
    except NotAllowed as error:
        return Probe(Finding.NOT_CHECKED, str(error))
    except Busy as error:
        return Probe(Finding.CHECKING, str(error))
    except DIRECT_FAILURES as error:
        return Probe.of_failure(error)


def read_job(context: Context, named: Job, job: Obj | None) -> JobReport:
    kube, namespace, uid, refusal = context.kube, namespace_of(job), named.uid, ""
    labels = f"batch.kubernetes.io/controller-uid={uid}"
    pods = kube.cached(PODS, namespace, labels=labels, since=_finished_at(job)) if job else []
    if job and not pods:
        fields = f"involvedObject.uid={uid},reason=FailedCreate"
        for event in kube.scan(EVENTS, namespace, fields=fields):
            # The pod's random name would make every refusal look like news.
            refusal = text(event, "message").rpartition("is forbidden: ")[2][:300]
    return judge_job(named, job, pods, refusal, time.time())


def _finished_at(job: Obj) -> str:
    """The version that the pods must have reached, or a finished Job's result could be missed."""
    has_ended = kuberay_job.stage_of(job) in (Stage.SUCCEEDED, Stage.STOPPED)
    return version_of(job) if has_ended else ""


def _kuberay_job(context: Context, snapshot: Snapshot) -> KubeRayJob:
    cluster, namespace = snapshot.cluster or {}, snapshot.namespace
    is_marked = names.KUBERAY_FINALIZER in finalizers_of(cluster)
    # The operator takes its finalizer off when its Job ends.
    is_in_trouble = any(each.status.job or each.status.failed for each in snapshot.own_claims)
    has_pod = any(map(kuberay_job.is_its_pod, snapshot.pods))
    if not (snapshot.is_waiting and (is_marked or is_in_trouble or has_pod)):
        return KubeRayJob()
    job = context.kube.get(JOBS, namespace, kuberay_job.job_name(cluster))
    if kuberay_job.is_placeholder(job):
        return KubeRayJob(Stage.HELD, job)
    if job and is_owned_by(job, uid_of(cluster)):
        template, state = mapping(job, "spec", "template"), None
        pod = template | {"metadata": mapping(template, "metadata") | {"namespace": namespace}}
        with suppress(Unreadable):
            head = Head(cluster_behind(pod), context.lookup(namespace))
            state = head.state(context.settings.cluster_domain)
        return KubeRayJob(kuberay_job.stage_of(job), job, state)
    if not is_marked or context.settings.take_over:
        return KubeRayJob()
    found = context.kube.get(NAMESPACES, "", namespace)
    return KubeRayJob(Stage.EXPECTED if found and not is_deleting(found) else Stage.NONE)
