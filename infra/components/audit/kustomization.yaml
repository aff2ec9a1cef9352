# audit_ingress, for the API server's audit webhook and for Pub/Sub push.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - audit-ingress.yaml
patches:
  - target: {kind: EventPolicy}
    patch: |
      - op: add
        path: /spec/from/-
        value:
          ref: {apiVersion: sources.knative.dev/v1, kind: SinkBinding, name: audit-ingress}
