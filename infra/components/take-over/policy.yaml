# KubeRay's cleanup Job purges a storage namespace whoever else needs it. The operator keeps trying
# to create the Job until raywarden has removed its finalizer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: raywarden-take-over
spec:
  matchConstraints:
    objectSelector:
      matchLabels: {ray.io/node-type: redis-cleanup}
    resourceRules:
      - apiGroups: [batch]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [jobs]
  validations:
    - expression: "false"
      message: raywarden has taken over the Redis cleanup of Ray clusters, so this Job is not needed
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: raywarden-take-over
spec:
  policyName: raywarden-take-over
  validationActions: [Deny]
