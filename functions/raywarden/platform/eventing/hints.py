"""Turning a CloudEvent into the identity of what to look at. Nothing in it is trusted further."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from raywarden.platform import names
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    is_deleting,
    label_of,
    name_of,
    namespace_of,
    text,
)

_WATCH_PREFIXES = ("dev.knative.apiserver.resource.", "dev.knative.apiserver.ref.")
RAY_KINDS = ("RayCluster", "RayService", "RayJob")
CLAIM_KIND, VIEW_KIND, SCAN_KIND = "RedisClaim", "RedisClaimView", "Scan"


class Malformed(ValueError):
    """The input can never be handled, so delivering it again is pointless."""


class Cause(Enum):
    ADD = "add"
    UPDATE = "update"
    DELETE = "delete"
    REVISIT = "revisit"
    AUDIT = "audit"


@dataclass(frozen=True)
class Hint:
    """For a pod or a Job, `name` is its cluster's. `payload` may only justify skipping work."""

    cause: Cause
    kind: str
    namespace: str
    name: str
    payload: Obj = field(default_factory=dict, repr=False)


def departing_namespace(attributes: Mapping[str, object], data: object) -> str:
    """The name of a namespace whose deletion the event says has begun."""
    is_update = str(attributes.get("type")) == f"{_WATCH_PREFIXES[0]}update"
    if not (is_update and isinstance(data, dict) and data.get("kind") == "Namespace"):
        return ""
    return name_of(data) if is_deleting(data) and names.is_object_name(name_of(data)) else ""


def read_hint(attributes: Mapping[str, object], data: object) -> Hint | None:
    """None for an event that is well formed but not about anything of ours."""
    event_type = str(attributes.get("type"))
    if event_type in (names.REVISIT_TYPE, names.AUDIT_TYPE):
        cause = Cause.REVISIT if event_type == names.REVISIT_TYPE else Cause.AUDIT
    elif event_type.startswith(_WATCH_PREFIXES) and (
        (verb := event_type.rpartition(".")[2]) in ("add", "update", "delete")
    ):
        cause = Cause(verb)
    else:
        return None
    if not isinstance(data, dict):
        raise Malformed("the event's data is not a JSON object")

    kind = text(data, "kind") or str(attributes.get("kind", ""))
    namespace = namespace_of(data) or text(data, "namespace")
    if kind in ("Pod", "Job"):
        ours = text(annotations_of(data), names.CLUSTER_ANNOTATION)
        name = label_of(data, names.RAY_CLUSTER_LABEL) or ours
    elif kind in (*RAY_KINDS, CLAIM_KIND, VIEW_KIND, SCAN_KIND):
        name = name_of(data) or text(data, "name")
    elif kind:
        return None
    else:
        raise Malformed("the event names no kind")
    if kind not in RAY_KINDS and not names.is_object_name(name):
        return None
    if not (names.is_object_name(namespace) and names.is_object_name(name)):
        raise Malformed("the event has no valid namespace and name")
    return Hint(cause, kind, namespace, name, data)
