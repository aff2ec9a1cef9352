apiVersion: v1
kind: Namespace
metadata:
  name: raywarden-system
  labels:
    # Needed where Knative's SinkBinding webhook runs in inclusion mode.
    bindings.knative.dev/include: "true"
