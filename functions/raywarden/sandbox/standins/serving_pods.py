"""Installing the real Knative, and standing in for the one part that is not run: Serving's pods.

Each Service is one process, with the variables and mounts that Knative's webhooks gave it, and
Triggers call it directly. The sandbox also stands in for kube-proxy, DNS and cert-manager.

To lock Knative down, edit the ConfigMap `config-features` in `knative-eventing`. Under strict TLS
the `broker` of `sandbox.json` answers 404.
"""

import json
from collections.abc import Callable
from pathlib import Path

from raywarden.platform.kube.api import CONFIG_MAPS, DEPLOYMENTS, SECRETS, SERVICES, Resource
from raywarden.platform.kube.knative import BROKERS, KNATIVE, KNATIVE_SERVICES
from raywarden.platform.kube.objects import (
    Obj,
    entries,
    first_container,
    generation_of,
    integer,
    name_of,
    namespace_of,
    text,
    true_condition,
    uid_of,
)
from raywarden.platform.kube.watch import Watch
from raywarden.sandbox.node import bubblewrap
from raywarden.sandbox.node.containers import Container
from raywarden.sandbox.node.pod_network import NODE_IP
from raywarden.sandbox.processes import free_port, wait_for
from raywarden.sandbox.real.control_plane import ControlPlane
from raywarden.sandbox.real.knative_release import EVENTING, SERVING, KnativeRelease
from raywarden.sandbox.standins.broker import Broker
from raywarden.sandbox.standins.knative import Knative, Tuning
from raywarden.sandbox.standins.service_proxy import ServiceProxy

# What a SinkBinding mounts.
_MOUNTED = {
    SECRETS: "eventing.knative.dev/oidc",
    CONFIG_MAPS: "networking.knative.dev/trust-bundle",
}
_WEBHOOKS = [
    Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s")
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
]


class RealEventing(Knative):
    """Runs each Service as Knative's webhooks have left it. All else is Knative's own work."""

    def __init__(
        self,
        release: KnativeRelease,
        plane: ControlPlane,
        broker: Broker,
        logs: Path,
        scratch: Path,
        defaults: dict[str, str],
        tuning: Tuning,
    ) -> None:
        super().__init__(plane, broker, logs, scratch, defaults, tuning)
        self._release, self._scratch = release, scratch
        self._proxy = ServiceProxy(plane.kube)
        self._ingress_port = free_port()

    def broker_url(self, namespace: str, name: str) -> str:
        """On a port that can be published, which the ingress's own is not."""
        return f"http://{NODE_IP}:{self._ingress_port}/{namespace}/{name}"

    def install(self, manifests: list[Obj]) -> None:
        plane = self._plane
        plane.apply(manifests)
        for service in plane.kube.scan(SERVICES):
            self._open(service)
        wait_for(self._is_installed, f"Knative to start; see {self._logs}", 300)

    def start(self) -> None:
        for resource, label in _MOUNTED.items():
            watch = Watch(self._plane.kube, resource, lambda *_: self._changed.set(), labels=label)
            self._watches.append(watch)
        super().start()

    def stop(self) -> None:
        super().stop()
        self._proxy.stop()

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
        others = [(each, _is_ready) for each in KNATIVE if each is not KNATIVE_SERVICES]
        return [(KNATIVE_SERVICES, self._run_service), *others]

    def _set_ready(self, resource: Resource, obj: Obj, is_ready: bool) -> None:
        if resource is KNATIVE_SERVICES:
            super()._set_ready(resource, obj, is_ready)

    def _bind(self, service: Obj, variables: dict[str, str]) -> list[str]:
        """Fills the volumes again each time, as the kubelet does."""
        pod = service["spec"]["template"]["spec"]
        container = Container(self._plane.kube, service, first_container(pod))
        mounts = container.mount(entries(pod, "volumes"), self._scratch / uid_of(service))
        mounts.pop("/tmp", None)
        hosts = {name: ip for name, ip in container.hosts().items() if f".{EVENTING}" in name}
        variables["SANDBOX_HOSTS"] = json.dumps(hosts)
        return bubblewrap.with_mounts(self._release.bubblewrap, mounts) if mounts else []


def _is_ready(obj: Obj) -> bool:
    is_current = integer(obj, "status", "observedGeneration") == generation_of(obj)
    return is_current and bool(true_condition(obj, "Ready"))
