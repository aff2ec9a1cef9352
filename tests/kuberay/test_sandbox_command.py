"""`raywarden sandbox --kuberay --ray`, from outside its network."""

import json
import os
import subprocess
import sys

import redis

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, true_condition
from raywarden.sandbox.processes import Process, wait_for
from raywarden.sandbox.standins import operator
from tests.kuberay.team import PATIENCE
from tests.kuberay.versions import RAY_VENV
from tests.support.command import started_afresh


def test_a_head_and_a_worker_run_in_a_network_with_no_route_out(tmp_path):
    options = ["--dir", tmp_path / "box", "--kuberay", "--ray", RAY_VENV / "bin/python"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("SANDBOX_")}
    env[names.KUBERAY_CLEANUP_VARIABLE] = "false"
    process = Process(
        [sys.executable, "-m", "raywarden", "sandbox", *options], tmp_path / "log", env
    )
    process.start()
    try:
        process.wait_until((tmp_path / "box/sandbox.json").exists, 300)
        told = json.loads((tmp_path / "box/sandbox.json").read_text())
        assert os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        routes = subprocess.check_output(
            [*told["enter"], "cat", "/proc/self/net/route"], timeout=30
        )
        assert len(routes.splitlines()) == 1

        kube = api.connect(told["kubeconfig"])
        kube.create(api.RAY_CLUSTERS, operator.cluster_manifest("default", "ray", told["redis"]))
        wait_for(
            lambda: (
                sum(bool(true_condition(p, "Ready")) for p in kube.scan(api.PODS, "default")) == 2
            ),
            "both pods",
            PATIENCE,
        )
        cluster = kube.get(api.RAY_CLUSTERS, "default", "ray")
        assert finalizers_of(cluster) == [names.FINALIZER]
        with redis.Redis.from_url(told["redis"]) as client:
            assert client.hlen(f"RAY{cluster['metadata']['uid']}@NODE") == 2
    finally:
        process.terminate()
    assert process.wait() == 0
    assert subprocess.run(["pgrep", "-f", str(tmp_path)], timeout=30).returncode == 1


def test_an_interpreter_without_ray_is_named(tmp_path):
    done = started_afresh("sandbox", "--dir", tmp_path, "--ray", sys.executable)
    assert (done.returncode, "is not a Python with Ray" in done.stderr) == (1, True)
