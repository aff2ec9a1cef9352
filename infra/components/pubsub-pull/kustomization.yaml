# GKE audit logs by streaming pull. Needs RAYWARDEN_PUBSUB_SUBSCRIPTION and RAYWARDEN_GKE_CLUSTER.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - audit-pull.yaml
patches:
  - target: {kind: EventPolicy}
    patch: |
      - op: add
        path: /spec/from/-
        value:
          ref: {apiVersion: sources.knative.dev/v1, kind: SinkBinding, name: audit-pull}
