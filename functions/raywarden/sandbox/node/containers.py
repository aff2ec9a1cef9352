"""A container's environment and files, for a local process that stands in for it."""

import os
import re
import sys
from pathlib import Path

from raywarden.platform.context import read_data
from raywarden.platform.kube.api import SERVICES, Kube
from raywarden.platform.kube.environment import Environment, Unreadable, plain
from raywarden.platform.kube.objects import Obj, entries, mapping, name_of, namespace_of, text
from raywarden.platform.kube.volumes import volume_sources
from raywarden.sandbox.files import RESOLVER

_METADATA_FIELDS = ("name", "namespace", "uid")
_MARK_FIELD = r"metadata\.(labels|annotations)\['(.+)'\]"
_SPEC_FIELDS = ("nodeName", "serviceAccountName")


class Container:
    """Raises `Unreadable` where the kubelet would keep the pod waiting."""

    def __init__(
        self, kube: Kube, pod: Obj, spec: Obj, status: dict[str, str] | None = None
    ) -> None:
        """`status` holds those of the pod's fields that only the node knows."""
        self._kube, self._namespace, self._spec, self._pod = kube, namespace_of(pod), spec, pod
        fields = {f"metadata.{key}": text(pod, "metadata", key) for key in _METADATA_FIELDS}
        fields |= {f"spec.{key}": text(pod, "spec", key) for key in _SPEC_FIELDS}
        for entry in entries(spec, "env"):
            path = text(entry, "valueFrom", "fieldRef", "fieldPath")
            if match := re.fullmatch(_MARK_FIELD, path):
                fields[path] = text(pod, "metadata", *match.groups())
        links = mapping(pod, "spec").get("enableServiceLinks") is True
        self._environment = Environment(spec, fields | (status or {}), self._data, links=links)

    def _data(self, kind: str, name: str) -> dict[str, str] | None:
        return read_data(self._kube, kind, self._namespace, name)

    def variables(self) -> dict[str, str]:
        names = [each["name"] for each in entries(self._spec, "env")]
        for each in entries(self._spec, "envFrom"):
            kind, ref = (
                ("Secret", "secretRef") if "secretRef" in each else ("ConfigMap", "configMapRef")
            )
            data = self._data(kind, each[ref]["name"])
            if data is None and not each[ref].get("optional"):
                raise Unreadable(f"{kind} {each[ref]['name']} not found")
            names += [text(each, "prefix") + key for key in data or {}]
        variables = {}
        for name in names:
            value = self._environment.get(name) or ()
            refs = [
                ref for part in value if part.text is None for ref in (part.source or {}).values()
            ]
            if not (refs and all(ref.get("optional") for ref in refs)):
                variables[name] = plain(value, f"env {name}")
        return variables

    def arguments(self) -> list[str]:
        words = [*self._spec.get("command", ()), *self._spec.get("args", ())]
        return [plain(self._environment.expand(word, "args"), "args") for word in words]

    def mount(self, volumes: list[Obj], directory: Path) -> dict[str, Path]:
        """Maps each mount path to where it really is. Other kinds of volume start empty."""
        for volume in volumes:
            (directory / volume["name"]).mkdir(parents=True, exist_ok=True)
            # The ServiceAccount's volume is the node's to fill.
            if volume["name"].startswith("kube-api-access-"):
                continue
            for ref_type, name, items in volume_sources(volume):
                kind = "Secret" if ref_type == "secretKeyRef" else "ConfigMap"
                data = self._data(kind, name)
                if data is None:
                    raise Unreadable(f"volume {volume['name']}: {kind} {name} not found")
                for item in items or [{"key": key, "path": key} for key in data]:
                    _write(directory / volume["name"] / item["path"], data.get(item["key"], ""))
        write_annotations(self._pod, directory)
        return {
            mount["mountPath"].rstrip("/"): directory / mount["name"] / text(mount, "subPath")
            for mount in entries(self._spec, "volumeMounts")
        }

    def hosts(self) -> dict[str, str]:
        """What the cluster's DNS would answer this container."""
        hosts = {}
        for service in self._kube.scan(SERVICES):
            name, namespace = name_of(service), namespace_of(service)
            address = text(service, "spec", "externalName") or text(service, "spec", "clusterIP")
            address = {"localhost": "127.0.0.1"}.get(address, address)
            for suffix in ("", ".svc", ".svc.cluster.local"):
                hosts[f"{name}.{namespace}{suffix}"] = address
            if namespace == self._namespace:
                hosts[name] = address
        return hosts


def write_annotations(pod: Obj, directory: Path) -> None:
    """Into the pod's downward API volumes, as the kubelet does at its start and on each change."""
    for volume in entries(pod, "spec", "volumes"):
        for item in entries(volume, "downwardAPI", "items"):
            if match := re.fullmatch(_MARK_FIELD, text(item, "fieldRef", "fieldPath")):
                value = text(pod, "metadata", *match.groups())
                _write(directory / volume["name"] / item["path"], value)


def _write(file: Path, content: str) -> None:
    """In one step, since a process may be reading the earlier content."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.draft")
    draft.write_text(content, errors="surrogateescape")
    draft.replace(file)


def relocate(value: str, mounts: dict[str, Path]) -> str:
    """A path as the container sees it, to where it really is."""
    for path in sorted(mounts, key=len, reverse=True):
        if value == path or value.startswith(f"{path}/"):
            return f"{mounts[path]}{value[len(path) :]}"
    return value


def terminated(code: int, message: str = "") -> Obj:
    """A container's state, from the return code of its process."""
    return {
        "exitCode": code if code >= 0 else 128 - code,
        "reason": "Error" if code else "Completed",
        "message": message[:4096],
    }


def host_variables(scratch: Path) -> dict[str, str]:
    """All that a stand-in pod inherits from this machine."""
    inherited = ("PATH", "LANG", "PUBSUB_EMULATOR_HOST")
    search_path = [str(RESOLVER), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {name: os.environ[name] for name in inherited if name in os.environ} | {
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "PYTHONPATH": os.pathsep.join(search_path),
        "PYTHONUNBUFFERED": "1",
    }


def python_module(name: str) -> list[str]:
    """`-P` keeps the working directory off the import path."""
    return [sys.executable, "-P", "-m", name]
