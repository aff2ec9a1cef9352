"""Child processes on loopback, and waiting for conditions."""

import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
_given_out: set[int] = set()


class SandboxError(Exception):
    pass


def free_port() -> int:
    """Below the ephemeral range, so that no client takes it while its server restarts."""
    while True:
        port = 12_000 + secrets.randbelow(20_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            if port not in _given_out:
                _given_out.add(port)
                return port


def is_listening(port: int, host: str = LOOPBACK) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    give_up_at, pause = time.monotonic() + timeout, 0.01
    while not (value := condition()):
        if time.monotonic() > give_up_at:
            raise SandboxError(f"waited {timeout:g} s in vain for {what}")
        time.sleep(pause)
        pause = min(0.1, pause * 1.5)
    return value


class Process:
    """In a process group of its own, so that it ends with its children, and not by Ctrl-C."""

    def __init__(
        self,
        command: Sequence[object],
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.log = log
        self._command = [str(word) for word in command]
        self.env, self._cwd = env, cwd
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        if not self._child:
            raise SandboxError(f"{self.log.stem} is not running")
        return self._child.pid

    @property
    def is_running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=self.env,
                cwd=self._cwd,
                start_new_session=True,
            )

    def children(self) -> list[int]:
        if not self.is_running:
            return []
        listed = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()
        return [int(pid) for pid in listed.split()]

    def wait(self) -> int:
        return child.wait() if (child := self._child) else 0

    def wait_until(self, is_ready: Callable[[], object], timeout: float = 120) -> None:
        def check() -> object:
            if not self.is_running:
                tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
                raise SandboxError(f"{self.log.stem} ended at once. From {self.log}:\n{tail}")
            return is_ready()

        wait_for(check, f"{self.log.stem} to start; see {self.log}", timeout)

    def terminate(self) -> None:
        if child := self._child:
            child.terminate()

    def kill(self) -> None:
        child, self._child = self._child, None
        # The id of a child whose exit has been collected may be another program's by now.
        if child and child.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
