"""How the attempt of a RayJob that ran on a cluster ended. No I/O."""

from enum import StrEnum

from raywarden.platform.kube.objects import Obj, text
from raywarden.ray.lineage import owner_named


class Attempt(StrEnum):
    # The cluster is no RayJob's.
    NONE = ""
    UNKNOWN = "Unknown"
    SUCCEEDED = "Succeeded"
    SUSPENDED = "Suspended"
    FAILED = "Failed"


def attempt_on(cluster_name: str, job: Obj | None) -> Attempt:
    """The status tells only of the latest attempt, and is reset once its cluster has gone."""
    if text(job, "status", "rayClusterName") != cluster_name:
        return Attempt.UNKNOWN
    result, stage = (text(job, "status", key) for key in ("jobStatus", "jobDeploymentStatus"))
    if result == "FAILED" or stage in ("Failed", "Retrying"):
        return Attempt.FAILED
    if result == "SUCCEEDED":
        return Attempt.SUCCEEDED
    return Attempt.SUSPENDED if stage == "Suspending" else Attempt.UNKNOWN


def is_of_a_job(cluster: Obj | None) -> bool:
    return owner_named(cluster).get("kind") == "RayJob"
