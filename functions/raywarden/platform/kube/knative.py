"""The Knative resources that an install consists of."""

from raywarden.platform.kube.api import Resource

KNATIVE_SERVICES = Resource("serving.knative.dev/v1", "Service", "services")
BROKERS = Resource("eventing.knative.dev/v1", "Broker", "brokers")
TRIGGERS = Resource("eventing.knative.dev/v1", "Trigger", "triggers")
API_SOURCES = Resource("sources.knative.dev/v1", "ApiServerSource", "apiserversources")
PING_SOURCES = Resource("sources.knative.dev/v1", "PingSource", "pingsources")
SINK_BINDINGS = Resource("sources.knative.dev/v1", "SinkBinding", "sinkbindings")
EVENT_POLICIES = Resource("eventing.knative.dev/v1alpha1", "EventPolicy", "eventpolicies")

# On the CRDs of a release.
VERSION_LABEL = "app.kubernetes.io/version"

KNATIVE = (KNATIVE_SERVICES, BROKERS, TRIGGERS, API_SOURCES, PING_SOURCES, SINK_BINDINGS)
