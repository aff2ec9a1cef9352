apiVersion: v1
kind: Namespace
metadata:
  name: raywarden-system
  labels:
    # Needed where Knative's SinkBinding webhook runs in inclusion mode.
    bindings.knative.dev/include: "true"
    # The claims are in it.
    raywarden.dev/keep: "true"
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
