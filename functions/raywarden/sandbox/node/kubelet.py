"""A stand-in for the scheduler and the kubelet.

A pod runs at 127.0.0.1 and ends when it is deleted. It has a process behind it only if its command
is raywarden's, or it is KubeRay's operator. One of real Ray or Knative is a `RealPod` instead.
"""

import json
import math
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from raywarden.platform.kube.api import PODS, SERVICES, Gone, KubeError
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import (
    Obj,
    entries,
    finalizers_of,
    integer,
    is_deleting,
    name_of,
    namespace_of,
    owner_of,
    text,
    uid_of,
    version_of,
)
from raywarden.platform.kube.watch import Watch
from raywarden.platform.times import format_time
from raywarden.platform.work_queue import WorkQueue
from raywarden.sandbox.node.containers import (
    Container,
    host_variables,
    python_module,
    relocate,
    terminated,
    write_annotations,
)
from raywarden.sandbox.node.pod_network import PodNetwork
from raywarden.sandbox.node.ray_image import HOME
from raywarden.sandbox.node.ray_pod import RayRuntime
from raywarden.sandbox.node.real_pod import RealPod, Runtime
from raywarden.sandbox.processes import LOOPBACK, Process, free_port
from raywarden.sandbox.real.control_plane import ControlPlane
from raywarden.sandbox.real.kuberay import KubeRay

_NAME = "sandbox"
# Picks up what a failed call, a missing Secret or a relist left behind.
_RESYNC_PERIOD = 2


class Node:
    def __init__(
        self,
        plane: ControlPlane,
        logs: Path,
        scratch: Path,
        defaults: dict[str, str],
        kuberay: KubeRay | None = None,
        network: PodNetwork | None = None,
        runtimes: Sequence[Runtime] = (),
    ) -> None:
        self._defaults, self._kuberay = defaults, kuberay
        self._network, self._runtimes = network, runtimes
        self._has_ray = any(isinstance(each, RayRuntime) for each in runtimes)
        self._real_pods: dict[str, RealPod] = {}
        self._plane, self._kube = plane, plane.kube
        self._logs, self._scratch = logs, scratch
        self._processes: dict[str, Process] = {}
        self._unfinished: dict[str, Obj] = {}
        self._queue = WorkQueue(self._work, threads=4, most=100_000, in_order=True)
        self._stopped = threading.Event()
        self._watches: list[Watch] = []

    @property
    def has_real_pods(self) -> bool:
        return bool(self._kuberay or self._runtimes)

    def start(self) -> None:
        self._watches.append(Watch(self._kube, PODS, self._notice))
        if network := self._network:
            self._watches.append(Watch(self._kube, SERVICES, lambda *_: network.refresh_names()))
        threading.Thread(target=self._resync, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        for watch in self._watches:
            watch.stop()
        self._queue.close(timeout=90)
        for process in list(self._processes.values()):
            process.kill()
        for real_pod in list(self._real_pods.values()):
            real_pod.kill()

    def catch_up(self) -> None:
        """After the API server has been away."""
        for pod in self._kube.scan(PODS):
            self._notice("MODIFIED", pod)

    def crash(self, pod: Obj, container: str = "") -> None:
        """SIGKILL for the processes of a real pod. They are restarted as its policy says."""
        self._real_pods[uid_of(pod)].send_signal(signal.SIGKILL, container)

    def _resync(self) -> None:
        while not self._stopped.wait(_RESYNC_PERIOD):
            for pod in self._unfinished.copy().values():
                with suppress(KubeError):
                    latest = self._kube.get(PODS, namespace_of(pod), name_of(pod))
                    is_same = latest and uid_of(latest) == uid_of(pod)
                    self._notice(
                        "MODIFIED" if is_same else "DELETED", latest if latest and is_same else pod
                    )

    def _notice(self, change: str, pod: Obj) -> None:
        # A resync may have read the pod before the watch told of its next change.
        version = math.inf if change == "DELETED" else int(version_of(pod))
        if not self._queue.put(uid_of(pod), (change, pod), version=version):
            self._unfinished[uid_of(pod)] = pod

    def _work(self, news: tuple[str, Obj]) -> bool:
        self._handle(*news)
        return True

    def _handle(self, change: str, pod: Obj) -> None:
        uid = uid_of(pod)
        try:
            if change == "DELETED" or is_deleting(pod):
                if not self._has_stopped(pod, is_gone=change == "DELETED"):
                    self._unfinished[uid] = pod
                    return
                self._end(pod, is_gone=change == "DELETED")
            elif uid in self._processes:
                write_annotations(pod, self._scratch / uid)
            elif text(pod, "status", "phase") == "Pending" and uid not in self._real_pods:
                self._begin(pod)
        except Gone:
            pass
        except (KubeError, Unreadable):
            self._unfinished[uid] = pod
            return
        self._unfinished.pop(uid, None)

    def _begin(self, pod: Obj) -> None:
        path = PODS.path(namespace_of(pod), name_of(pod))
        if not text(pod, "spec", "nodeName"):
            # An unbound pod would vanish the moment that it is deleted. The binding brings it back.
            if not entries(pod, "spec", "schedulingGates"):
                identity = {"name": name_of(pod), "uid": uid_of(pod)}
                binding = {"metadata": identity, "target": {"kind": "Node", "name": _NAME}}
                self._kube.request("POST", f"{path}/binding", binding)
            return
        runtime = next((each for each in self._runtimes if each.runs(pod)), None)
        if runtime and self._network:
            folders = (self._scratch / uid_of(pod), self._logs)
            real_pod = RealPod(
                pod, runtime, self._network, self._plane, folders, partial(self._report, pod)
            )
            self._real_pods[uid_of(pod)] = real_pod
            real_pod.start()
            return
        process = None
        if container := self._main_container(pod):
            try:
                if not self._has_initialised(pod):
                    return
                process = self._prepare(pod, container, self._program(pod, container))
            except Unreadable as error:
                waiting = {"reason": "CreateContainerConfigError", "message": str(error)}
                self._set_status(pod, "Pending", {"waiting": waiting})
                raise
        self._set_status(pod, "Running", {"running": {"startedAt": format_time(time.time())}})
        if process:
            self._processes[uid_of(pod)] = process
            process.start()
            threading.Thread(target=self._await_exit, args=(pod, process), daemon=True).start()

    def _program(self, pod: Obj, spec: Obj) -> list[str]:
        """What stands in for the first word of the container's command, if anything does."""
        if self._kuberay and spec["image"] == self._kuberay.image:
            return self._kuberay.command()
        if spec.get("command", [])[:2] == ["raywarden", "detach"]:
            return python_module("raywarden")
        match spec.get("command") if owner_of(pod, "Job") else None:
            case ["raywarden", *_]:
                return python_module("raywarden")
            case ["python", "-m", module, *_] if module.startswith("raywarden."):
                return [sys.executable, "-P"]
        return []

    def _main_container(self, pod: Obj) -> Obj:
        """Any other has no process, and never ends."""
        return next((c for c in entries(pod, "spec", "containers") if self._program(pod, c)), {})

    def _has_initialised(self, pod: Obj) -> bool:
        """Only a `cp` is run, in an image that holds the sandbox's `ray-home` as /home/ray."""
        for spec in entries(pod, "spec", "initContainers"):
            if spec.get("command", [""])[0] != "cp":
                continue
            container = Container(self._kube, pod, spec)
            mounts = container.mount(entries(pod, "spec", "volumes"), self._scratch / uid_of(pod))
            mounts[HOME] = self._logs.parent / "ray-home"
            words = [relocate(word, mounts) for word in container.arguments()]
            done = subprocess.run(words, capture_output=True, text=True, timeout=60)
            if done.returncode:
                status = _status_of(spec, {"terminated": terminated(done.returncode, done.stderr)})
                self._report(pod, {"phase": "Failed", "initContainerStatuses": [status]})
                return False
        return True

    def _prepare(self, pod: Obj, spec: Obj, program: list[str]) -> Process:
        directory = self._scratch / uid_of(pod)
        directory.mkdir(exist_ok=True)
        container = Container(self._kube, pod, spec)
        mounts = container.mount(entries(pod, "spec", "volumes"), directory)
        variables = {name: relocate(value, mounts) for name, value in container.variables().items()}
        # As for the functions, the sandbox's settings outlast a `deploy.sh` that leaves them out.
        if "RAYWARDEN_NAMESPACE" in variables and not owner_of(pod, "Job"):
            variables = self._defaults | variables
        variables |= host_variables(directory) | {"SANDBOX_HOSTS": json.dumps(container.hosts())}
        if self._kuberay and spec["image"] == self._kuberay.image and not self._has_ray:
            # No dashboard listens, and looking up its name would ask this machine's resolver.
            variables["HTTP_PROXY"] = f"http://{LOOPBACK}:{free_port()}"
        if pod["spec"].get("automountServiceAccountToken") is not False:
            account = pod["spec"]["serviceAccountName"]
            variables["KUBECONFIG"] = str(self._plane.kubeconfig_for(namespace_of(pod), account))
        report = str(directory / "termination-log")
        arguments = [
            word.replace(spec["terminationMessagePath"], report)
            for word in container.arguments()[1:]
        ]
        log = self._logs / f"pod.{namespace_of(pod)}.{name_of(pod)}.log"
        return Process([*program, *arguments], log, variables, directory)

    def _await_exit(self, pod: Obj, process: Process) -> None:
        code, report = process.wait(), self._scratch / uid_of(pod) / "termination-log"
        ended = terminated(code, report.read_text() if report.exists() else "")
        is_alone = len(pod["spec"]["containers"]) == 1
        phase = "Running" if not is_alone else "Failed" if code else "Succeeded"
        while not self._stopped.is_set():
            try:
                self._set_status(pod, phase, {"terminated": ended})
            except KubeError as error:
                if error.status == 0 or error.status >= 500:
                    self._stopped.wait(0.5)
                    continue
            return

    def _has_stopped(self, pod: Obj, *, is_gone: bool) -> bool:
        """Real processes get their grace period. The pod's last status brings it back here."""
        if real_pod := self._real_pods.get(uid_of(pod)):
            real_pod.terminate(integer(pod, "metadata", "deletionGracePeriodSeconds"))
            if not is_gone and text(pod, "status", "phase") not in ("Succeeded", "Failed"):
                return False
            self._real_pods.pop(uid_of(pod)).kill()
        return True

    def _end(self, pod: Obj, *, is_gone: bool) -> None:
        if process := self._processes.pop(uid_of(pod), None):
            process.kill()
        if is_gone:
            shutil.rmtree(self._scratch / uid_of(pod), ignore_errors=True)
        # An API server that crashed in mid-deletion leaves a pod with no grace and no finalizer.
        elif pod["metadata"].get("deletionGracePeriodSeconds") != 0 or not finalizers_of(pod):
            has_proxy = self._main_container(pod) and len(pod["spec"]["containers"]) > 1
            if owner_of(pod, "Job") and (has_proxy or text(pod, "status", "phase") == "Pending"):
                self._set_status(pod, "Failed", None)
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid_of(pod)}}
            self._kube.request("DELETE", PODS.path(namespace_of(pod), name_of(pod)), options)

    def _set_status(self, pod: Obj, phase: str, state: Obj | None) -> None:
        is_up = phase == "Running" and not entries(pod, "spec", "readinessGates")
        status: Obj = {
            "phase": phase,
            "podIP": LOOPBACK,
            "podIPs": [{"ip": LOOPBACK}],
            "conditions": [{"type": "Ready", "status": str(is_up)}],
        }
        if state:
            main = self._main_container(pod) if phase == "Running" else None
            status["containerStatuses"] = [
                _status_of(each, {"running": {}} if main and each != main else state)
                for each in pod["spec"]["containers"]
            ]
        self._report(pod, status)

    def _report(self, pod: Obj, status: Obj) -> None:
        self._kube.request(
            "PATCH",
            f"{PODS.path(namespace_of(pod), name_of(pod))}/status",
            {"metadata": {"uid": uid_of(pod)}, "status": status},
        )


def _status_of(spec: Obj, state: Obj) -> Obj:
    common = {"ready": "running" in state, "restartCount": 0, "imageID": "", "state": state}
    return {"name": spec["name"], "image": spec["image"], **common}
