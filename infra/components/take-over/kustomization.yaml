# For an operator whose ENABLE_GCS_FT_REDIS_CLEANUP you cannot set to false.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
configMapGenerator:
  - name: raywarden
    behavior: merge
    literals:
      - RAYWARDEN_TAKE_OVER=true
