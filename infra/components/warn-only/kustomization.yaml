# For a gentle rollout: a worker-group removal or a misspelt annotation gets a warning, not a refusal.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ValidatingAdmissionPolicyBinding, name: raywarden-(worker-groups|annotations)}
    patch: |
      - {op: replace, path: /spec/validationActions, value: [Warn]}
