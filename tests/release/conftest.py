"""Each release, installed from the git history."""

import os
import subprocess
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

from raywarden.sandbox.files import ROOT

RELEASES = ["6a9fff5", "ed0996a"]


@dataclass(frozen=True)
class Release:
    folder: Path

    @property
    def source(self):
        return self.folder / "source"

    @property
    def chart(self):
        """None for the first release, which had no chart, views, evidence, holds or drains."""
        return self.source / "infra" if (self.source / "infra/Chart.yaml").exists() else None

    def python(self, *arguments, env=None):
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.run(
            [self.folder / "venv/bin/python", *map(str, arguments)],
            env=inherited | (env or {}),
            cwd=self.folder,
            input="",
            capture_output=True,
            text=True,
            timeout=500,
        )


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    installed = Release(tmp_path_factory.mktemp(request.param))
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"this needs the whole git history: {archive.stderr}"
    installed.source.mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=installed.source, check=True)
    venv.create(installed.folder / "venv", symlinks=True)
    # Today's packages come after the release's own, so pip adds only the pins that differ.
    (packages,) = installed.folder.glob("venv/lib/*/site-packages")
    (packages / "today.pth").write_text(sysconfig.get_path("purelib"))
    pins = installed.source / "requirements.txt"
    done = installed.python("-m", "pip", "install", "--requirement", pins, installed.source)
    assert done.returncode == 0, done.stderr
    found = installed.python("-c", "import raywarden; print(raywarden.__file__)").stdout
    assert found.startswith(str(packages)), found
    return installed
