"""A stand-in for Knative Serving: each Service's replicas as functions-framework processes."""

import threading
from collections.abc import Sequence
from pathlib import Path

import urllib3

from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import Process, free_port


class Function:
    """Its addresses stay the same for the life of the sandbox, through restarts and reinstalls."""

    def __init__(
        self, name: str, replicas: int, logs: Path, command: Sequence[str], host: str
    ) -> None:
        self.log = logs / f"{name}.log"
        self._command, self._host = command, host
        self._ports = [free_port() for _ in range(replicas)]
        self.urls = [f"http://{host}:{port}" for port in self._ports]
        self.processes: list[Process] = []
        self.revision = ""
        self._is_paused = False
        self._lock = threading.Lock()

    def deploy(self, revision: str, variables: dict[str, str], wrapper: Sequence[str] = ()) -> None:
        self.stop()
        with self._lock:
            self.revision = revision
            self.processes = [
                Process(
                    [*wrapper, *self._command],
                    self.log,
                    variables | {"HOST": self._host, "PORT": str(port)},
                    ROOT,
                )
                for port in self._ports
            ]
        self.revive()

    def revive(self) -> None:
        with self._lock:
            for process in self.processes:
                if not (process.is_running or self._is_paused):
                    process.start()

    def is_ready(self) -> bool:
        try:
            return all(
                urllib3.request("GET", f"{url}/healthz", retries=False, timeout=2).status == 200
                for url in self.urls
            )
        except urllib3.exceptions.HTTPError:
            return False

    def crash(self, replica: int | None = None) -> None:
        """SIGKILL. The process comes back by itself unless the function is paused."""
        with self._lock:
            for process in self.processes if replica is None else [self.processes[replica]]:
                process.kill()

    def pause(self, is_paused: bool = True) -> None:
        self._is_paused = is_paused
        if is_paused:
            self.crash()

    def stop(self) -> None:
        with self._lock:
            for process in self.processes:
                process.kill()
            self.processes, self.revision = [], ""
