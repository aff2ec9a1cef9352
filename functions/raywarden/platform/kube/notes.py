"""What raywarden remembers about an object, on a ControllerRevision that the object owns. No I/O.

Its `data` is immutable, but one annotation can be changed in one guarded write.
"""

import json
from dataclasses import dataclass
from typing import Generic, TypeVar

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

T = TypeVar("T")


@dataclass(frozen=True)
class Note(Generic[T]):
    """One kind of note. `topic` is part of each one's name."""

    shape: type[T]
    topic: str
    label: str
    annotation: str

    def name(self, owner: Obj) -> str:
        return names.derived_name(name_of(owner), f"{self.topic}-{digest(uid_of(owner), length=8)}")

    def read(self, revision: Obj | None) -> T | None:
        """None also for one that was damaged by hand, so that its writer starts afresh."""
        try:
            written = text(annotations_of(revision), self.annotation)
            return msgspec.json.decode(written, type=self.shape)
        except (ValueError, RecursionError):
            return None

    def holding(self, value: T, owner: Obj, earlier: Obj | None) -> Obj:
        revision = earlier or {
            "apiVersion": "apps/v1",
            "kind": "ControllerRevision",
            "metadata": {
                "name": self.name(owner),
                "namespace": namespace_of(owner),
                "labels": {self.label: "true"},
                "ownerReferences": [owner_reference(owner)],
            },
            "data": {"format": 1},
            "revision": 0,
        }
        written = {self.annotation: json.dumps(msgspec.to_builtins(value))}
        metadata = revision["metadata"] | {"annotations": annotations_of(revision) | written}
        return revision | {"metadata": metadata, "revision": revision["revision"] + 1}
