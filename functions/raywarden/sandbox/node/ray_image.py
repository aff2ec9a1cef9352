"""What stands in for the Ray image: this machine, read-only, with one interpreter's Ray on it.

Token authentication is off unless the pod sets it.
"""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from raywarden.sandbox.node import bubblewrap
from raywarden.sandbox.processes import SandboxError
from raywarden.sandbox.real.tools import find_tool

HOME = "/home/ray"
_DESCRIBE = (
    "import importlib.util, json, sys, sysconfig; assert importlib.util.find_spec('ray'); "
    "print(json.dumps([sysconfig.get_path('scripts'), sys.prefix, sys.base_prefix]))"
)


@dataclass(frozen=True)
class RayImage:
    bubblewrap: Path
    programs: tuple[str, ...]
    prefixes: tuple[str, ...]

    @property
    def variables(self) -> dict[str, str]:
        return {
            "PATH": os.pathsep.join([*self.programs, "/usr/local/bin", os.defpath]),
            "HOME": HOME,
            "PYTHONUNBUFFERED": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            # Recent versions want a token by default. KubeRay overrides this under `authOptions`.
            "RAY_AUTH_MODE": "disabled",
            # KubeRay asks for more than an ordinary user may have.
            "RAY_START_ULIMIT_OPEN_FILES": "hard",
        }

    def container(self, hostname: str, mounts: dict[str, Path], workdir: str) -> list[str]:
        return bubblewrap.container(self.bubblewrap, hostname, mounts, workdir, self.prefixes)


def find_ray_image(python: str) -> RayImage:
    try:
        done = subprocess.run(
            [python, "-I", "-c", _DESCRIBE], capture_output=True, text=True, timeout=60, check=True
        )
        scripts, *prefixes = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        raise SandboxError(
            f"{python} is not a Python with Ray. Make one: python3 -m venv ray && "
            "ray/bin/pip install 'ray[serve]', and pass ray/bin/python"
        ) from None
    programs = (scripts, str(find_tool("redis-server").parent))
    return RayImage(find_tool("bwrap", ("bubblewrap",)), programs, tuple(prefixes))
