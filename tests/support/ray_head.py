"""A real Ray head with fault tolerance."""

import os
import signal
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import urllib3

from raywarden.sandbox.files import ROOT
from raywarden.sandbox.isolation import is_isolated
from raywarden.sandbox.processes import LOOPBACK, Process, free_port, wait_for

CURRENT, OLD = ROOT / ".venv-ray", ROOT / ".venv-ray-2.9"
APPS = """
from ray import serve

@serve.deployment(ray_actor_options={"num_cpus": 0})
class Echo:
    def __init__(self, word):
        self.word = word

    def reconfigure(self, config):
        self.config = config

    def __call__(self, request):
        return self.word

a, b = Echo.bind("a"), Echo.bind("b")
"""


class Head:
    def __init__(self, dashboard_port, token, host=LOOPBACK):
        self._url = f"http://{host}:{dashboard_port}/api/serve/applications/"
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def report(self):
        try:
            response = urllib3.request(
                "GET", self._url, headers=self._headers, timeout=30, retries=False
            )
        except urllib3.exceptions.HTTPError:
            return None
        return response.json() if response.status == 200 else None

    def statuses(self):
        apps = (self.report() or {}).get("applications", {})
        return {name: app["status"] for name, app in apps.items()}

    def submit(self, config):
        response = urllib3.request(
            "PUT", self._url, json=config, headers=self._headers, timeout=120
        )
        assert response.status == 200, response.data


def kill_session(leader):
    """Says whether any thread was left. Ray's workers leave the head's process group."""
    any_left = False
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(ProcessLookupError, FileNotFoundError):
            if os.getsid(int(process)) == leader:
                os.kill(int(process), signal.SIGKILL)
                # A process shows as a zombie while its other threads still hold its sockets.
                threads = os.listdir(f"/proc/{process}/task")
                status = Path(f"/proc/{process}/status").read_text()
                any_left |= len(threads) > 1 or "State:\tZ" not in status
    return any_left


@contextmanager
def ray_head(redis, storage, *, port=0, dashboard_port=0, token="", venv=CURRENT):
    """Ends with SIGKILL, as a lost node would."""
    assert is_isolated(), "run this with `make test-ray`: Ray must not see a real network"
    # Short, because Ray puts Unix sockets in it.
    with tempfile.TemporaryDirectory(prefix="ray") as name:
        folder = Path(name)
        (folder / "tiny.py").write_text(APPS)
        env = {
            "PATH": f"{venv / 'bin'}:{os.environ['PATH']}",
            "HOME": name,
            "PYTHONPATH": name,
            "PYTHONUNBUFFERED": "1",
            "RAY_REDIS_ADDRESS": redis.address,
            "RAY_external_storage_namespace": storage,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token" if token else "disabled",
        } | ({"RAY_AUTH_TOKEN": token} if token else {})
        dashboard = [f"--dashboard-host={LOOPBACK}", f"--dashboard-port={dashboard_port}"]
        command = [
            *(venv / "bin/ray", "start", "--head", "--block", f"--port={port or free_port()}"),
            *(f"--node-ip-address={LOOPBACK}", "--disable-usage-stats", f"--temp-dir={name}"),
            *("--num-cpus=2", "--num-gpus=0", "--object-store-memory=100000000"),
            # Ray refuses to start if a port from `free_port` lies in its workers' range.
            *("--min-worker-port=10002", "--max-worker-port=11999"),
            f"--include-dashboard={bool(dashboard_port)}",
            *(dashboard if dashboard_port else ()),
        ]
        process = Process(command, folder / "ray.log", env, folder)
        head = Head(dashboard_port, token)
        process.start()
        leader = process.pid
        try:
            process.wait_until(lambda: "Ray runtime started" in process.log.read_text(), 180)
            process.wait_until(lambda: not dashboard_port or head.report(), 180)
            yield head
        finally:
            wait_for(lambda: not kill_session(leader), "Ray's processes to end")
            process.kill()
