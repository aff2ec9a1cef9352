apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: raywarden-system
labels:
  - pairs: {app.kubernetes.io/part-of: raywarden}
resources:
  - job.yaml
