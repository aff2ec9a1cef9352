"""Reading Kubernetes objects as plain JSON. A field of the wrong type reads as absent."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

from raywarden.platform import names
from raywarden.platform.times import parse_time

Obj = dict[str, Any]

_RAY_WORD = re.compile(r"(^|/)ray")


def dig(value: object, *path: str) -> Any:
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def text(value: Any, *path: str) -> str:
    # Not by `dig`, since one cleanup calls this a thousand times.
    try:
        for key in path:
            value = value.get(key)
    except AttributeError:
        return ""
    return value if isinstance(value, str) else ""


def integer(value: object, *path: str) -> int:
    found = dig(value, *path)
    return found if type(found) is int else 0


def mapping(value: object, *path: str) -> Obj:
    found = dig(value, *path)
    return found if isinstance(found, dict) else {}


def entries(value: object, *path: str) -> list[Obj]:
    found = dig(value, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def strings(value: object, *path: str) -> list[str]:
    found = dig(value, *path)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list) else []


def name_of(obj: Obj | None) -> str:
    return text(obj, "metadata", "name")


def namespace_of(obj: Obj | None) -> str:
    return text(obj, "metadata", "namespace")


def uid_of(obj: Obj | None) -> str:
    return text(obj, "metadata", "uid")


def version_of(obj: Obj | None) -> str:
    return text(obj, "metadata", "resourceVersion")


def generation_of(obj: Obj | None) -> int:
    return integer(obj, "metadata", "generation")


def label_of(obj: Obj | None, key: str) -> str:
    return text(obj, "metadata", "labels", key)


def annotations_of(obj: Obj | None) -> Obj:
    return mapping(obj, "metadata", "annotations")


def finalizers_of(obj: Obj | None) -> list[str]:
    return strings(obj, "metadata", "finalizers")


def created_at(obj: Obj | None) -> float:
    return parse_time(text(obj, "metadata", "creationTimestamp")) or 0.0


def deleted_at(obj: Obj | None) -> float | None:
    return parse_time(text(obj, "metadata", "deletionTimestamp"))


def is_deleting(obj: Obj | None) -> bool:
    return bool(text(obj, "metadata", "deletionTimestamp"))


def is_held(cluster: Obj | None) -> bool:
    """Whether a finalizer that raywarden answers for keeps the object."""
    finalizers = finalizers_of(cluster)
    return names.FINALIZER in finalizers or names.KUBERAY_FINALIZER in finalizers


def is_head(pod: Obj) -> bool:
    return label_of(pod, names.RAY_NODE_TYPE_LABEL) == "head"


def owner_of(obj: Obj | None, *kinds: str) -> Obj:
    """The first owner reference of one of `kinds`, or an empty mapping."""
    references = entries(obj, "metadata", "ownerReferences")
    return next((ref for ref in references if ref.get("kind") in kinds), {})


def is_owned_by(obj: Obj | None, uid: str) -> bool:
    return any(ref.get("uid") == uid for ref in entries(obj, "metadata", "ownerReferences"))


def owner_reference(obj: Obj) -> Obj:
    return {
        "apiVersion": obj["apiVersion"],
        "kind": obj["kind"],
        "name": name_of(obj),
        "uid": uid_of(obj),
    }


def reference(obj: Obj) -> Obj:
    return owner_reference(obj) | {"namespace": namespace_of(obj)}


def true_condition(obj: Obj | None, *types: str) -> Obj:
    for condition in entries(obj, "status", "conditions"):
        if condition.get("type") in types and condition.get("status") == "True":
            return condition
    return {}


def first_container(pod_spec: Obj) -> Obj:
    """In a RayCluster's template KubeRay takes it for Ray's. For a pod, see `ray_container`."""
    return next(iter(entries(pod_spec, "containers")), {})


def ray_container(pod_spec: Obj) -> Obj:
    """Of a real pod, where a webhook may have put a proxy first."""
    return max(entries(pod_spec, "containers"), key=_signs_of_ray, default={})


def _signs_of_ray(container: Obj) -> tuple[bool, ...]:
    """The surest first. The rest are for a pod that KubeRay did not make."""
    variables = {text(each, "name") for each in entries(container, "env")}
    return (
        # KubeRay gives these to Ray's container alone; the first only from 1.1.
        "KUBERAY_GEN_RAY_START_CMD" in variables,
        "RAY_USAGE_STATS_KUBERAY_IN_USE" in variables,
        "ray start" in " ".join(strings(container, "command") + strings(container, "args")),
        "RAY_external_storage_namespace" in variables,
        any(name.startswith("RAY_") for name in variables),
        any(_RAY_WORD.search(text(container, key)) for key in ("name", "image")),
    )


def digest(*values: object, length: int = 32) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:length]


def listing(items: Iterable[str], limit: int = 10, *, longest: int = 80) -> str:
    """Names for a message: a thousand of them must not crowd out the advice that follows."""
    every = list(items)
    shown = ", ".join(item[:longest] for item in every[:limit])
    return shown if len(every) <= limit else f"{shown} and {len(every) - limit} more"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
