"""Starting and cancelling Jobs. These are writes, and only `apply` makes them."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from raywarden.cleanup.apply.store import store
from raywarden.cleanup.messages import causes
from raywarden.cleanup.model import Claim, Job, Phase, Snapshot, steps
from raywarden.cleanup.model.access import Material, missing_piece
from raywarden.cleanup.model.claim_body import HAS_JOB_LABEL, settings_selector
from raywarden.cleanup.model.history import own_heads
from raywarden.cleanup.model.jobs import (
    JobReport,
    NoJob,
    ProbeJob,
    Progress,
    has_own_secret,
    next_job_name,
)
from raywarden.cleanup.observe.credentials import Keyring, read_namespace
from raywarden.cleanup.routes import job_spec
from raywarden.platform import logs, names, shares
from raywarden.platform.context import Context, secret_fields
from raywarden.platform.kube.api import (
    CLAIMS,
    JOBS,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
    Gone,
    KubeError,
    Stale,
)
from raywarden.platform.kube.objects import (
    Obj,
    is_deleting,
    name_of,
    namespace_of,
    owner_reference,
    text,
    uid_of,
)
from raywarden.platform.times import format_time, parse_time

_JUST_STARTED = JobReport(Progress.RUNNING, "")
# A tenant chooses how long its Jobs may take, but not how long they hold up other tenants'.
_JOB_COUNTS_FOR = 600
_naming_a_job = threading.Lock()


def start_job(context: Context, snapshot: Snapshot, step: steps.StartJob) -> Snapshot:
    claim, kube = step.claim, context.kube
    if obstacle := _lacks_namespace(context, claim):
        return snapshot.learn(claim, no_job=obstacle)
    keyring = Keyring(context, snapshot, claim)
    material = keyring.sendable
    may_vanish = claim.spec.access.has_csi_volume and claim.spec.access.pieces
    if needs_copy := bool(
        may_vanish or keyring.is_outdated or missing_piece(claim.spec.access, material)
    ):
        material = keyring.copy | material
    if problem := missing_piece(claim.spec.access, material):
        return snapshot.learn(claim, no_job=NoJob(str(problem), is_final=True))

    # The claim names the Job before it exists, so that it can always be found and cancelled.
    named = claim.status.job or Job(
        next_job_name(claim),
        because=step.because,
        started_at=format_time(time.time()),
        late=step.is_late,
    )
    if not claim.status.job:
        counted = claim.having(job=named, jobs_started=claim.status.jobs_started + 1, route="job")
        home = context.settings.namespace
        if crowd := _crowd(counted, kube.cached(CLAIMS, home, labels=HAS_JOB_LABEL)):
            return snapshot.learn(claim, no_job=crowd)
        with _naming_a_job:
            if crowd := _crowd(counted, kube.scan(CLAIMS, home, labels=HAS_JOB_LABEL)):
                return snapshot.learn(claim, no_job=crowd)
            claim = store(context, counted)
    access = (
        job_spec.from_own_secret(claim.spec.access, named.name, material)
        if needs_copy
        else claim.spec.access
    )
    own = own_heads(claim, snapshot.facts(claim).peers or ())
    pod = job_spec.Pod(access, material, _account(context, claim))
    manifest = job_spec.purge_job(claim, named.name, pod, context.settings, own, late=step.is_late)
    job = _create(context, manifest, material)
    if not isinstance(job, NoJob) and has_own_secret(job):
        job = _give_secret(context, job, material)
    if isinstance(job, NoJob):
        return snapshot.with_claim(claim.having(job=None)).learn(claim, no_job=job)
    try:
        claim = store(context, claim.having(job=replace(named, uid=uid_of(job))))
    except Stale:
        # Another replica may have cancelled the Job before it existed.
        latest = kube.get(CLAIMS, context.settings.namespace, claim.name)
        wanted = latest and Claim.read(latest).status.job
        if not wanted or wanted.name != named.name or wanted.cancelled:
            kube.delete(JOBS, job)
        raise
    logs.info(f"started Job {named.name}", claim=claim.name, because=step.because)
    return snapshot.with_claim(claim).learn(claim, job=_JUST_STARTED)


def _crowd(claim: Claim, with_jobs: Iterable[Obj]) -> NoJob | None:
    def work(each: Claim) -> shares.Work:
        job = each.status.job or Job("")
        is_recent = time.time() - (parse_time(job.started_at) or 0) < _JOB_COUNTS_FOR
        return each.visit._replace(server=each.spec.redis if is_recent else "", is_late=job.late)

    running = [work(each) for each in map(Claim.read, with_jobs) if each.name != claim.name]
    found = shares.crowd(shares.JOBS, running, work(claim))
    return NoJob(found.cause, is_queued=True) if found else None


def give_go_ahead(context: Context, pod: Obj) -> None:
    note = {"annotations": {names.GO_AHEAD: format_time(time.time(), precise=True)}}
    # Whatever the kubelet has reported since it was read.
    any_version = pod | {"metadata": pod["metadata"] | {"resourceVersion": ""}}
    with suppress(Gone):
        context.kube.patch(PODS, any_version, {"metadata": note})


def cancel_job(context: Context, claim: Claim) -> Claim:
    if named := claim.status.job:
        # Marked first, or the deletion could be reported as the Job's failure.
        claim = store(context, claim.having(job=replace(named, cancelled=True)))
        if job := context.kube.get(JOBS, claim.spec.cluster.namespace, named.name):
            context.kube.delete(JOBS, job)
            logs.info(f"deleted Job {named.name}", claim=claim.name)
    return claim.having(job=None)


def start_scan_job(
    context: Context, snapshot: Snapshot, claim: Claim, name: str, tags: list[str]
) -> Obj | NoJob:
    if isinstance(pod := _looking_pod(context, snapshot, claim), NoJob):
        return pod
    return _create(
        context, job_spec.scan_job(claim, name, pod, context.settings, tags), pod.material
    )


def _looking_pod(context: Context, snapshot: Snapshot, claim: Claim) -> job_spec.Pod | NoJob:
    """One that only looks is not worth a copy of the password."""
    keyring = Keyring(context, snapshot, claim)
    changed = keyring.is_outdated and causes.SECRET_CHANGED
    if problem := missing_piece(claim.spec.access, keyring.originals) or changed:
        return NoJob(str(problem))
    pod = job_spec.Pod(claim.spec.access, keyring.originals, _account(context, claim))
    return _lacks_namespace(context, claim) or pod


def start_probe_job(context: Context, snapshot: Snapshot, claim: Claim) -> Snapshot:
    """For every live or kept state of the namespace that has the same settings."""
    if isinstance(pod := _looking_pod(context, snapshot, claim), NoJob):
        return snapshot.learn(claim, no_job=pod)
    found = context.kube.cached(CLAIMS, context.settings.namespace, labels=settings_selector(claim))
    # Those that have not been answered come first, since one Job has room for only so many.
    alike = sorted(
        map(Claim.read, found),
        key=lambda each: (bool(each.status.probed), each.status.next_attempt),
    )
    wanted = (each for each in alike if each.status.phase is Phase.ACTIVE or each.is_kept)
    storages = [each.spec.storage_namespace for each in (claim, *wanted)]
    job = _create(context, job_spec.probe_job(claim, pod, context.settings, storages), pod.material)
    if isinstance(job, NoJob):
        return snapshot.learn(claim, no_job=job)
    return snapshot.learn(claim, probe_job=ProbeJob(job, _JUST_STARTED))


def _lacks_namespace(context: Context, claim: Claim) -> NoJob | None:
    namespace = read_namespace(context, claim)
    if namespace and not is_deleting(namespace):
        return None
    said = f"namespace {claim.spec.cluster.namespace} is {'being deleted' if namespace else 'gone'}"
    return NoJob(said, is_final=True, lacks_namespace=True)


def _account(context: Context, claim: Claim) -> str:
    name, home = text(claim.spec.access.pod, "serviceAccountName"), claim.spec.cluster.namespace
    exists = names.is_object_name(name) and context.kube.get(SERVICE_ACCOUNTS, home, name)
    return name if exists else "default"


def _create(context: Context, manifest: Obj, material: Material) -> Obj | NoJob:
    try:
        return context.kube.create(JOBS, manifest)
    except Stale:
        if job := context.kube.get(JOBS, namespace_of(manifest), name_of(manifest)):
            return job
        raise
    except KubeError as error:
        # An admission webhook may quote the manifest in its refusal.
        said = str(error)
        for secret in filter(None, material.values()):
            said = said.replace(secret, "***")
        if not error.is_refusal:
            raise KubeError(error.status, said) from None
        return NoJob(f"it was refused: {said[:300]}")


def _give_secret(context: Context, job: Obj, material: Material) -> Obj | NoJob:
    """Where the originals were. The pod waits for it, and it goes with the Job."""
    metadata = {
        "name": name_of(job),
        "namespace": namespace_of(job),
        "ownerReferences": [owner_reference(job)],
    }
    try:
        with suppress(Stale):
            context.kube.create(SECRETS, {"metadata": metadata, "data": secret_fields(material)})
    except KubeError as error:
        said = f"the API server answered {error.status} to a Secret for its credentials"
        if not error.is_refusal:
            raise KubeError(error.status, said) from None
        context.kube.delete(JOBS, job)
        return NoJob(said)
    return job
