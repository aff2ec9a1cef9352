"""Flux's kustomize-controller, built once. As a program, it does so while there is a network."""

import re

from raywarden.sandbox.real.go import build_module, copy_manifests, download
from raywarden.sandbox.real.tools import cached_once

VERSION = "v1.9.6"
_MODULE = f"github.com/fluxcd/kustomize-controller@{VERSION}"


def build_flux():
    """A folder with the program, and below it the CRDs of Kustomizations and of their sources."""

    def build(folder):
        folder.mkdir(exist_ok=True)
        source = download(_MODULE, folder)
        # Its API is a module of its own, so the folder that go.mod points to is not in this one.
        needs = re.sub(r"(?m)^replace .*=> \./.*$", "", (source / "go.mod").read_text())
        (folder / "go.mod").write_text(needs)
        (folder / "go.sum").write_bytes((source / "go.sum").read_bytes())
        options = (f"-modfile={folder / 'go.mod'}", "-mod=mod", "-o", str(folder / "controller"))
        build_module(_MODULE, folder, *options, ".", manifests=("config/crd/bases",), inline=False)
        sources = download(f"github.com/fluxcd/source-controller@{VERSION}", folder)
        copy_manifests(sources, folder, ("config/crd/bases",))

    return cached_once(f"flux-{VERSION}", build)


if __name__ == "__main__":
    build_flux()
