"""A stand-in for the EndpointSlice controller, for the Services in front of Ray Serve.

KubeRay calls a RayService Ready once a slice lists a ready pod. The real controller cannot write
one here, since slices refuse loopback addresses. These list names that resolve nowhere instead.
"""

import threading
from contextlib import suppress

from raywarden.platform import names
from raywarden.platform.kube.api import PODS, SERVICES, Kube, KubeError, Resource
from raywarden.platform.kube.objects import (
    Obj,
    entries,
    is_deleting,
    mapping,
    name_of,
    namespace_of,
    true_condition,
    uid_of,
)
from raywarden.platform.kube.watch import Watch

_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
_SERVE_LABEL = "ray.io/serve"


class EndpointSlices:
    def __init__(self, kube: Kube) -> None:
        self._kube, self._lock = kube, threading.Lock()
        self._watches = [
            Watch(kube, PODS, self._on_change, labels=f"{names.RAY_CLUSTER_LABEL},{_SERVE_LABEL}"),
            Watch(kube, SERVICES, self._on_change, labels=_SERVE_LABEL),
        ]

    def stop(self) -> None:
        for watch in self._watches:
            watch.stop()

    def _on_change(self, _change: str, obj: Obj) -> None:
        with self._lock:
            for service in self._kube.scan(SERVICES, namespace_of(obj), labels=_SERVE_LABEL):
                # Its namespace may be going.
                with suppress(KubeError):
                    self._write(service)

    def _write(self, service: Obj) -> None:
        namespace, name = namespace_of(service), name_of(service)
        selector = ",".join(map("=".join, mapping(service, "spec", "selector").items()))
        pods = self._kube.scan(PODS, namespace, labels=selector) if selector else ()
        endpoints = [_endpoint(pod) for pod in pods]
        # A namesake's slice may still await the garbage collector.
        own_name = f"{name}-{uid_of(service)[:8]}"
        if written := self._kube.get(_SLICES, namespace, own_name):
            if entries(written, "endpoints") != endpoints:
                self._kube.replace(_SLICES, written | {"endpoints": endpoints})
            return
        owner = {"apiVersion": "v1", "kind": "Service", "name": name, "uid": uid_of(service)}
        metadata = {
            "name": own_name,
            "namespace": namespace,
            "labels": {"kubernetes.io/service-name": name},
            "ownerReferences": [owner],
        }
        body = {"metadata": metadata, "addressType": "FQDN", "endpoints": endpoints}
        self._kube.create(_SLICES, body)


def _endpoint(pod: Obj) -> Obj:
    target = {"kind": "Pod", "namespace": namespace_of(pod), "name": name_of(pod)}
    return {
        "addresses": [f"{uid_of(pod)}.pod.invalid"],
        "conditions": {"ready": bool(true_condition(pod, "Ready")) and not is_deleting(pod)},
        "targetRef": target | {"uid": uid_of(pod)},
    }
