"""What stands in for the Ray image: this machine, read-only, with one interpreter's Ray on it."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from raywarden.sandbox.processes import SandboxError
from raywarden.sandbox.tools import find_tool

HOME = "/home/ray"
_DESCRIBE = (
    "import importlib.util, json, sys, sysconfig; assert importlib.util.find_spec('ray'); "
    "print(json.dumps([sysconfig.get_path('scripts'), sys.prefix, sys.base_prefix]))"
)
# A container has its own.
_PRIVATE = ("/proc", "/dev", "/tmp", "/run", "/var/run")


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
        """Runs what is appended to it. When that ends, so does every process that it started."""
        own = {prefix: Path(prefix) for prefix in self.prefixes if prefix.startswith("/tmp/")}
        ancestors = {str(up) for path in (*mounts, *_PRIVATE) for up in PurePosixPath(path).parents}
        options = _show("/", ancestors, {*mounts, *_PRIVATE})
        options += ["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp"]
        for path, source in sorted((own | mounts).items()):
            options += ["--ro-bind" if path in own else "--bind", str(source), path]
        options += ["--unshare-pid", "--as-pid-1", "--unshare-uts", "--hostname", hostname[:63]]
        return [str(self.bubblewrap), *options, "--chdir", workdir, "--"]


def _show(folder: str, ancestors: set[str], hidden: set[str]) -> list[str]:
    """A folder that is to hold a mount point is rebuilt entry by entry, so the real one stays."""
    options = []
    for entry in os.scandir(folder):
        if entry.path in hidden:
            continue
        if entry.path in ancestors and entry.is_dir():
            options += ["--dir", entry.path, *_show(entry.path, ancestors, hidden)]
        elif entry.is_symlink():
            options += ["--symlink", os.readlink(entry.path), entry.path]
        else:
            options += ["--ro-bind-try", entry.path, entry.path]
    return options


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
