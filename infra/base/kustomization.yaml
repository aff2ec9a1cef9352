# Use it through an overlay, which sets the namespace, the image and the label that uninstalling
# goes by: see overlays/default.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - redisclaim-crd.yaml
  - redisclaimview-crd.yaml
  - rbac/cleanup-deadline.yaml
  - rbac/finalizer-cleanup.yaml
  - rbac/serve-config.yaml
  - rbac/source.yaml
  - rbac/sweep.yaml
  - rbac/tenants.yaml
  - rbac/worker-group-guard.yaml
  - audit-key.yaml
  - annotations-policy.yaml
  - fresh-start-policy.yaml
  - keep-policy.yaml
  - kuberay-job-policy.yaml
  - metadata-only-policy.yaml
  - own-job-policy.yaml
  - worker-group-policy.yaml
  - broker.yaml
  - checkpoints.yaml
  - probe.yaml
  - scan.yaml
  - services.yaml
  - sink-bindings.yaml
  - sources.yaml
  - triggers.yaml
  - uninstaller.yaml
configurations:
  - kustomize-config.yaml
configMapGenerator:
  - name: raywarden
    literals:
      - RAYWARDEN_NAMESPACE=raywarden-system
      - RAYWARDEN_IMAGE=raywarden
    options:
      # Each change gives it a new name. The earlier revisions still start from the earlier one.
      annotations:
        argocd.argoproj.io/sync-options: Prune=false
        argocd.argoproj.io/compare-options: IgnoreExtraneous
        kustomize.toolkit.fluxcd.io/prune: disabled
