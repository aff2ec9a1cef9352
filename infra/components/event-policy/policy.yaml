apiVersion: eventing.knative.dev/v1alpha1
kind: EventPolicy
metadata:
  name: raywarden
spec:
  to:
    - ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: raywarden}
  from:
    - ref: {apiVersion: sources.knative.dev/v1, kind: ApiServerSource, name: raywarden}
    - ref: {apiVersion: sources.knative.dev/v1, kind: PingSource, name: raywarden-sweep}
    - ref: {apiVersion: sources.knative.dev/v1, kind: SinkBinding, name: finalizer-cleanup}
    - ref: {apiVersion: sources.knative.dev/v1, kind: SinkBinding, name: cleanup-deadline}
    - ref: {apiVersion: sources.knative.dev/v1, kind: SinkBinding, name: worker-group-guard}
    - ref: {apiVersion: sources.knative.dev/v1, kind: SinkBinding, name: serve-config}
    - ref: {apiVersion: sources.knative.dev/v1, kind: SinkBinding, name: sweep}
