# RBAC cannot limit a patch to finalizers and labels. This does: whoever could edit a Ray object's
# spec could run any image in its namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: raywarden-metadata-only
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [ray.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [rayclusters, rayservices, rayjobs]
  matchConditions:
    - name: is-raywarden
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:raywarden-' +
        '(finalizer-cleanup|cleanup-deadline|worker-group-guard|uninstaller)$')
  variables:
    - name: cleanupFinalizers
      expression: "['raywarden.dev/redis-cleanup', 'ray.io/gcs-ft-redis-cleanup-finalizer']"
    # A mutating policy may edit the spec during our write, and no deletion may hang on that.
    - name: isRelease
      expression: >-
        has(oldObject.metadata.deletionTimestamp) &&
        oldObject.metadata.?finalizers.orValue([]).exists(f, f in variables.cleanupFinalizers) &&
        !object.metadata.?finalizers.orValue([]).exists(f, f in variables.cleanupFinalizers)
  validations:
    - expression: object.metadata.generation == oldObject.metadata.generation || variables.isRelease
      message: raywarden may change only the metadata of a Ray object
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: raywarden-metadata-only
spec:
  policyName: raywarden-metadata-only
  validationActions: [Deny]
