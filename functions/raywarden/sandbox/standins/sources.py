"""Stand-ins for Knative's ApiServerSource and PingSource, with their envelopes and retries."""

import json
import threading
import time

import urllib3

from raywarden.platform import names
from raywarden.platform.eventing.wiring import (
    change_attributes,
    envelope,
    label_selector,
    watched_by,
)
from raywarden.platform.kube.api import NAMESPACES, Kube
from raywarden.platform.kube.objects import Obj, name_of, namespace_of, text
from raywarden.platform.kube.watch import Watch

_RETRIED = (404, 413, 425, 429, 502, 503, 504)
_RETRY_DELAYS = (0.1, 0.2, 0.4, 0.8, 1.6, 0)
_pool = urllib3.PoolManager(maxsize=16, retries=False, timeout=900)


def _send(sink: str, attributes: dict[str, str], data: Obj | None) -> None:
    headers = {f"Ce-{name.title()}": value for name, value in attributes.items()}
    body = None if data is None else json.dumps(data).encode()
    if body:
        headers["Content-Type"] = "application/json"
    for delay in _RETRY_DELAYS:
        try:
            if _pool.request("POST", sink, headers=headers, body=body).status not in _RETRIED:
                return
        except urllib3.exceptions.HTTPError:
            pass
        time.sleep(delay)


class ApiServerSource:
    """Each watch sends one event at a time."""

    def __init__(self, source: Obj, sink: str, own_kube: Kube, admin: Kube) -> None:
        self._sink = sink
        self._origin = own_kube.api.configuration.host
        self._whole = text(source, "spec", "mode") == "Resource"
        selector = source["spec"].get("namespaceSelector")
        namespaces = [namespace_of(source) if selector is None else ""]
        if selector and label_selector(selector):
            namespaces = list(map(name_of, admin.scan(NAMESPACES, labels=label_selector(selector))))
        self._watches: list[Watch] = []
        try:
            for resource, labels in watched_by(source):
                for namespace in [""] if resource == NAMESPACES else namespaces:
                    self._watches.append(Watch(own_kube, resource, self._tell, namespace, labels))
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        for watch in self._watches:
            watch.stop()

    def _tell(self, change: str, obj: Obj) -> None:
        mode = "resource" if self._whole else "ref"
        attributes = change_attributes(change, obj, self._origin, mode)
        target = {key: attributes[key] for key in ("name", "namespace", "kind")}
        data = obj if self._whole else {"apiVersion": obj["apiVersion"], **target}
        _send(self._sink, attributes, data)


class PingSource:
    """Pings at the sandbox's own pace, whatever the schedule says."""

    def __init__(self, source: Obj, sink: str, period: float) -> None:
        origin = f"/apis/v1/namespaces/{namespace_of(source)}/pingsources/{name_of(source)}"
        self._stopped = threading.Event()

        def ping() -> None:
            while not self._stopped.wait(period):
                _send(sink, envelope() | {"type": names.PING_TYPE, "source": origin}, None)

        threading.Thread(target=ping, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
