"""Running the real helm on the chart. As a program, it fetches helm while there is a network."""

import os
import subprocess

import yaml

from raywarden.sandbox.files import ROOT
from raywarden.sandbox.real.tools import find_tool

CHART = ROOT / "infra"


def find_helm():
    return find_tool("helm", ("kubernetes-helm",))


def helm(*arguments, values=None, box=None, home, is_ok=True):
    # Without a sandbox, a kubeconfig that leads nowhere, so that no real cluster is touched.
    env = {"HOME": str(home), "KUBECONFIG": str(box.plane.kubeconfig) if box else os.devnull}
    command = [
        find_helm(),
        *arguments,
        *(("--values=-",) if values else ()),
    ]
    done = subprocess.run(
        command, env=env, input=yaml.safe_dump(values), capture_output=True, text=True, timeout=300
    )
    assert (done.returncode == 0) == is_ok, done.stdout + done.stderr
    return done


if __name__ == "__main__":
    find_helm()
