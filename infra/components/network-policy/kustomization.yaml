# Lets only Knative, its gateway and Prometheus reach raywarden's pods.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
