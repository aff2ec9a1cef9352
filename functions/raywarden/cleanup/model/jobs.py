"""A Job's name and status. Its result is its container's: a proxy beside that may never end."""

from enum import Enum

from msgspec import Struct

from raywarden.cleanup.model.access import Material
from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_parts import Job
from raywarden.cleanup.model.evidence import GO_AHEAD_LASTS, Exit, Result
from raywarden.platform import names
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    created_at,
    dig,
    digest,
    entries,
    integer,
    is_deleting,
    mapping,
    text,
    true_condition,
    uid_of,
)
from raywarden.platform.times import parse_time

CONTAINER = "purge"
OWN_SECRET = "raywarden-credentials"
# Before its deadline a Job begins nothing more, so that its pod can report what it has done.
LAST_SECONDS = 15


class Progress(Enum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class JobReport(Struct, frozen=True):
    progress: Progress
    message: str
    exit_code: int | None = None
    result: Result = Result()
    # It has its outcome, and is to be deleted: it will not end, or holds a copy of the password.
    lingers: bool = False
    # While its pod runs: that pod, and when the Job's own deadline will end it.
    pod: Obj | None = None
    ends_at: float = 0

    def awaits_go_ahead(self, now: float) -> bool:
        """None comes near the Job's deadline, which would take the result with the pod."""
        given = parse_time(text(annotations_of(self.pod), names.GO_AHEAD)) or 0
        is_stale = now - given > GO_AHEAD_LASTS / 2
        return self.pod is not None and is_stale and now < self.ends_at - LAST_SECONDS


class NoJob(Struct, frozen=True):
    """Why no Job can run."""

    cause: str
    is_final: bool = False
    lacks_namespace: bool = False
    is_queued: bool = False


class ProbeJob(Struct, frozen=True):
    """The preflight Job for a claim's settings, if there is one."""

    body: Obj | None = None
    report: JobReport | None = None


def judge_job(record: Job, job: Obj | None, pods: list[Obj], refusal: str, now: float) -> JobReport:
    """`refusal` is the Job controller's latest complaint about creating the pod."""
    name = f"Job {record.name}"
    if job is None or uid_of(job) != record.uid:
        return JobReport(Progress.FAILED, f"{name} was deleted before it finished")
    pod = next(filter(ending_of, pods), None)
    code = integer(ending_of(pod), "exitCode") if pod else None
    result = Result.read(text(ending_of(pod), "message"))
    said = result.message[:400] or (
        f"{text(ending_of(pod), 'reason')}, exit code {code}" if code else ""
    )
    lingers = has_own_secret(job) or (
        text(pod, "status", "phase") == "Running" and len(entries(pod, "spec", "containers")) > 1
    )
    if code == Exit.CLEAN or true_condition(job, "Complete", "SuccessCriteriaMet"):
        return JobReport(
            Progress.SUCCEEDED, f"{name}: {said or 'Nothing is left.'}", code, result, lingers
        )
    if is_deleting(job):
        return JobReport(Progress.FAILED, f"{name} was deleted before it finished")

    stuck = next(filter(None, map(_why_pending, pods)), "")
    if not pods and refusal:
        stuck = f"its pod was refused: {refusal}"
    if is_suspended := dig(job, "spec", "suspend"):
        stuck = "it is suspended, perhaps by a queue"
    failure = true_condition(job, "Failed", "FailureTarget")
    # The Job's own clock stands still while it is suspended, and starts again when it is resumed.
    lifetime = integer(job, "spec", "activeDeadlineSeconds")
    is_overdue = is_suspended and now >= created_at(job) + lifetime
    if failure.get("reason") == "DeadlineExceeded" or (is_overdue and not failure):
        # The Job controller has deleted the pod by now, so what was last seen must do.
        cause = stuck or record.last_seen or said or "no cause is known"
        lingers = lingers or not failure
        return JobReport(Progress.FAILED, f"{name} passed its deadline: {cause}", lingers=lingers)
    if failure or (code and not is_deleting(pod)):
        cause = said or text(failure, "message") or text(failure, "reason")
        return JobReport(Progress.FAILED, f"{name} failed: {cause}", code, result, lingers)
    waiting = "its pod was still trying" if pods else "it has no pod yet"
    running = (p for p in pods if text(p, "status", "phase") == "Running" and not is_deleting(p))
    ends_at = (parse_time(text(job, "status", "startTime")) or created_at(job)) + lifetime
    return JobReport(Progress.RUNNING, stuck or waiting, pod=next(running, None), ends_at=ends_at)


def has_own_secret(job: Obj) -> bool:
    volumes = entries(job, "spec", "template", "spec", "volumes")
    return any(volume.get("name") == OWN_SECRET for volume in volumes)


def ending_of(pod: Obj | None) -> Obj:
    """The terminated state of our container, or of an init container that kept it from starting."""
    for status in entries(pod, "status", "containerStatuses"):
        if status.get("name") == CONTAINER and (ended := mapping(status, "state", "terminated")):
            return ended
    inits = (
        entries(pod, "status", "initContainerStatuses")
        if text(pod, "status", "phase") == "Failed"
        else ()
    )
    endings = (mapping(status, "state", "terminated") for status in inits)
    return next(
        (
            ended | {"exitCode": int(Exit.BAD_SETTINGS)}
            for ended in endings
            if ended.get("exitCode")
        ),
        {},
    )


def _why_pending(pod: Obj) -> str:
    if text(pod, "status", "phase") != "Pending":
        return ""
    waits = [
        mapping(each, "state", "waiting")
        for kind in ("initContainerStatuses", "containerStatuses")
        for each in entries(pod, "status", kind)
    ]
    waits += [
        each for each in entries(pod, "status", "conditions") if each.get("status") == "False"
    ]
    detail = next(
        (f" ({w['reason']}: {text(w, 'message')[:200]})" for w in waits if "reason" in w), ""
    )
    return f"its pod is Pending{detail}"


def next_job_name(claim: Claim) -> str:
    """The same for every replica, so only one Job is made; and unguessable for a tenant."""
    return _job_name(claim, claim.status.jobs_started)


def recent_job_names(claim: Claim) -> list[str]:
    """Of the Jobs whose pods may still be there."""
    return [_job_name(claim, each) for each in range(claim.status.jobs_started)[-5:]]


def _job_name(claim: Claim, number: int) -> str:
    suffix = digest(uid_of(claim.stored), number, length=10)
    return names.derived_name(claim.spec.cluster.name, f"purge-{suffix}")


def probe_job_name(claim: Claim, material: Material) -> str:
    """It tells no more of a password than the Job's own environment does."""
    written_out = [
        material.get(piece.key) for piece in claim.spec.access.pieces if not piece.source
    ]
    return f"raywarden-preflight-{digest(claim.settings_digest, written_out, length=10)}"
