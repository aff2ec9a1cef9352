# The chart, from your copy of this repository. Flux's helm-controller has not been run with it.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: raywarden, namespace: flux-system}
spec:
  url: https://git.example/raywarden
  ref: {branch: main}
  interval: 1h
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: raywarden, namespace: flux-system}
spec:
  releaseName: raywarden
  targetNamespace: raywarden-system
  storageNamespace: raywarden-system
  install: {createNamespace: true}
  interval: 1h
  chart:
    spec:
      chart: ./infra
      reconcileStrategy: Revision
      sourceRef: {kind: GitRepository, name: raywarden}
  values:
    image:
      repository: registry.example/raywarden
