# Your copy of this repository, with your image named in infra/overlays/default.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: raywarden, namespace: flux-system}
spec:
  url: https://git.example/raywarden
  ref: {branch: main}
  interval: 1h
---
# Flux tries everything in a dry run first, and Serving's dry run needs a function's account.
# So this makes the accounts, once. Remove it together with the next.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: raywarden-accounts, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: raywarden}
  path: ./infra/overlays/default
  interval: 1h
  prune: false
  patches:
    - target: {name: ".*"}
      patch: "{kind: Any, metadata: {name: any, annotations: {kustomize.toolkit.fluxcd.io/ssa: Ignore}}}"
    - target: {kind: "Namespace|ServiceAccount"}
      patch: "{kind: Any, metadata: {name: any, annotations: {kustomize.toolkit.fluxcd.io/ssa: IfNotPresent}}}"
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: raywarden, namespace: flux-system}
spec:
  dependsOn: [{name: raywarden-accounts}]
  sourceRef: {kind: GitRepository, name: raywarden}
  path: ./infra/overlays/default
  interval: 1h
  prune: true
