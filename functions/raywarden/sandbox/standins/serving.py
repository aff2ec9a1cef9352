"""A stand-in for Knative Serving: each Service's replicas as functions-framework processes."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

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

    def deploy(
        self,
        revision: str,
        variables: dict[str, str],
        arguments: Sequence[str] = (),
    ) -> None:
        self.stop()
        with self._lock:
            self.revision = revision
            self.processes = [
                Process(
                    [*self._command, *arguments],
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

    def has_queued_events(self) -> bool:
        """Of `raywarden run`. A replica that does not answer has none."""
        lines: list[str] = []
        for url in self.urls if self.revision else ():
            with suppress(urllib3.exceptions.HTTPError):
                answer = urllib3.request("GET", f"{url}/metrics", retries=False, timeout=30)
                lines += answer.data.decode().splitlines()
        return any(float(each.split()[-1]) for each in lines if each.startswith("raywarden_queued"))


class Hosted:
    """One function of `raywarden run`. All but its address is that of the whole process."""

    def __init__(self, whole: Function, name: str) -> None:
        self._whole = whole
        self.urls = [f"{url}/functions/{name}" for url in whole.urls]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)
