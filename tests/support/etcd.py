"""A current etcd. Under conda-forge's 3.4.16, no consistent list comes from the watch cache."""

import os
import subprocess

from raywarden.sandbox.real.tools import cached_once, find_tool

VERSION = "v3.6.17"
_MODULE = "go.etcd.io/etcd/server/v3"


def build_etcd():
    def build(folder):
        folder.mkdir(exist_ok=True)
        # From a module of our own, since etcd's `replace` lines lead out of its download.
        (folder / "go.mod").write_text("module build\n")
        go, env = find_tool("go", ("go-nocgo",)), os.environ | {"CGO_ENABLED": "0", "GOWORK": "off"}
        for words in (["get", f"{_MODULE}@{VERSION}"], ["build", "-o", "etcd", _MODULE]):
            subprocess.run([go, *words], cwd=folder, env=env, check=True, timeout=1800)

    return cached_once(f"etcd-{VERSION}", build)


def use_current_etcd():
    """For every sandbox that this process starts."""
    os.environ["PATH"] = f"{build_etcd()}{os.pathsep}{os.environ['PATH']}"


if __name__ == "__main__":
    build_etcd()
