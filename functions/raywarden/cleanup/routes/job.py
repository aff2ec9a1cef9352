"""The Job route: starting, reading and cancelling a purge in the tenant's namespace."""

from raywarden.cleanup.access import missing_piece
from raywarden.cleanup.claim import Claim
from raywarden.cleanup.credentials import Keyring
from raywarden.cleanup.routes.job_spec import JobReport, job_manifest, judge_job, next_job_name
from raywarden.cleanup.visit import Visit, save
from raywarden.platform import logs
from raywarden.platform.context import Context
from raywarden.platform.kube import CLAIMS, EVENTS, JOBS, PODS, SERVICE_ACCOUNTS, KubeError, Stale
from raywarden.platform.names import is_object_name
from raywarden.platform.objects import integer, is_deleting, text, uid_of


class NoJob(Exception):
    def __init__(self, message: str, *, is_final: bool) -> None:
        super().__init__(message)
        self.is_final = is_final


class NoNamespace(NoJob):
    pass


def start_job(visit: Visit, claim: Claim, because: str, *, timeout: int, late: bool) -> None:
    """The claim names the Job before it exists, so that it can always be found and cancelled."""
    context = visit.context
    namespace = visit.read_namespace(claim)
    if namespace is None or is_deleting(namespace):
        state = "being deleted" if namespace else "gone"
        raise NoNamespace(f"namespace {claim.namespace} is {state}", is_final=True)
    material = Keyring(visit, claim).originals
    if problem := missing_piece(claim.access, material):
        raise NoJob(problem, is_final=True)
    account = text(claim.access, "pod", "serviceAccountName")
    if not (
        is_object_name(account) and context.kube.get(SERVICE_ACCOUNTS, claim.namespace, account)
    ):
        account = "default"

    if not claim.job:
        claim.set_status(
            job={"name": next_job_name(claim), "because": because},
            jobsStarted=integer(claim.status, "jobsStarted") + 1,
            route="job",
        )
        save(context, claim)
    manifest = job_manifest(
        claim, material, context.settings, account=account, timeout=timeout, late=late
    )
    try:
        job = context.kube.create(JOBS, manifest)
    except Stale:
        job = context.kube.get(JOBS, claim.namespace, claim.job["name"]) or {}
        if not job:
            raise
    except KubeError as error:
        # An admission webhook may quote the manifest in its refusal.
        said = str(error)
        for secret in filter(None, material.values()):
            said = said.replace(secret, "***")
        if not error.is_refusal:
            raise KubeError(error.status, said) from None
        claim.set_status(job=None)
        raise NoJob(f"it was refused: {said[:300]}", is_final=False) from None

    claim.set_status(job=claim.job | {"uid": uid_of(job)})
    try:
        save(context, claim)
    except Stale:
        # Another replica may have cancelled the Job before it existed.
        latest = Claim(context.kube.get(CLAIMS, context.settings.namespace, claim.name) or {}).job
        if latest.get("name") != claim.job["name"] or latest.get("cancelled"):
            context.kube.delete(JOBS, job)
        raise
    logs.info(f"started Job {claim.job['name']}", claim=claim.name, because=because)


def read_job(context: Context, claim: Claim) -> JobReport:
    kube, uid = context.kube, claim.job["uid"]
    job = kube.get(JOBS, claim.namespace, claim.job["name"])
    labels = f"batch.kubernetes.io/controller-uid={uid}"
    pods = kube.cached(PODS, claim.namespace, labels=labels) if job else []
    refusal = ""
    if job and not pods:
        fields = f"involvedObject.uid={uid},reason=FailedCreate"
        for event in kube.scan(EVENTS, claim.namespace, fields=fields):
            # The pod's random name would make every refusal look like news.
            refusal = text(event, "message").rpartition("is forbidden: ")[2][:300]
    return judge_job(claim, job, pods, refusal)


def cancel_job(context: Context, claim: Claim) -> None:
    if not claim.job:
        return
    # Marked first, or the deletion could be reported as the Job's failure.
    claim.set_status(job=claim.job | {"cancelled": True})
    save(context, claim)
    if job := context.kube.get(JOBS, claim.namespace, claim.job["name"]):
        context.kube.delete(JOBS, job)
        logs.info(f"deleted Job {claim.job['name']}", claim=claim.name)
    claim.set_status(job=None)
