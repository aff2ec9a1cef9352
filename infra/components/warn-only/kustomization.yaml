# For a gentle rollout: a worker-group removal gets a warning instead of a refusal.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ValidatingAdmissionPolicyBinding, name: raywarden-worker-groups}
    patch: |
      - {op: replace, path: /spec/validationActions, value: [Warn]}
