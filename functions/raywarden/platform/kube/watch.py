"""A Kubernetes watch on a thread of its own."""

import random
import threading
import time
from collections.abc import Callable

from raywarden.platform import logs
from raywarden.platform.kube.api import Kube, KubeError, Resource
from raywarden.platform.kube.objects import Obj, version_of

_FIRST_PAUSE = 0.2


class Watch:
    """Like Knative's: it tells nothing of what exists at its start, or changes during a relist.

    `on_gap` is called at those two moments, once nothing further can be missed. Without it, the
    watch is in place when it has been made, or raises.
    """

    def __init__(
        self,
        kube: Kube,
        resource: Resource,
        on_change: Callable[[str, Obj], None],
        namespace: str = "",
        labels: str = "",
        *,
        on_gap: Callable[[], None] | None = None,
        longest_pause: float = _FIRST_PAUSE,
    ) -> None:
        self._kube, self._on_change, self._labels = kube, on_change, labels
        self._resource, self._namespace = resource, namespace
        self._on_gap, self._longest_pause = on_gap, longest_pause
        self._pause = _FIRST_PAUSE
        self._stopped = threading.Event()
        self._version = "" if on_gap else self._latest_version()
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _latest_version(self) -> str:
        path = self._resource.path(self._namespace)
        return version_of(self._kube.request("GET", path, query={"limit": "1"}))

    def _run(self) -> None:
        while not self._stopped.is_set():
            started = time.monotonic()
            try:
                self._follow()
            except KubeError as error:
                self._version = "" if error.status == 410 else self._version
                is_lasting = self._on_gap and self._pause >= self._longest_pause
                log = logs.warning if is_lasting else logs.debug
                log(f"the watch of {self._resource.plural} will start again: {error}")
            except Exception as error:
                # From the present, or the same object would end it again.
                self._version = ""
                logs.crash(error)
            else:
                # A proxy may end every watch at once, and without an error.
                if time.monotonic() - started > 1:
                    self._pause = _FIRST_PAUSE
                    continue
            self._stopped.wait(self._pause * random.uniform(0.5, 1))
            self._pause = min(2 * self._pause, self._longest_pause)

    def _follow(self) -> None:
        if not self._version:
            self._version = self._latest_version()
            if self._on_gap and not self._stopped.is_set():
                self._on_gap()
        for kind, obj in self._kube.changes(
            self._resource, self._namespace, labels=self._labels, since=self._version, seconds=15
        ):
            if self._stopped.is_set():
                return
            self._version, self._pause = version_of(obj), _FIRST_PAUSE
            if kind != "BOOKMARK":
                self._on_change(kind, obj)
