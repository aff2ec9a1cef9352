"""KubeRay's own cleanup Job. Unless it is switched off, it purges a deleted cluster too."""

from dataclasses import dataclass
from enum import Enum

from raywarden.platform import names
from raywarden.platform.kube.objects import (
    Obj,
    deleted_at,
    dig,
    entries,
    finalizers_of,
    is_deleting,
    label_of,
    name_of,
    namespace_of,
    owner_reference,
    text,
    true_condition,
    uid_of,
)
from raywarden.ray.fault_tolerance import State, head_pod_spec, uses_redis

NODE_TYPE = "redis-cleanup"
_PLACEHOLDER = "placeholder"
# With its cleanup on, the operator deletes a deleted cluster's head well within this time.
_OPERATOR_REACTION = 10


class Stage(Enum):
    NONE = "there is no Job, and none will come"
    EXPECTED = "the operator may still make the Job"
    HELD = "a placeholder keeps the operator from making the Job"
    ACTIVE = "the Job may start a pod"
    SUSPENDED = "the Job starts no pod unless a queue lets it"
    STOPPED = "the Job starts no pod"
    SUCCEEDED = "the Job has succeeded"


@dataclass(frozen=True)
class KubeRayJob:
    """`state` is what the Job purges, where that can be read."""

    stage: Stage = Stage.NONE
    body: Obj | None = None
    state: State | None = None

    def has_purged(self, state: State) -> bool:
        return self.stage is Stage.SUCCEEDED and self.state == state

    def may_purge(self, state: State) -> bool:
        is_ahead = self.stage in (Stage.EXPECTED, Stage.HELD, Stage.ACTIVE, Stage.SUSPENDED)
        return is_ahead or self.has_purged(state)


def stage_of(job: Obj) -> Stage:
    if is_placeholder(job):
        return Stage.HELD
    if true_condition(job, "Complete", "SuccessCriteriaMet"):
        return Stage.SUCCEEDED
    # The condition shows that the Job controller has seen the suspension.
    if dig(job, "spec", "suspend") and true_condition(job, "Suspended"):
        return Stage.SUSPENDED
    if dig(job, "spec", "parallelism") == 0 or true_condition(job, "Failed", "FailureTarget"):
        return Stage.STOPPED
    return Stage.ACTIVE


def is_placeholder(job: Obj | None) -> bool:
    return label_of(job, names.KUBERAY_JOB_LABEL) == _PLACEHOLDER


def is_allowed(cluster: Obj | None) -> bool:
    """Whether the admission policy lets the Job through. A copy of the label allows nothing."""
    return label_of(cluster, names.KUBERAY_JOB_LABEL) == uid_of(cluster)


def may_yet_react(cluster: Obj, now: float) -> bool:
    """Whether the operator, if its cleanup is on, may still be about to delete the pods."""
    is_early = now < (deleted_at(cluster) or now) + _OPERATOR_REACTION
    return is_early and names.KUBERAY_FINALIZER in finalizers_of(cluster)


def is_its_pod(pod: Obj) -> bool:
    return label_of(pod, names.RAY_NODE_TYPE_LABEL) == NODE_TYPE


def can_run(pod: Obj) -> bool:
    return text(pod, "status", "phase") not in ("Succeeded", "Failed")


def job_name(cluster: Obj) -> str:
    """As the operator spells it."""
    name = f"{name_of(cluster)}-{NODE_TYPE}"[-63:]
    return name if name[0].isalnum() else f"r{name[1:]}"


def placeholder(cluster: Obj, image: str) -> Obj:
    """A Job that makes no pod. The operator takes it for its own, and waits without a Warning."""
    labels = {
        names.RAY_CLUSTER_LABEL: name_of(cluster),
        names.RAY_NODE_TYPE_LABEL: NODE_TYPE,
        names.KUBERAY_JOB_LABEL: _PLACEHOLDER,
        # The operator's cache holds no other Jobs.
        "app.kubernetes.io/created-by": "kuberay-operator",
    }
    # Foreground deletion would collect it at once, so there it gets its owner only at the release.
    is_collected = "foregroundDeletion" in finalizers_of(cluster)
    pod: Obj = {"restartPolicy": "Never", "automountServiceAccountToken": False}
    pod["containers"] = [{"name": "never-started", "image": image}]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": job_name(cluster),
            "namespace": namespace_of(cluster),
            "labels": labels,
            "ownerReferences": [] if is_collected else [owner_reference(cluster)],
        },
        # It goes with its cluster. The times are for one that `--cascade=orphan` leaves behind.
        "spec": {
            "parallelism": 0,
            "activeDeadlineSeconds": 3600,
            "ttlSecondsAfterFinished": 0,
            "template": {"spec": pod},
        },
    }


def may_reach_loopback(cluster: Obj, heads: list[Obj], now: float) -> bool:
    """Whether the operator's Job may yet purge a Redis that is on the head pod's loopback.

    The Job has the head's host network and native sidecars, but none of its other containers.
    """
    pod = head_pod_spec(cluster)
    has_way = pod.get("hostNetwork") or any(
        each.get("restartPolicy") == "Always" for each in entries(pod, "initContainers")
    )
    has_reacted = not heads or any(map(is_deleting, heads))
    return bool(uses_redis(cluster) and has_way and (has_reacted or may_yet_react(cluster, now)))
