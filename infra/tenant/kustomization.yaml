# What each chosen namespace grants raywarden under the `namespaced` component.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/part-of: raywarden}
resources:
  - role-bindings.yaml
