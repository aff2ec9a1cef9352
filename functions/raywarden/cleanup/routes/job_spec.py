"""The cleanup Job: its manifest, and what its status means."""

import copy
from enum import Enum, IntEnum

from msgspec import Struct

from raywarden.cleanup.access import SERVER_NAME, Access, Material, Piece
from raywarden.cleanup.claim import Claim, Job
from raywarden.platform import names
from raywarden.platform.environment import escape_for_kubelet
from raywarden.platform.objects import (
    Obj,
    digest,
    entries,
    integer,
    is_deleting,
    mapping,
    text,
    true_condition,
    uid_of,
)
from raywarden.platform.settings import Settings

TERMINATION_LOG = "/dev/termination-log"
_KEPT_FOR_ITS_LOGS = 3600


class Exit(IntEnum):
    """The exit codes of `raywarden purge`."""

    CLEAN = 0
    FAILED = 1
    BAD_SETTINGS = 2
    UNREACHABLE = 3
    REFUSED = 4
    IN_USE = 5


class Progress(Enum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class JobReport(Struct, frozen=True):
    progress: Progress
    message: str


class NoJob(Struct, frozen=True):
    """Why no Job can run."""

    cause: str
    is_final: bool = False
    lacks_namespace: bool = False


def next_job_name(claim: Claim) -> str:
    """The same for every replica, so only one Job is made; and unguessable for a tenant."""
    return _job_name(claim, claim.jobs_started)


def recent_job_names(claim: Claim) -> list[str]:
    """Of the Jobs whose pods may still be there."""
    return [_job_name(claim, each) for each in range(claim.jobs_started)[-5:]]


def _job_name(claim: Claim, number: int) -> str:
    suffix = digest(uid_of(claim.stored), number, length=10)
    return names.derived_name(claim.cluster.name, f"purge-{suffix}")


def job_manifest(
    claim: Claim, name: str, material: Material, settings: Settings, account: str, *, late: bool
) -> Obj:
    # No cluster waits for a late one, and a timeout too short for a pod would doom every retry.
    timeout = max(claim.policy(settings).timeout, settings.default_timeout if late else 0)
    arguments = [
        f"--address={claim.access.address or claim.redis}",
        f"--storage-namespace={claim.storage_namespace}",
        # Short of the Job's deadline where there is room, so that the pod can say what went wrong.
        f"--retry-for={timeout - 15 if timeout >= 60 else timeout}",
        f"--watch-seconds={settings.writer_watch:g}",
        # A pod may start long after it was asked for, and a pinned name invites a successor.
        f"--watch={'always' if late or claim.is_pinned else 'after-waiting'}",
        f"--report-to={TERMINATION_LOG}",
    ]
    resources = {"cpu": settings.job_cpu, "memory": settings.job_memory}
    container = {
        "name": "purge",
        "image": settings.image,
        "command": ["raywarden", "purge"],
        "args": [escape_for_kubelet(argument) for argument in arguments],
        "env": _job_env(claim.access, material),
        "volumeMounts": claim.access.volume_mounts,
        "resources": {"requests": resources, "limits": resources},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    marks = {
        "labels": {names.JOB_LABEL: "true"},
        "annotations": {names.CLUSTER_ANNOTATION: claim.cluster.name},
    }
    pod = claim.access.pod | {
        "serviceAccountName": account,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [_readable(volume) for volume in claim.access.volumes],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        # No owner: foreground deletion would collect the Job while the finalizer waits for it.
        "metadata": {"name": name, "namespace": claim.cluster.namespace, **marks},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": timeout,
            "ttlSecondsAfterFinished": _KEPT_FOR_ITS_LOGS,
            "template": {"metadata": marks, "spec": pod},
        },
    }


def _job_env(access: Access, material: Material) -> list[Obj]:
    """What came from a Secret goes by reference. Only text from the RayCluster is written out."""

    def entry(name: str, part: Piece) -> Obj:
        if source := part.source:
            return {"name": name, "valueFrom": source}
        return {"name": name, "value": escape_for_kubelet(material[part.key])}

    env = []
    for variable, parts in access.variables.items():
        if len(parts) == 1:
            env.append(entry(variable, parts[0]))
        else:
            pieces = [entry(f"{variable}_{index}", part) for index, part in enumerate(parts)]
            joined = "".join(f"$({piece['name']})" for piece in pieces)
            env += [*pieces, {"name": variable, "value": joined}]
    plain = {name: file.path for name, file in access.files.items()}
    plain[SERVER_NAME] = access.server_name
    return env + [
        {"name": name, "value": escape_for_kubelet(value)} for name, value in plain.items() if value
    ]


def _readable(volume: Obj) -> Obj:
    """File modes chosen for the head's user would lock out the Job's."""
    volume = copy.deepcopy(volume)
    for holder in [volume, *entries(volume, "projected", "sources")]:
        for kind in ("secret", "configMap", "projected"):
            mapping(holder, kind).pop("defaultMode", None)
            for item in entries(holder, kind, "items"):
                item.pop("mode", None)
    return volume


def judge_job(record: Job, job: Obj | None, pods: list[Obj], refusal: str) -> JobReport:
    """`refusal` is the Job controller's latest complaint about creating the pod."""
    name = f"Job {record.name}"
    if job is None or uid_of(job) != record.uid:
        return JobReport(Progress.FAILED, f"{name} was deleted before it finished")
    said = next(filter(None, map(_last_words, pods)), "")
    if true_condition(job, "Complete", "SuccessCriteriaMet"):
        return JobReport(Progress.SUCCEEDED, f"{name}: {said or 'Nothing is left.'}")
    if is_deleting(job):
        return JobReport(Progress.FAILED, f"{name} was deleted before it finished")
    stuck = next(filter(None, map(_why_pending, pods)), "")
    if not pods and refusal:
        stuck = f"its pod was refused: {refusal}"
    if failure := true_condition(job, "Failed", "FailureTarget"):
        if failure.get("reason") == "DeadlineExceeded":
            # The Job controller has deleted the pod by now, so what was last seen must do.
            cause = stuck or record.last_seen or said or "no cause is known"
            return JobReport(Progress.FAILED, f"{name} passed its deadline: {cause}")
        cause = said or text(failure, "message") or text(failure, "reason")
        return JobReport(Progress.FAILED, f"{name} failed: {cause}")
    waiting = "its pod was still trying" if pods else "it has no pod yet"
    return JobReport(Progress.RUNNING, stuck or waiting)


def _last_words(pod: Obj) -> str:
    for status in entries(pod, "status", "containerStatuses"):
        if ended := mapping(status, "state", "terminated"):
            fallback = f"{text(ended, 'reason')}, exit code {integer(ended, 'exitCode')}"
            return (text(ended, "message").strip() or fallback)[:400]
    return ""


def _why_pending(pod: Obj) -> str:
    if text(pod, "status", "phase") != "Pending":
        return ""
    waits = [
        mapping(each, "state", "waiting") for each in entries(pod, "status", "containerStatuses")
    ]
    waits += [
        each for each in entries(pod, "status", "conditions") if each.get("status") == "False"
    ]
    detail = next(
        (f" ({w['reason']}: {text(w, 'message')[:200]})" for w in waits if "reason" in w), ""
    )
    return f"its pod is Pending{detail}"
