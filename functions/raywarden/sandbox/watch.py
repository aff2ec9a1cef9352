"""A Kubernetes watch on a thread of its own."""

import json
import threading
from collections.abc import Callable

from urllib3.exceptions import HTTPError

from raywarden.platform.kube import Kube, KubeError, Resource
from raywarden.platform.objects import Obj, version_of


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
        self._path = resource.path(namespace)
        self._stopped = threading.Event()
        self._version = self._latest_version()
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _latest_version(self) -> str:
        return version_of(self._kube.request("GET", self._path, query={"limit": "1"}))

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._version = self._version or self._latest_version()
                self._follow()
            except (KubeError, HTTPError, OSError, ValueError):
                self._stopped.wait(0.2)

    def _follow(self) -> None:
        query = {
            "watch": "true",
            "labelSelector": self._labels,
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            # Ends the request before the client's read timeout would.
            "timeoutSeconds": "15",
        }
        with self._kube.send("GET", self._path, query=query, stream=True) as response:
            if response.status != 200:
                raise KubeError(response.status, "the watch was refused")
            for line in response:
                event = json.loads(line)
                if self._stopped.is_set():
                    return
                if event["type"] == "ERROR":
                    self._version = ""
                    return
                self._version = version_of(event["object"])
                if event["type"] != "BOOKMARK":
                    self._on_change(event["type"], event["object"])
