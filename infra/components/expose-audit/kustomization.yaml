# Gives audit_ingress a public route, for Pub/Sub push or a control plane outside the cluster's
# network. List it after the audit component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {group: serving.knative.dev, kind: Service, name: audit-ingress}
    patch: |
      - {op: remove, path: /metadata/labels/networking.knative.dev~1visibility}
