"""A drift that is being timed, kept on a ControllerRevision that the service owns.

A pod's memory would go with each scale to zero. The sweep watches these, and calls when one is due.
"""

import msgspec

from raywarden.platform import names
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    digest,
    name_of,
    namespace_of,
    owner_reference,
    text,
    uid_of,
)
from raywarden.serve.decide import Suspect

# Also the key of the annotation that holds it.
DRIFT_LABEL = "raywarden.dev/serve-drift"


def timer_name(service: Obj) -> str:
    return names.derived_name(name_of(service), f"drift-{digest(uid_of(service), length=8)}")


def read_suspect(revision: Obj | None) -> Suspect | None:
    """None also for one that was damaged by hand: the clock then starts anew."""
    try:
        return msgspec.json.decode(text(annotations_of(revision), DRIFT_LABEL), type=Suspect)
    except (ValueError, RecursionError):
        return None


def timer_holding(suspect: Suspect, service: Obj, earlier: Obj | None) -> Obj:
    metadata = (earlier or {}).get("metadata", {}) | {
        "name": timer_name(service),
        "namespace": namespace_of(service),
        "labels": {DRIFT_LABEL: "true"},
        "annotations": {DRIFT_LABEL: msgspec.json.encode(suspect).decode()},
        "ownerReferences": [owner_reference(service)],
    }
    fresh = {"apiVersion": "apps/v1", "kind": "ControllerRevision", "data": {"format": 1}}
    return (earlier or fresh | {"revision": 0}) | {"metadata": metadata}
