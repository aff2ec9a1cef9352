"""Building a Go module's programs, with Go from PATH or else from conda-forge."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from raywarden.sandbox.processes import SandboxError
from raywarden.sandbox.real.tools import find_tool


def build_module(
    module: str,
    folder: Path,
    *build_arguments: str,
    manifests: Sequence[str] = ("config",),
    inline: bool = True,
) -> None:
    """Runs `go build` in `module@version`, and copies the YAML of its `manifests` folders."""
    folder.mkdir(parents=True, exist_ok=True)
    source = download(module, folder)
    # Without debug data the build is shorter. Without inlining too, but the programs are slower.
    flags = ("-ldflags=-s -w", f"-gcflags=all={'' if inline else '-l '}-dwarf=false")
    # In the module's own folder, since `go install` refuses a module with `replace` lines.
    _go(module, source, "build", *flags, *build_arguments)
    copy_manifests(source, folder, manifests)


def download(module: str, inside: Path) -> Path:
    """Without a version, the one that the module whose folder is `inside` needs."""
    return Path(json.loads(_go(module, inside, "mod", "download", "-json", module))["Dir"])


def copy_manifests(source: Path, folder: Path, manifests: Sequence[str] = ("config",)) -> None:
    for file in (file for each in manifests for file in (source / each).rglob("*.yaml")):
        copy = folder / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _go(module: str, folder: Path, *arguments: str) -> str:
    go = find_tool("go", ("go-nocgo",))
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
        raise SandboxError(f"cannot build {module}: `go {arguments[0]}` timed out") from None
    if done.returncode:
        said = (done.stdout + done.stderr).strip()[-800:]
        raise SandboxError(f"cannot build {module} with {go}: {said}")
    return done.stdout
