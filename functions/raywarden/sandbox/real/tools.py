"""The real servers' binaries: from KUBEBUILDER_ASSETS and PATH, or else installed once."""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from raywarden.sandbox.processes import SandboxError

_CONTROL_PLANE = ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd", "redis-server")


def find_tool(
    name: str, packages: tuple[str, ...] = _CONTROL_PLANE, *, is_own: bool = False
) -> Path:
    """`packages` are installed from conda-forge if the machine lacks the tool, or if `is_own`."""
    folders = [os.environ.get("KUBEBUILDER_ASSETS", ""), os.environ.get("PATH", "")]
    if name == "kubectl":
        # The one that matches the server. Another may be too old, or a wrapper that phones home.
        folders.insert(0, str(find_tool("kube-apiserver").parent))
    if not is_own and (found := shutil.which(name, path=os.pathsep.join(filter(None, folders)))):
        return Path(found).absolute()
    installed = _install(packages) / "bin" / name
    if not installed.exists():
        raise SandboxError(f"{installed} is missing. Delete {installed.parents[1]} and try again.")
    return installed


def fetch_servers() -> None:
    """While there is still a network to download them over."""
    for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "redis-server"):
        find_tool(name)


def cached_once(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder in the user's cache. `fill` is called unless an earlier call of it has finished."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "raywarden"
    finished = cache / name / ".installed"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            fill(cache / name)
            finished.touch()
    return cache / name


def _install(packages: tuple[str, ...]) -> Path:
    def install(prefix: Path) -> None:
        print(f"Installing {', '.join(packages)} into {prefix}, once...", file=sys.stderr)
        try:
            asyncio.run(asyncio.wait_for(_fetch(packages, prefix), 1800))
        except Exception as error:
            raise SandboxError(
                f"cannot install {', '.join(packages)} from conda-forge: {error}. Without "
                "network access, put the programs on PATH or in KUBEBUILDER_ASSETS."
            ) from None

    return cached_once(packages[0].replace("=", "-"), install)


async def _fetch(packages: tuple[str, ...], prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    megabytes = sum(record.size or 0 for record in records) // 10**6
    print(f"Downloading {len(records)} packages, {megabytes} MB...", file=sys.stderr)
    await install(records, prefix, show_progress=sys.stderr.isatty())
