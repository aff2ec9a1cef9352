# infra/tenant, for the one account of the `standalone` component.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../tenant
patches:
  - target: {kind: RoleBinding, labelSelector: "!raywarden.dev/keep"}
    patch: |
      - op: replace
        path: /subjects
        value: [{kind: ServiceAccount, name: raywarden-finalizer-cleanup, namespace: raywarden-system}]
