"""What the containers of Knative's own pods, and of the functions that it serves, are made of."""

import sys
from dataclasses import dataclass
from pathlib import Path

from raywarden.platform.kube.objects import Obj, label_of, mapping
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.node import bubblewrap
from raywarden.sandbox.node.containers import host_variables, python_module
from raywarden.sandbox.node.pod_network import REVISION_LABEL
from raywarden.sandbox.node.real_pod import Launch
from raywarden.sandbox.real.knative_release import KnativeRelease


@dataclass(frozen=True)
class KnativeRuntime:
    """This checkout stands in for raywarden's image, and `defaults` are in its environment."""

    release: KnativeRelease
    defaults: dict[str, str]

    def runs(self, pod: Obj) -> bool:
        return bool(self.release.program(pod["spec"]) or label_of(pod, REVISION_LABEL))

    def complete(self, launch: Launch) -> list[str]:
        workdir, visible = "/", list[str]()
        if program := self.release.program({"containers": [launch.spec]}):
            inside = f"/ko-app/{program.name}"
            launch.mounts[inside] = program
            launch.command = [inside, *launch.command]
            launch.ready_period = mapping(launch.spec, "readinessProbe").get("periodSeconds", 1)
        elif function := launch.variables.get("FUNCTION_TARGET"):
            inherited = host_variables(Path("/tmp"))
            # Its /etc/hosts does the resolver's work.
            del inherited["PYTHONPATH"]
            launch.variables = inherited | self.defaults | launch.variables
            launch.command = python_module("raywarden.platform.launch")
            launch.log_name, launch.refreshes_volumes = function, True
            workdir, visible = str(ROOT), [str(ROOT), sys.prefix, sys.base_prefix]
        # Knative takes the cluster's domain from this file.
        resolver = launch.mounts["/etc/resolv.conf"] = launch.folder / "resolv.conf"
        resolver.write_text("nameserver 127.0.0.1\nsearch svc.cluster.local\n")
        hostname = launch.variables["HOSTNAME"]
        return bubblewrap.container(
            self.release.bubblewrap, hostname, launch.mounts, workdir, visible
        )
