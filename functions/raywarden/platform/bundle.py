"""Where the entry files, `infra/` and `events/` are: in the checkout, or in a wheel."""

from pathlib import Path

import yaml

from raywarden.platform.kube.objects import Obj, entries

_PACKAGE = Path(__file__).resolve().parent.parent
_CHECKOUT = _PACKAGE.parent.parent

ROOT = _CHECKOUT if (_CHECKOUT / "infra" / "base").is_dir() else _PACKAGE / "bundled"


def manifests(path: str) -> list[Obj]:
    """The objects in a file of `infra/`, or in the files that a folder's kustomization lists."""
    place = ROOT / "infra" / path
    if place.is_dir():
        (listed,) = manifests(f"{path}/kustomization.yaml")
        return [each for name in listed["resources"] for each in manifests(f"{path}/{name}")]
    documents = yaml.load_all(place.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return [each for found in documents for each in entries(found, "items") or [found]]
