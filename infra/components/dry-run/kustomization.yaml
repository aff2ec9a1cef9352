# The functions only log what they would do, so nobody would let KubeRay's cleanup Job run.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: raywarden
    behavior: merge
    literals:
      - RAYWARDEN_DRY_RUN=true
patches:
  - target: {kind: ValidatingAdmissionPolicyBinding, name: raywarden-kuberay-job}
    patch: |
      $patch: delete
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingAdmissionPolicyBinding
      metadata: {name: raywarden-kuberay-job}
