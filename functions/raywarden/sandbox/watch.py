"""A Kubernetes watch on a thread of its own."""

import threading
from collections.abc import Callable

from raywarden.platform.kube.api import Kube, KubeError, Resource
from raywarden.platform.kube.objects import Obj, version_of


class Watch:
    """Like Knative's: it tells nothing of what exists at its start, or changes during a relist."""

    def __init__(
        self,
        kube: Kube,
        resource: Resource,
        on_change: Callable[[str, Obj], None],
        namespace: str = "",
        labels: str = "",
    ) -> None:
        self._kube, self._on_change, self._labels = kube, on_change, labels
        self._resource, self._namespace = resource, namespace
        self._stopped = threading.Event()
        self._version = self._latest_version()
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _latest_version(self) -> str:
        path = self._resource.path(self._namespace)
        return version_of(self._kube.request("GET", path, query={"limit": "1"}))

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._version = self._version or self._latest_version()
                self._follow()
            except KubeError as error:
                self._version = "" if error.status == 410 else self._version
                self._stopped.wait(0.2)

    def _follow(self) -> None:
        # It ends before the client's read timeout would.
        for kind, obj in self._kube.changes(
            self._resource, self._namespace, labels=self._labels, since=self._version, seconds=15
        ):
            if self._stopped.is_set():
                return
            self._version = version_of(obj)
            if kind != "BOOKMARK":
                self._on_change(kind, obj)
