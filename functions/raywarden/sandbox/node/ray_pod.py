"""What a Ray pod's containers are made of."""

import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from raywarden.platform import names
from raywarden.platform.kube.objects import Obj, first_container, label_of, text
from raywarden.sandbox.node.ray_image import HOME, RayImage
from raywarden.sandbox.node.real_pod import Launch


@dataclass(frozen=True)
class RayRuntime:
    """`home` is copied to each container's home folder, as if the image held its files."""

    image: RayImage
    home: Path

    def runs(self, pod: Obj) -> bool:
        """A RayJob's submitter has the head's image, but not its labels."""
        image = text(first_container(pod["spec"]), "image")
        return bool(label_of(pod, names.RAY_NODE_TYPE_LABEL)) or "rayproject/" in image

    def complete(self, launch: Launch) -> list[str]:
        launch.variables = self.image.variables | launch.variables
        home = launch.mounts[HOME] = launch.folder / f"home.{launch.spec['name']}.{launch.number}"
        shutil.copytree(self.home, home, dirs_exist_ok=True)
        # KubeRay before 1.4 starts a login shell, and /etc/profile resets the path.
        (home / ".bash_profile").write_text(f"PATH={shlex.quote(launch.variables['PATH'])}\n")
        workdir = launch.spec.get("workingDir") or HOME
        return self.image.container(launch.variables["HOSTNAME"], launch.mounts, workdir)
