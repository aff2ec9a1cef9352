"""A pod with real processes, run as the kubelet would: in order, probed, and restarted.

A container without a command has no process. Liveness probes, probe delays, resource limits and all
hooks but an HTTP `preStop` are ignored. Only Secrets, ConfigMaps and annotations fill a volume.
"""

import http.client
import os
import signal
import ssl
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from raywarden.platform.kube.api import KubeError
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import Obj, entries, mapping, name_of, namespace_of, text
from raywarden.platform.times import format_time
from raywarden.sandbox.node.containers import Container, terminated
from raywarden.sandbox.node.pod_network import NODE_IP, Attachment, PodNetwork
from raywarden.sandbox.processes import Process, SandboxError, is_listening
from raywarden.sandbox.real.control_plane import ControlPlane

_TICK = 0.2
_PROBE_PERIOD = 1
_RESTART_DELAY = 2
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
# Where KubeRay projects the same token for a Ray that takes Kubernetes tokens.
_RAYS_ACCOUNT = "/var/run/secrets/ray.io/serviceaccount"


@dataclass
class Launch:
    """One start of a container, as far as its spec decides it. `folder` is the pod's."""

    spec: Obj
    number: int
    folder: Path
    command: list[str]
    variables: dict[str, str]
    mounts: dict[str, Path]
    log_name: str = ""
    # Between two probes, once it has passed one.
    ready_period: float = _PROBE_PERIOD
    refreshes_volumes: bool = False


class Runtime(Protocol):
    """What stands in for an image."""

    def runs(self, pod: Obj) -> bool: ...

    def complete(self, launch: Launch) -> list[str]:
        """Adds what the image would, and gives the words that run a command in the container."""


@dataclass
class _Run:
    """One container. Without a command it has no process, since only its image would know one."""

    spec: Obj
    is_init: bool
    process: Process | None = None
    wrapper: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    state: Obj = field(default_factory=lambda: {"waiting": {"reason": "PodInitializing"}})
    starts: int = 0
    is_ready: bool = False
    failures: int = 0
    next_look: float = 0
    ready_period: float = _PROBE_PERIOD
    refresh: Callable[[], object] | None = None

    @property
    def exit_code(self) -> int | None:
        return mapping(self.state, "terminated").get("exitCode")

    @property
    def is_sidecar(self) -> bool:
        return self.is_init and self.spec.get("restartPolicy") == "Always"


class RealPod:
    def __init__(
        self,
        pod: Obj,
        runtime: Runtime,
        network: PodNetwork,
        plane: ControlPlane,
        folders: tuple[Path, Path],
        report: Callable[[Obj], None],
    ) -> None:
        """`folders` are the pod's own, and that of the logs. `report` takes each new status."""
        self._pod, self._runtime, self._plane, self._report = pod, runtime, plane, report
        self._network, (self._directory, self._logs) = network, folders
        self._runs = [_Run(each, True) for each in entries(pod, "spec", "initContainers")]
        self._runs += [_Run(each, False) for each in entries(pod, "spec", "containers")]
        self._kill_at: float | None = None
        self._reported: Obj = {}
        self._started_at = format_time(time.time())
        self._thread = threading.Thread(target=self._live, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def terminate(self, grace: float) -> None:
        """SIGTERM now, and SIGKILL after `grace` seconds."""
        self._kill_at = min(time.monotonic() + grace, self._kill_at or float("inf"))

    def kill(self) -> None:
        self.terminate(0)
        self._thread.join()

    def send_signal(self, number: int, container: str = "") -> None:
        chosen = (run for run in self._runs if container in ("", run.spec["name"]))
        for process in (run.process for run in chosen if run.process):
            with suppress(ProcessLookupError, FileNotFoundError):
                for first in process.children():
                    os.kill(first, number)

    def _live(self) -> None:
        self._directory.mkdir(exist_ok=True)
        with ExitStack() as stack:
            try:
                network = stack.enter_context(self._network.attach(self._pod, self._directory))
            except (SandboxError, KubeError) as error:
                self._report(
                    {"phase": "Failed", "reason": "NetworkNotReady", "message": str(error)}
                )
                return
            stack.callback(self._tell, network)
            stack.callback(self._stop_all, network)
            while self._kill_at is None and self._phase() not in ("Succeeded", "Failed"):
                for run in self._runs:
                    with suppress(KubeError):
                        self._tend(run, network)
                    has_made_way = run.exit_code == 0 or (run.is_sidecar and run.starts)
                    if run.is_init and not has_made_way:
                        break
                self._tell(network)
                time.sleep(_TICK)

    def _tend(self, run: _Run, network: Attachment) -> None:
        if "running" in run.state and run.process and not run.process.is_running:
            self._collect(run)
        if time.monotonic() < run.next_look:
            return
        run.next_look = time.monotonic() + _PROBE_PERIOD
        if "running" in run.state:
            has_passed = not run.process or self._probe(run, network)
            run.failures = 0 if has_passed else run.failures + 1
            threshold = mapping(run.spec, "readinessProbe").get("failureThreshold", 3)
            run.is_ready = has_passed or (run.is_ready and run.failures < threshold)
            if has_passed:
                run.next_look = time.monotonic() + run.ready_period
            with suppress(Unreadable):
                if run.refresh:
                    run.refresh()
        elif run.exit_code is None or self._restarts(run):
            try:
                self._start(run, network)
            except Unreadable as error:
                waiting = {"reason": "CreateContainerConfigError", "message": str(error)}
                run.state = {"waiting": waiting}

    def _restarts(self, run: _Run) -> bool:
        policy = self._pod["spec"]["restartPolicy"]
        if run.is_sidecar or (run.exit_code and policy != "Never"):
            return self._kill_at is None
        return policy == "Always" and not run.is_init and self._kill_at is None

    def _collect(self, run: _Run) -> None:
        code = run.process.wait() if run.process else 0
        run.state, run.is_ready = {"terminated": terminated(code)}, False
        run.next_look = time.monotonic() + _RESTART_DELAY

    def _start(self, run: _Run, network: Attachment) -> None:
        pod, spec = self._pod, run.spec
        fields = {"status.podIP": network.ip, "status.hostIP": NODE_IP}
        container = Container(self._plane.kube, pod, spec, fields)
        mount = partial(
            container.mount, entries(pod, "spec", "volumes"), self._directory / "volumes"
        )
        mounts = mount()
        for path in mounts.keys() & {_ACCOUNT, _RAYS_ACCOUNT}:
            self._plane.write_account(pod, mounts[path])
        launch = Launch(
            spec,
            run.starts,
            self._directory,
            container.arguments() if spec.get("command") else [],
            self._api_variables() | container.variables(),
            mounts | {"/etc/hosts": network.hosts},
        )
        run.wrapper = [*network.enter, *self._runtime.complete(launch)]
        run.variables, run.ready_period = launch.variables, launch.ready_period
        run.refresh = mount if launch.refreshes_volumes else None
        run.starts += 1
        run.state = {"running": {"startedAt": format_time(time.time())}}
        if launch.command:
            usual = f"pod.{namespace_of(pod)}.{name_of(pod)}.{spec['name']}"
            log = self._logs / f"{launch.log_name or usual}.log"
            run.process = Process([*run.wrapper, *launch.command], log, run.variables)
            run.process.start()
        elif run.is_init and not run.is_sidecar:
            self._collect(run)

    def _api_variables(self) -> dict[str, str]:
        port = str(self._plane.port)
        return {
            "HOSTNAME": name_of(self._pod),
            "KUBERNETES_SERVICE_HOST": self._plane.host,
            "KUBERNETES_SERVICE_PORT": port,
            "KUBERNETES_SERVICE_PORT_HTTPS": port,
        }

    def _probe(self, run: _Run, network: Attachment) -> bool:
        probe = mapping(run.spec, "readinessProbe")
        timeout = probe.get("timeoutSeconds", 1)
        if command := mapping(probe, "exec").get("command"):
            with suppress(subprocess.TimeoutExpired):
                words = [*run.wrapper[:-1], "--die-with-parent", "--", *command]
                done = subprocess.run(
                    words, env=run.variables, capture_output=True, timeout=timeout
                )
                return done.returncode == 0
            return False
        target = mapping(probe, "httpGet") or mapping(probe, "tcpSocket")
        if not target:
            return True
        named = {each.get("name"): each["containerPort"] for each in entries(run.spec, "ports")}
        port: int = named.get(target["port"]) or target["port"]
        if "tcpSocket" in probe:
            return is_listening(port, network.ip)
        return _answers(network.ip, port, target, timeout)

    def _stop_all(self, network: Attachment) -> None:
        running = [run for run in self._runs if "running" in run.state]

        def any_left() -> bool:
            return any(run.process and run.process.is_running for run in running)

        def stop(run: _Run) -> None:
            if hook := mapping(run.spec, "lifecycle", "preStop", "httpGet"):
                grace = max((self._kill_at or 0) - time.monotonic(), _TICK)
                _answers(network.ip, hook["port"], hook, grace, agent="kube-lifecycle")
            self.send_signal(signal.SIGTERM, run.spec["name"])

        for run in running:
            threading.Thread(target=stop, args=(run,), daemon=True).start()
        while any_left():
            if time.monotonic() >= (self._kill_at or 0):
                self.send_signal(signal.SIGKILL)
            time.sleep(0.05)
        for run in running:
            self._collect(run)

    def _phase(self) -> str:
        done = [run for run in self._runs if run.exit_code is not None and not self._restarts(run)]
        main = [run for run in self._runs if not run.is_init]
        if any(run.is_init and not run.is_sidecar and run.exit_code for run in done):
            return "Failed"
        if all(run in done for run in main):
            return "Failed" if any(run.exit_code for run in main) else "Succeeded"
        if all(run.starts for run in main):
            return "Running"
        return "Pending" if self._kill_at is None else "Failed"

    def _tell(self, network: Attachment) -> None:
        def statuses(is_init: bool) -> list[Obj]:
            return [
                {key: run.spec[key] for key in ("name", "image")}
                | {"imageID": "", "ready": run.is_ready, "restartCount": max(run.starts - 1, 0)}
                | {"state": run.state}
                for run in self._runs
                if run.is_init == is_init
            ]

        is_ready = all(run.is_ready for run in self._runs if not run.is_init)
        status = {
            "phase": self._phase(),
            "startTime": self._started_at,
            "podIP": network.ip,
            "podIPs": [{"ip": network.ip}],
            "conditions": [{"type": "Ready", "status": str(is_ready)}],
            "initContainerStatuses": statuses(True),
            "containerStatuses": statuses(False),
        }
        if status != self._reported:
            with suppress(KubeError):
                self._report(status)
                self._reported = status


def _answers(ip: str, port: int, request: Obj, timeout: float, agent: str = "kube-probe") -> bool:
    connection = http.client.HTTPConnection(ip, port, timeout=timeout)
    if request.get("scheme") == "HTTPS":
        # The kubelet checks no certificate either.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(ip, port, timeout=timeout, context=tls)
    headers = {each["name"]: each["value"] for each in entries(request, "httpHeaders")}
    with closing(connection), suppress(OSError, http.client.HTTPException):
        path = "/" + text(request, "path").lstrip("/")
        connection.request("GET", path, headers={"User-Agent": f"{agent}/1.34"} | headers)
        return connection.getresponse().status < 400
    return False
