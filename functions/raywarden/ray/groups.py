"""Where each Ray object lists its worker groups."""

from raywarden.platform.objects import Obj, entries, text

SPEC_PATHS = {
    "RayCluster": ("spec",),
    "RayService": ("spec", "rayClusterConfig"),
    "RayJob": ("spec", "rayClusterSpec"),
}


def group_names(obj: Obj) -> list[str]:
    path = SPEC_PATHS.get(text(obj, "kind"), ("spec",))
    return [text(group, "groupName") for group in entries(obj, *path, "workerGroupSpecs")]
