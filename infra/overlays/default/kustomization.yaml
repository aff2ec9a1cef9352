# A starting point for GitOps. Set the image in both places: the cleanup Job is made at run time.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: raywarden-system
labels:
  - pairs: {app.kubernetes.io/part-of: raywarden}
resources:
  - ../../base
images:
  - {name: raywarden, newName: registry.example/raywarden, newTag: 0.1.0}
configMapGenerator:
  - name: raywarden
    behavior: merge
    literals:
      - RAYWARDEN_IMAGE=registry.example/raywarden:0.1.0
