# One Deployment in place of every Knative object. List it last. It replaces the components audit
# (use standalone-audit), pubsub-pull and pubsub-publisher (their settings are enough), and excludes
# event-policy, existing-broker and expose-audit. With `namespaced`, apply infra/tenant-standalone.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - standalone.yaml
patches:
  - target: {group: '.*\.knative\.dev'}
    patch: &delete |
      $patch: delete
      apiVersion: v1
      kind: Any
      metadata: {name: any}
  - target: {kind: ConfigMap, name: raywarden-channel}
    patch: *delete
  - target:
      kind: ServiceAccount
      name: raywarden-(cleanup-deadline|worker-group-guard|serve-config|source|sweep)
    patch: *delete
  # All but the uninstaller's.
  - target: {kind: "(Cluster)?RoleBinding", labelSelector: "!raywarden.dev/keep"}
    patch: |
      - op: replace
        path: /subjects
        value: [{kind: ServiceAccount, name: raywarden-finalizer-cleanup}]
