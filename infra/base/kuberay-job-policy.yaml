# KubeRay's cleanup Job purges a storage namespace whoever else needs it, a second after the head has
# gone. This refuses it, with no function running, until raywarden labels the cluster with its UID.
# The operator tries a refused Job again, so the policy fails closed, also while an API server that
# has just started cannot yet read its parameters.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: raywarden-kuberay-job
spec:
  paramKind: {apiVersion: ray.io/v1, kind: RayCluster}
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchLabels: {ray.io/node-type: redis-cleanup}
      # raywarden's placeholder, which makes no pod.
      matchExpressions:
        - {key: raywarden.dev/kuberay-job, operator: DoesNotExist}
    resourceRules:
      - {apiGroups: [batch], apiVersions: ["*"], operations: [CREATE], resources: [jobs]}
  matchConditions:
    - name: is-this-clusters
      expression: >-
        object.metadata.?ownerReferences.orValue([]).exists(o, o.uid == params.metadata.uid)
  variables:
    - name: labels
      expression: "has(params.metadata.labels) ? params.metadata.labels : {}"
    - name: isClaimed
      expression: >-
        'raywarden.dev/claimed' in variables.labels || (has(params.metadata.finalizers) &&
        'raywarden.dev/redis-cleanup' in params.metadata.finalizers)
    # These two are for a cluster that no function has seen yet.
    - name: asksForSomething
      expression: >-
        has(params.metadata.annotations) &&
        params.metadata.annotations.exists(key, string(key).lowerAscii().contains('raywarden'))
    - name: isPinned
      expression: >-
        object.spec.template.spec.containers.exists(c, c.?env.orValue([]).exists(e,
        e.name == 'RAY_external_storage_namespace' && e.?value.orValue('') != params.metadata.uid))
  validations:
    - expression: >-
        !(variables.isClaimed || variables.asksForSomething || variables.isPinned) ||
        ('raywarden.dev/kuberay-job' in variables.labels &&
        variables.labels['raywarden.dev/kuberay-job'] == params.metadata.uid)
      message: >-
        raywarden holds this Job back until it has asked who needs the Redis state. Nothing needs
        doing: raywarden purges the state itself, or lets this Job run
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: raywarden-kuberay-job
spec:
  policyName: raywarden-kuberay-job
  validationActions: [Deny]
  paramRef:
    # Every cluster in the Job's namespace. Applied over itself, a bare {} could become null.
    selector: {matchExpressions: []}
    parameterNotFoundAction: Allow
