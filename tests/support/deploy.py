"""Running deploy.sh."""

import os
import subprocess

from raywarden.sandbox.files import ROOT
from raywarden.sandbox.real.tools import find_tool


def deploy(*arguments, box=None, path=None, root=ROOT):
    env = os.environ | {"PATH": path or f"{find_tool('kubectl').parent}:{os.environ['PATH']}"}
    # Without a sandbox, a kubeconfig that leads nowhere, so that no real cluster is touched.
    env["KUBECONFIG"] = str(box.plane.kubeconfig) if box else os.devnull
    command = [root / "deploy.sh", *arguments]
    return subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=400
    )


def succeed(*arguments, **options):
    done = deploy(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done
