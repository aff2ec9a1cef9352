"""Installing the real Knative, and standing in for what a cluster would give it.

That is the ingress, kube-proxy, DNS and cert-manager. An image's name must begin with
`registry.example/`, and whatever follows, the pod runs this checkout.

To lock Knative down, edit the ConfigMap `config-features` in `knative-eventing`. Under strict TLS
the `broker` of `sandbox.json` answers 404.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raywarden.platform.kube.api import DEPLOYMENTS, SERVICES, Resource
from raywarden.platform.kube.knative import BROKERS, KNATIVE, KNATIVE_SERVICES
from raywarden.platform.kube.objects import (
    Obj,
    entries,
    generation_of,
    integer,
    name_of,
    namespace_of,
    text,
    true_condition,
)
from raywarden.platform.kube.watch import Watch
from raywarden.sandbox.node.pod_network import NODE_IP, REVISION_LABEL
from raywarden.sandbox.processes import free_port, wait_for
from raywarden.sandbox.real.control_plane import ControlPlane
from raywarden.sandbox.real.knative_release import EVENTING, SERVING
from raywarden.sandbox.standins.broker import Broker
from raywarden.sandbox.standins.ingress import Ingress
from raywarden.sandbox.standins.knative import Knative, Tuning
from raywarden.sandbox.standins.service_proxy import ENDPOINTS, ServiceProxy

_WEBHOOKS = [
    Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s")
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
]


@dataclass(frozen=True)
class Served:
    """A function's address outside the pod network, and the log of all its pods."""

    urls: list[str]
    log: Path


class RealKnative(Knative):
    def __init__(
        self,
        plane: ControlPlane,
        broker: Broker,
        logs: Path,
        scratch: Path,
        defaults: dict[str, str],
        tuning: Tuning,
    ) -> None:
        super().__init__(plane, broker, logs, scratch, defaults, tuning)
        self._proxy = ServiceProxy()
        self._ingress_port = free_port()
        self._gateway: Ingress | None = None
        self._routes: dict[str, Served] = {}

    @property
    def functions(self) -> Mapping[str, Any]:
        return super().functions or self._routes

    def broker_url(self, namespace: str, name: str) -> str:
        """On a port that can be published, which the ingress's own is not."""
        return f"http://{NODE_IP}:{self._ingress_port}/{namespace}/{name}"

    def install(self, manifests: list[Obj]) -> None:
        plane = self._plane
        self._watches.append(Watch(plane.kube, ENDPOINTS, self._proxy.note_endpoints))
        plane.apply(manifests)
        for service in plane.kube.scan(SERVICES):
            self._open(service)
        self._gateway = Ingress(plane.kube, self._proxy)
        self._watches.append(Watch(plane.kube, SERVICES, self._expose, labels=REVISION_LABEL))
        wait_for(self._is_installed, f"Knative to start; see {self._logs}", 300)

    def stop(self) -> None:
        super().stop()
        self._proxy.stop()
        if self._gateway:
            self._gateway.stop()

    def _expose(self, change: str, service: Obj) -> None:
        if change == "ADDED":
            self._proxy.expose(service)

    def _open(self, service: Obj) -> None:
        plane, address = self._plane, text(service, "spec", "clusterIP")
        if namespace_of(service) in (EVENTING, SERVING):
            self._proxy.expose(service)
        if name_of(service) == "broker-ingress":
            self._proxy.forward((NODE_IP, self._ingress_port), lambda: [(address, 80)])
        if name_of(service) == "kubernetes":
            self._proxy.forward((address, 443), lambda: [(plane.host, plane.port)])

    def _is_installed(self) -> bool:
        """A webhook is called only once it has written its own rules, and has an endpoint."""
        api = self._plane.kube
        are_running = all(
            integer(each, "status", "availableReplicas") == each["spec"]["replicas"]
            for namespace in (EVENTING, SERVING)
            for each in api.scan(DEPLOYMENTS, namespace)
        )
        return (
            are_running
            and all(
                text(webhook, "clientConfig", "caBundle")
                for resource in _WEBHOOKS
                for each in api.scan(resource)
                for webhook in entries(each, "webhooks")
            )
            and all(map(self._is_judged, (BROKERS, KNATIVE_SERVICES)))
        )

    def _is_judged(self, resource: Resource) -> bool:
        no_image: Obj = {"template": {"spec": {"containers": [{}]}}}
        invalid = {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": "invalid"},
            "spec": {"delivery": {"retry": -1}} if resource is BROKERS else no_image,
        }
        answer = self._plane.kube.send(
            "POST",
            resource.path("default"),
            invalid,
            query={"dryRun": "All"},
            headers={"Content-Type": "application/json"},
        )
        return b"denied the request" in answer.data

    def _steps(self) -> list[tuple[Resource, Callable[[Obj], bool]]]:
        return [(each, _is_ready) for each in KNATIVE]

    def _set_ready(self, resource: Resource, obj: Obj, is_ready: bool) -> None:
        name = name_of(obj).replace("-", "_")
        if resource is KNATIVE_SERVICES and self._gateway and name not in self._routes:
            port, host = free_port(), f"{name_of(obj)}.{namespace_of(obj)}.svc.cluster.local"
            self._gateway.listen((NODE_IP, port), host)
            served = Served([f"http://{NODE_IP}:{port}"], self._logs / f"{name}.log")
            self._routes = self._routes | {name: served}

    def _takes_audit_events(self) -> bool:
        return any(name_of(each) == "audit-ingress" for each in self._objects[KNATIVE_SERVICES])


def _is_ready(obj: Obj) -> bool:
    is_current = integer(obj, "status", "observedGeneration") == generation_of(obj)
    return is_current and bool(true_condition(obj, "Ready"))
