"""Builds infra/Dockerfile with buildah. No registry is asked, so the base is a stand-in: Python
from conda-forge in /usr/local, as the real one has it, with this machine's shell and C library.
"""

import json
import os
import re
import shutil
import ssl
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from raywarden.sandbox.files import ROOT
from raywarden.sandbox.real.tools import find_tool

_TOOLS = ("/bin/sh", "/usr/bin/rm", "/usr/bin/ln", "/usr/bin/env")
# Read-only but for /tmp and what is given, as a pod has it.
_CONTAINER = """
root=$1 user=$2 shared=$3; shift 3
mount --bind "$root" "$root" && mount -o remount,bind,ro "$root" &&
mount -t tmpfs tmp "$root/tmp" && mount --rbind /dev "$root/dev" &&
mount -t proc proc "$root/proc" &&
mount --bind "$shared" "$root/var/run/secrets/kubernetes.io/serviceaccount" &&
exec chroot --userspec="$user" "$root" /usr/bin/env -i "$@"
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@dataclass
class Image:
    root: Path
    config: dict
    megabytes_added: float

    def command(self, account, variables, words):
        """`account` is the folder that the kubelet would mount for a ServiceAccount."""
        given = [*self.config["Env"], *(f"{name}={value}" for name, value in variables.items())]
        inside = ["-C", self.config["WorkingDir"], *given, *(words or self.config["Cmd"])]
        script = ["sh", "-c", _CONTAINER, "sh", self.root, self.config["User"], account]
        return ["unshare", "--mount", *map(str, script), *inside]


def _fill_base(root):
    python = find_tool("python3.12", ("python=3.12", "pip"), is_own=True)
    unwanted = shutil.ignore_patterns("__pycache__", "conda-meta", "include", "*.a")
    shutil.copytree(python.parents[1], root / "usr/local", symlinks=True, ignore=unwanted)
    modules = (python.parents[1] / "lib/python3.12/lib-dynload").iterdir()
    needed = re.findall(r"\s(/(?:usr/)?lib\S+) \(", run("ldd", *_TOOLS, python, *modules))
    libc = next(Path(each) for each in needed if each.endswith("/libc.so.6"))
    more = (libc.with_name(f"lib{each}") for each in ("rt.so.1", "resolv.so.2", "stdc++.so.6"))
    for file in {*_TOOLS, *needed, *map(str, more)}:
        (root / file[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / file[1:])
    for folder in ("etc", "tmp", "dev", "proc", "var/run/secrets/kubernetes.io/serviceaccount"):
        (root / folder).mkdir(parents=True)
    # So that its pip reaches the index that ours does.
    pairs = re.findall(
        r"(?m)^\S+\.([\w-]+)='(.*)'$", run(sys.executable, "-m", "pip", "config", "list")
    )
    pip = {name: value for name, value in pairs if name in ("index-url", "trusted-host", "cert")}
    shutil.copy(pip.get("cert") or ssl.get_default_verify_paths().cafile, root / "etc/ca.pem")
    lines = (f"{name} = {value}\n" for name, value in (pip | {"cert": "/etc/ca.pem"}).items())
    (root / "etc/pip.conf").write_text("[global]\n" + "".join(lines))


def _megabytes(root):
    return int(run("du", "--summarize", "--bytes", root).split()[0]) / 10**6


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    if not shutil.which("buildah") or os.geteuid():
        pytest.skip("building and running the image needs buildah and root")
    folder = tmp_path_factory.mktemp("image")
    storage = f'[storage]\ndriver = "vfs"\nrunroot = "{folder}/run"\ngraphroot = "{folder}/graph"\n'
    (folder / "storage.conf").write_text(storage)
    env = os.environ | {"CONTAINERS_STORAGE_CONF": str(folder / "storage.conf")}
    env |= {"BUILDAH_ISOLATION": "chroot"}

    def buildah(*arguments):
        return run("buildah", *arguments, env=env)

    empty = buildah("from", "scratch")
    _fill_base(base := Path(buildah("mount", empty)))
    buildah("config", "--env", "PATH=/usr/local/bin:/usr/bin:/bin", empty)
    buildah("commit", "--quiet", empty, "localhost/base")
    options = ("ENGINE=buildah", "BASE=localhost/base", "IMAGE=localhost/raywarden")
    run("make", "image", *options, cwd=ROOT, env=env)
    root = Path(buildah("mount", buildah("from", "--pull=false", "localhost/raywarden")))
    config = json.loads(buildah("inspect", "localhost/raywarden"))["OCIv1"]["config"]
    yield Image(root, config, _megabytes(root) - _megabytes(base))
    shutil.rmtree(folder, ignore_errors=True)
