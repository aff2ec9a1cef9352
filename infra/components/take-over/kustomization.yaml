# KubeRay's cleanup Job never runs, not even where raywarden cannot purge.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
configMapGenerator:
  - name: raywarden
    behavior: merge
    literals:
      - RAYWARDEN_TAKE_OVER=true
