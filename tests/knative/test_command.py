"""`raywarden sandbox --knative`, from outside its network."""

import json
import os
import subprocess
import sys

import pytest

from raywarden.platform.eventing.bus import new_event
from raywarden.platform.kube import api
from raywarden.sandbox.processes import Process
from raywarden.sandbox.real.knative_release import EVENTING
from tests.support.command import started_afresh
from tests.support.tenant import post


@pytest.mark.thorough
def test_it_delivers_in_a_network_with_no_route_out_and_leaves_nothing(tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("SANDBOX_")}
    command = [sys.executable, "-m", "raywarden", "sandbox", "--dir", tmp_path / "box", "--knative"]
    process = Process(command, tmp_path / "log", env)
    process.start()
    try:
        process.wait_until((tmp_path / "box/sandbox.json").exists, 400)
        told = json.loads((tmp_path / "box/sandbox.json").read_text())
        assert os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        routes = subprocess.check_output(
            [*told["enter"], "cat", "/proc/self/net/route"], timeout=30
        )
        assert len(routes.splitlines()) == 1
        assert api.connect(told["kubeconfig"]).get(api.DEPLOYMENTS, EVENTING, "imc-dispatcher")
        done = started_afresh("check", "--kubeconfig", told["kubeconfig"], "--timeout=100")
        assert (done.returncode, "watch events arrive" in done.stdout) == (0, True), done.stdout
        assert post(told["broker"], new_event("com.example.other", "/test", {})).status == 202
    finally:
        process.terminate()
    assert process.wait() == 0
    assert subprocess.run(["pgrep", "-f", str(tmp_path)], timeout=30).returncode == 1
