"""The real KubeRay operator: built once from its Go module, and installed by its own manifests."""

import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from raywarden.platform import names
from raywarden.platform.kube.objects import Obj, first_container
from raywarden.sandbox.processes import LOOPBACK, free_port
from raywarden.sandbox.real.go import build_module
from raywarden.sandbox.real.tools import cached_once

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
        print(f"Building KubeRay {version} into {folder}, once. It takes minutes.", file=sys.stderr)
        build_module(f"{_MODULE}@{version}", folder, "-o", str(folder / "manager"), ".")

    return KubeRay(version, cached_once(f"kuberay-{version}", build))
