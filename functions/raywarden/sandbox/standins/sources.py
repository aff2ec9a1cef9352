"""Stand-ins for Knative's ApiServerSource and PingSource, with their envelopes and retries."""

import json
import threading
import time
import uuid

import urllib3

from raywarden.platform import names
from raywarden.platform.kube.api import NAMESPACES, Kube, Resource
from raywarden.platform.kube.objects import Obj, entries, mapping, name_of, namespace_of, text
from raywarden.platform.times import format_time
from raywarden.sandbox.watch import Watch

_VERBS = {"ADDED": "add", "MODIFIED": "update", "DELETED": "delete"}
_RETRIED = (404, 413, 425, 429, 502, 503, 504)
_RETRY_DELAYS = (0.1, 0.2, 0.4, 0.8, 1.6, 0)
_pool = urllib3.PoolManager(maxsize=16, retries=False, timeout=900)


def _send(sink: str, attributes: dict[str, str], data: Obj | None) -> None:
    envelope = {
        "specversion": "1.0",
        "id": str(uuid.uuid4()),
        "time": format_time(time.time(), precise=True),
    }
    headers = {f"Ce-{name.title()}": value for name, value in (envelope | attributes).items()}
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


def _label_selector(selector: Obj) -> str:
    terms = [f"{key}={value}" for key, value in mapping(selector, "matchLabels").items()]
    for each in entries(selector, "matchExpressions"):
        key, operator = each["key"], each["operator"].lower()
        unary = {"exists": key, "doesnotexist": f"!{key}"}
        terms.append(unary.get(operator) or f"{key} {operator} ({','.join(each['values'])})")
    return ",".join(terms)


class ApiServerSource:
    """Each watch sends one event at a time."""

    def __init__(self, source: Obj, sink: str, own_kube: Kube, admin: Kube) -> None:
        self._sink = sink
        self._origin = own_kube.api.configuration.host
        self._whole = text(source, "spec", "mode") == "Resource"
        selector = source["spec"].get("namespaceSelector")
        namespaces = [namespace_of(source) if selector is None else ""]
        if selector and _label_selector(selector):
            namespaces = list(
                map(name_of, admin.scan(NAMESPACES, labels=_label_selector(selector)))
            )
        self._watches: list[Watch] = []
        try:
            for each in entries(source, "spec", "resources"):
                resource = Resource(each["apiVersion"], each["kind"], f"{each['kind'].lower()}s")
                labels = _label_selector(mapping(each, "selector"))
                for namespace in [""] if resource == NAMESPACES else namespaces:
                    self._watches.append(Watch(own_kube, resource, self._tell, namespace, labels))
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        for watch in self._watches:
            watch.stop()

    def _tell(self, change: str, obj: Obj) -> None:
        version, kind = obj["apiVersion"], obj["kind"]
        target = {"name": name_of(obj), "namespace": namespace_of(obj), "kind": kind}
        path = f"{namespace_of(obj)}/{kind.lower()}s/{name_of(obj)}"
        mode = "resource" if self._whole else "ref"
        attributes = {
            "type": f"dev.knative.apiserver.{mode}.{_VERBS[change]}",
            "source": self._origin,
            "subject": f"/apis/{version}/namespaces/{path}",
            "apiversion": version,
            **target,
        }
        _send(self._sink, attributes, obj if self._whole else {"apiVersion": version, **target})


class PingSource:
    """Pings at the sandbox's own pace, whatever the schedule says."""

    def __init__(self, source: Obj, sink: str, period: float) -> None:
        origin = f"/apis/v1/namespaces/{namespace_of(source)}/pingsources/{name_of(source)}"
        self._stopped = threading.Event()

        def ping() -> None:
            while not self._stopped.wait(period):
                _send(sink, {"type": names.PING_TYPE, "source": origin}, None)

        threading.Thread(target=ping, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
