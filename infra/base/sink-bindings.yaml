apiVersion: sources.knative.dev/v1
kind: SinkBinding
metadata:
  name: finalizer-cleanup
spec:
  subject: {apiVersion: serving.knative.dev/v1, kind: Service, name: finalizer-cleanup}
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: raywarden}
---
apiVersion: sources.knative.dev/v1
kind: SinkBinding
metadata:
  name: cleanup-deadline
spec:
  subject: {apiVersion: serving.knative.dev/v1, kind: Service, name: cleanup-deadline}
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: raywarden}
---
apiVersion: sources.knative.dev/v1
kind: SinkBinding
metadata:
  name: worker-group-guard
spec:
  subject: {apiVersion: serving.knative.dev/v1, kind: Service, name: worker-group-guard}
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: raywarden}
---
apiVersion: sources.knative.dev/v1
kind: SinkBinding
metadata:
  name: serve-config
spec:
  subject: {apiVersion: serving.knative.dev/v1, kind: Service, name: serve-config}
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: raywarden}
---
apiVersion: sources.knative.dev/v1
kind: SinkBinding
metadata:
  name: sweep
spec:
  subject: {apiVersion: serving.knative.dev/v1, kind: Service, name: sweep}
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: raywarden}
