"""Where a file that a container sees comes from."""

import posixpath
from typing import NamedTuple

from raywarden.platform.kube.environment import Lookup, read_source
from raywarden.platform.kube.objects import Obj, entries, mapping, text


class Mounted(NamedTuple):
    """All empty for a file of the image."""

    mount: Obj
    volume: Obj
    inner_path: str


def mounted_at(container: Obj, volumes: list[Obj], path: str) -> Mounted:
    path = posixpath.normpath(path)
    for mount in sorted(
        entries(container, "volumeMounts"), key=lambda m: -len(text(m, "mountPath"))
    ):
        root = text(mount, "mountPath").rstrip("/")
        if path == root or path.startswith(f"{root}/"):
            volume = next((each for each in volumes if each.get("name") == mount.get("name")), {})
            inner = posixpath.normpath(f"{text(mount, 'subPath')}/{path[len(root) :]}".strip("/"))
            kept = {key: mount[key] for key in ("name", "mountPath", "subPath") if key in mount}
            return Mounted(kept | {"readOnly": True}, volume, inner)
    return Mounted({}, {}, "")


def volume_sources(volume: Obj) -> list[tuple[str, str, list[Obj]]]:
    """(key reference type, object name, key-to-path items) for each object behind a volume."""
    found = []
    for holder in entries(volume, "projected", "sources") or [volume]:
        for kind in ("secret", "configMap"):
            if ref := mapping(holder, kind):
                name = text(ref, "secretName") or text(ref, "name")
                found.append((f"{kind}KeyRef", name, entries(ref, "items")))
    return found


def file_source(file: Mounted, lookup: Lookup) -> Obj | None:
    """As a container's `valueFrom`, if the file is a key of a Secret or ConfigMap."""
    candidates: list[Obj] = []
    for ref_name, name, items in volume_sources(file.volume):
        keys = [text(item, "key") for item in items if item.get("path") == file.inner_path]
        candidates += [{ref_name: {"name": name, "key": key}} for key in keys]
        if not items:
            candidates.append({ref_name: {"name": name, "key": file.inner_path}})
    present = (each for each in candidates if read_source(each, lookup) is not None)
    return next(present, candidates[0] if candidates else None)
