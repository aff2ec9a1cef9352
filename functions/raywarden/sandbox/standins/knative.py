"""A stand-in for Knative's controllers: it runs whatever Knative objects the API server holds.

It runs the standalone Deployment too, so that an install can change its mode.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.api import DEPLOYMENTS, KubeError, Resource
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.knative import (
    API_SOURCES,
    BROKERS,
    KNATIVE,
    KNATIVE_SERVICES,
    PING_SOURCES,
    SINK_BINDINGS,
    TRIGGERS,
)
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    digest,
    entries,
    finalizers_of,
    first_container,
    generation_of,
    is_deleting,
    mapping,
    name_of,
    namespace_of,
    text,
    uid_of,
)
from raywarden.platform.kube.watch import Watch
from raywarden.sandbox.node.containers import Container, host_variables, python_module
from raywarden.sandbox.processes import LOOPBACK
from raywarden.sandbox.real.control_plane import ControlPlane
from raywarden.sandbox.standins.broker import Broker, Channel, Subscription
from raywarden.sandbox.standins.serving import Function, Hosted
from raywarden.sandbox.standins.sources import ApiServerSource, PingSource
from raywarden.standalone.rights import is_served

# Keeps a Service until its processes have ended, as waiting for its pods would.
_FINALIZER = "sandbox.raywarden.dev/processes"


@dataclass
class Tuning:
    """What tests and benchmarks vary."""

    replicas: int = 1
    sweep_period: float = 1
    command: list[str] = field(default_factory=lambda: python_module("functions_framework"))
    standalone_command: list[str] = field(default_factory=lambda: python_module("raywarden"))
    host: str = LOOPBACK
    # Whether the API server's audit events are passed on.
    is_audited: bool = True


class Knative:
    def __init__(
        self,
        plane: ControlPlane,
        broker: Broker,
        logs: Path,
        scratch: Path,
        defaults: dict[str, str],
        tuning: Tuning,
    ) -> None:
        self._plane, self._broker, self._logs = plane, broker, logs
        self._defaults = host_variables(scratch) | defaults
        self._tuning = tuning
        self._services: dict[str, Function] = {}
        self.standalone = Function(
            "standalone", tuning.replicas, logs, tuning.standalone_command, tuning.host
        )
        broker.is_busy_elsewhere = self.standalone.has_queued_events
        self.is_ready = False
        self._served: list[Resource] = []
        self._objects: dict[Resource, list[Obj]] = {each: [] for each in KNATIVE}
        self._sources: dict[str, ApiServerSource | PingSource] = {}
        self._watches: list[Watch] = []
        self._changed, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    @property
    def functions(self) -> Mapping[str, Function | Hosted]:
        if self.standalone.revision:
            return {each.value: Hosted(self.standalone, each) for each in names.Function}
        return self._services

    def broker_url(self, namespace: str, name: str) -> str:
        if self.standalone.revision:
            return f"{self.standalone.urls[0]}/broker"
        return self._broker.url(namespace, name)

    def start(self) -> None:
        kube = self._plane.kube
        self._served = [each for each in KNATIVE if is_served(kube, each)]
        for resource in (*self._served, DEPLOYMENTS):
            self._watches.append(Watch(kube, resource, lambda *_: self._changed.set()))
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()
        for stop in [each.stop for each in (*self._watches, *self._sources.values())]:
            stop()
        for function in (*self._services.values(), self.standalone):
            function.stop()

    def _run(self) -> None:
        while not self._stopped.wait(0.25):
            for function in (*self._services.values(), self.standalone):
                function.revive()
            if self._changed.is_set() or not self.is_ready:
                self._changed.clear()
                try:
                    self.is_ready = self._reconcile()
                except KubeError:
                    self.is_ready = False

    def _steps(self) -> list[tuple[Resource, Callable[[Obj], bool]]]:
        """Each runs one object, and says whether it is ready."""
        return [
            (KNATIVE_SERVICES, self._run_service),
            (BROKERS, self._open_channel),
            (TRIGGERS, lambda trigger: bool(self._subscription(trigger))),
            (SINK_BINDINGS, lambda binding: bool(self._sink(binding))),
            (API_SOURCES, self._run_source),
            (PING_SOURCES, self._run_source),
        ]

    def _reconcile(self) -> bool:
        kube = self._plane.kube
        self._objects |= {resource: list(kube.scan(resource)) for resource in self._served}
        all_ready = True
        for deployment in kube.scan(DEPLOYMENTS, fields=f"metadata.name={names.STANDALONE}"):
            all_ready = False
            with suppress(KubeError, Unreadable):
                all_ready = self._run_pods(DEPLOYMENTS, deployment, self.standalone)
        for resource, step in self._steps():
            for obj in self._objects[resource]:
                is_ready = False
                with suppress(KubeError, Unreadable):
                    is_ready = step(obj)
                self._set_ready(resource, obj, is_ready)
                all_ready &= is_ready
        self._retire()
        return all_ready

    def _retire(self) -> None:
        sources = self._objects[API_SOURCES] + self._objects[PING_SOURCES]
        for key in self._sources.keys() - set(map(_revision_of, sources)):
            self._sources.pop(key).stop()
        channels = {f"{namespace_of(each)}/{name_of(each)}" for each in self._objects[BROKERS]}
        for key in self._broker.channels.keys() - channels:
            del self._broker.channels[key]
        is_open = self._tuning.is_audited and self._takes_audit_events()
        self._broker.audit_target = self.functions["audit_ingress"].urls[0] if is_open else ""

    def _takes_audit_events(self) -> bool:
        ingress = self.functions.get("audit_ingress")
        return bool(ingress and ingress.revision)

    def _set_ready(self, resource: Resource, obj: Obj, is_ready: bool) -> None:
        condition = {
            "type": "Ready",
            "status": "True" if is_ready else "Unknown",
            # Serving's schema wants one, and nothing here reads it.
            "lastTransitionTime": text(obj, "metadata", "creationTimestamp"),
        }
        status: Obj = {"observedGeneration": generation_of(obj), "conditions": [condition]}
        if resource is KNATIVE_SERVICES:
            status["address"] = {"url": self._function(obj).urls[0]}
        if obj.get("status") != status and not is_deleting(obj):
            path = resource.path(namespace_of(obj), name_of(obj))
            self._plane.kube.request("PATCH", f"{path}/status", {"status": status})

    def _find(self, resource: Resource, namespace: str, name: str) -> Obj | None:
        found = (
            o for o in self._objects[resource] if (namespace_of(o), name_of(o)) == (namespace, name)
        )
        return next(found, None)

    def _urls(self, namespace: str, destination: Obj) -> list[str]:
        ref = mapping(destination, "ref")
        if not ref:
            return [destination["uri"]] if "uri" in destination else []
        namespace = ref.get("namespace", namespace)
        if ref["kind"] == "Broker":
            exists = self._find(BROKERS, namespace, ref["name"])
            return [self._broker.url(namespace, ref["name"])] if exists else []
        service = self._find(KNATIVE_SERVICES, namespace, ref["name"])
        path = text(destination, "uri")
        return [url + path for url in self._function(service).urls] if service else []

    def _sink(self, obj: Obj) -> str:
        return next(iter(self._urls(namespace_of(obj), obj["spec"]["sink"])), "")

    def _function(self, service: Obj) -> Function:
        name, tuning = name_of(service).replace("-", "_"), self._tuning
        if name not in self._services:
            function = Function(name, tuning.replicas, self._logs, tuning.command, tuning.host)
            self._services = self._services | {name: function}
        return self._services[name]

    def _run_service(self, service: Obj) -> bool:
        return self._run_pods(KNATIVE_SERVICES, service, self._function(service))

    def _run_pods(self, resource: Resource, service: Obj, function: Function) -> bool:
        api, namespace = self._plane.kube, namespace_of(service)
        if is_deleting(service):
            function.stop()
            others = [each for each in finalizers_of(service) if each != _FINALIZER]
            api.patch(resource, service, {"metadata": {"finalizers": others}})
            return False
        if _FINALIZER not in finalizers_of(service):
            held = [*finalizers_of(service), _FINALIZER]
            api.patch(resource, service, {"metadata": {"finalizers": held}})

        pod = service["spec"]["template"]["spec"]
        variables = self._defaults | Container(api, service, first_container(pod)).variables()
        self._bind(service, variables)
        revision = digest(_revision_of(service), variables)
        if revision != function.revision:
            if pod.get("automountServiceAccountToken") is not False:
                account = pod.get("serviceAccountName", "default")
                variables["KUBECONFIG"] = str(self._plane.kubeconfig_for(namespace, account))
            arguments = first_container(pod).get("command", [])[1:]
            arguments += [f"--sweep-every={self._tuning.sweep_period}"] if arguments else []
            function.deploy(revision, variables, arguments)
        return function.is_ready()

    def _bind(self, service: Obj, variables: dict[str, str]) -> None:
        """Adds to `variables` what a SinkBinding gives."""
        for binding in self._objects[SINK_BINDINGS]:
            subject = (namespace_of(binding), text(binding, "spec", "subject", "name"))
            if subject == (namespace_of(service), name_of(service)):
                variables["K_SINK"] = self._sink(binding)

    def _subscription(self, trigger: Obj) -> Subscription | None:
        namespace, spec = namespace_of(trigger), trigger["spec"]
        broker = self._find(BROKERS, namespace, spec["broker"])
        urls = self._urls(namespace, spec["subscriber"])
        if not (broker and urls):
            return None
        delivery = mapping(spec, "delivery") or mapping(broker, "spec", "delivery")
        # In the older `filter`, an empty value stands for any.
        filters = entries(spec, "filters") or [
            {"exact" if value else "prefix": {name: value}}
            for name, value in mapping(spec, "filter", "attributes").items()
        ]
        fallback = mapping(broker, "spec", "delivery", "deadLetterSink")
        dead_letters = self._urls(namespace, mapping(delivery, "deadLetterSink") or fallback)
        return Subscription(name_of(trigger), filters, urls, delivery, dead_letters)

    def _open_channel(self, broker: Obj) -> bool:
        identity = (namespace_of(broker), name_of(broker))
        triggers = [
            t for t in self._objects[TRIGGERS] if (namespace_of(t), t["spec"]["broker"]) == identity
        ]
        is_async = annotations_of(broker).get("messaging.knative.dev/async-handler") == "true"
        subscriptions = list(filter(None, map(self._subscription, triggers)))
        self._broker.channels["/".join(identity)] = Channel(is_async, subscriptions)
        return True

    def _run_source(self, source: Obj) -> bool:
        key, sink = _revision_of(source), self._sink(source)
        if sink and key not in self._sources:
            if source["kind"] == "PingSource":
                self._sources[key] = PingSource(source, sink, self._tuning.sweep_period)
            else:
                account = source["spec"].get("serviceAccountName", "default")
                own = api.connect(str(self._plane.kubeconfig_for(namespace_of(source), account)))
                self._sources[key] = ApiServerSource(source, sink, own, self._plane.kube)
        return bool(sink)


def _revision_of(obj: Obj) -> str:
    return f"{uid_of(obj)} {generation_of(obj)}"
