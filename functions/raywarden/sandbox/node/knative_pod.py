"""What the container of one of Knative's own pods is made of."""

from dataclasses import dataclass

from raywarden.platform.kube.objects import Obj
from raywarden.sandbox.node import bubblewrap
from raywarden.sandbox.node.real_pod import Launch
from raywarden.sandbox.real.knative_release import KnativeRelease


@dataclass(frozen=True)
class KnativeRuntime:
    release: KnativeRelease

    def runs(self, pod: Obj) -> bool:
        return self.release.program(pod["spec"]) is not None

    def complete(self, launch: Launch) -> list[str]:
        if program := self.release.program({"containers": [launch.spec]}):
            inside = f"/ko-app/{program.name}"
            launch.mounts[inside] = program
            launch.command = [inside, *launch.command]
        # Knative takes the cluster's domain from this file.
        resolver = launch.mounts["/etc/resolv.conf"] = launch.folder / "resolv.conf"
        resolver.write_text("nameserver 127.0.0.1\nsearch svc.cluster.local\n")
        hostname = launch.variables["HOSTNAME"]
        return bubblewrap.container(self.release.bubblewrap, hostname, launch.mounts)
