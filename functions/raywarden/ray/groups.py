"""A Ray object's worker groups, and what KubeRay and Ray's autoscalers do with them."""

import re

from raywarden.platform.kube.objects import (
    Obj,
    dig,
    entries,
    first_container,
    integer,
    mapping,
    ray_container,
    text,
)

SPEC_PATHS = {
    "RayCluster": ("spec",),
    "RayService": ("spec", "rayClusterConfig"),
    "RayJob": ("spec", "rayClusterSpec"),
}

_V2_VARIABLE = "RAY_enable_autoscaler_v2"
# On KubeRay, v2 is the default from Ray 2.47.
_V2_BY_DEFAULT = re.compile(r"2[.](4[7-9]|[5-9][0-9]|[0-9]{3})|[3-9][.]")


def worker_groups(obj: Obj) -> list[Obj]:
    return entries(obj, *SPEC_PATHS.get(text(obj, "kind"), ("spec",)), "workerGroupSpecs")


def group_names(obj: Obj) -> list[str]:
    return [text(group, "groupName") for group in worker_groups(obj)]


def is_suspended(cluster: Obj) -> bool:
    return any(dig(cluster, "spec", field) is True for field in ("suspend", "idleSuspend"))


def multi_host_groups(cluster: Obj) -> set[str]:
    groups = worker_groups(cluster)
    return {text(group, "groupName") for group in groups if integer(group, "numOfHosts") > 1}


def is_autoscaled(cluster: Obj) -> bool:
    return dig(cluster, "spec", "enableInTreeAutoscaling") is True


def groups_that_may_have_pods(cluster: Obj) -> list[str]:
    """All but those held at zero, which neither KubeRay nor an autoscaler will give a pod."""

    def is_held(group: Obj) -> bool:
        is_scaled_down = group.get("replicas") == 0 and not group.get("minReplicas")
        is_fixed = is_scaled_down and not is_autoscaled(cluster)
        return is_fixed or group.get("maxReplicas") == 0 or group.get("suspend") is True

    return [text(group, "groupName") for group in worker_groups(cluster) if not is_held(group)]


def runs_autoscaler_v1(cluster: Obj, head: Obj | None = None) -> bool:
    """v1 stops the Ray nodes of a group that it does not know, busy or not. v2 leaves them.

    A head pod keeps the autoscaler that it started with, whatever the spec has said since.
    """
    pod_spec = mapping(head or dig(cluster, "spec", "headGroupSpec", "template"), "spec")
    has_sidecar = any(each.get("name") == "autoscaler" for each in entries(pod_spec, "containers"))
    if not (is_autoscaled(cluster) or (head and has_sidecar)):
        return False
    if not head and (version := text(cluster, "spec", "autoscalerOptions", "version")):
        return version != "v2"
    env = entries((ray_container if head else first_container)(pod_spec), "env")
    if values := [text(each, "value") for each in env if each.get("name") == _V2_VARIABLE]:
        return values[-1].lower() not in ("1", "true")
    return not _V2_BY_DEFAULT.match(text(cluster, "spec", "rayVersion"))
