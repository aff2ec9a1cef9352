"""The real KubeRay operator: built once from its Go module, and installed by its own manifests."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from raywarden.platform import names
from raywarden.platform.objects import Obj, first_container
from raywarden.sandbox.processes import LOOPBACK, SandboxError, free_port
from raywarden.sandbox.tools import cached_once, find_tool

NAMESPACE, DEPLOYMENT = "kuberay-system", "kuberay-operator"
_MODULE = "github.com/ray-project/kuberay/ray-operator"
_MANIFESTS = ("rbac/service_account", "rbac/role", "rbac/role_binding", "manager/manager")


@dataclass(frozen=True)
class KubeRay:
    version: str
    folder: Path

    @property
    def crds(self) -> Path:
        return self.folder / "config/crd/bases"

    @property
    def image(self) -> str:
        return f"kuberay/operator:{self.version}"

    def manifests(self, cleanup: str | None) -> list[Obj]:
        """`cleanup` is the value of the operator's switch, if it is to be set."""
        files = (self.folder / f"config/{name}.yaml" for name in _MANIFESTS)
        account, role, binding, deployment = (yaml.safe_load(file.read_bytes()) for file in files)
        for namespaced in (account["metadata"], binding["subjects"][0], deployment["metadata"]):
            namespaced["namespace"] = NAMESPACE
        container = first_container(deployment["spec"]["template"]["spec"])
        container["image"] = self.image
        if cleanup is not None:
            container["env"] = [{"name": names.KUBERAY_CLEANUP_VARIABLE, "value": cleanup}]
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
        return [namespace, account, role, binding, deployment]

    def command(self) -> list[str]:
        """In place of the image's program."""
        return [
            str(self.folder / "manager"),
            "--enable-leader-election=false",
            f"--metrics-addr={LOOPBACK}:{free_port()}",
            f"--health-probe-bind-address={LOOPBACK}:{free_port()}",
        ]


def build_kuberay(version: str) -> KubeRay:
    def build(folder: Path) -> None:
        go = find_tool("go", ("go-nocgo",))
        print(f"Building KubeRay {version} into {folder}, once. It takes minutes.", file=sys.stderr)
        folder.mkdir(exist_ok=True)
        source = Path(json.loads(_go(go, folder, "mod", "download", "-json", module))["Dir"])
        # In the module's own folder, since `go install` refuses the `replace` lines of 1.1 to 1.3.
        _go(go, source, "build", "-o", str(folder / "manager"), ".")
        for file in (source / "config").rglob("*.yaml"):
            copy = folder / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)

    module = f"{_MODULE}@{version}"
    return KubeRay(version, cached_once(f"kuberay-{version}", build))


def _go(go: Path, folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            [go, *arguments],
            cwd=folder,
            env=os.environ | {"CGO_ENABLED": "0", "GOWORK": "off"},
            capture_output=True,
            text=True,
            timeout=1800,
        )
    except subprocess.TimeoutExpired:
        raise SandboxError(f"cannot build KubeRay: `go {arguments[0]}` timed out") from None
    if done.returncode:
        said = (done.stdout + done.stderr).strip()[-800:]
        raise SandboxError(f"cannot build KubeRay with {go}: {said}")
    return done.stdout
