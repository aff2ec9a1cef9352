# raywarden.dev/next-start=fresh. A head pod is refused while a deleted cluster, its owner or its
# claim holds the same storage namespace in the pod's own namespace. KubeRay tries a refused pod again.
# Each hold names its own end, which the new pod's creation time is compared with, so none needs
# raywarden to be running. A policy has one kind of parameter, hence the four.
apiVersion: v1
kind: List
items:
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: raywarden-fresh-start-raycluster
    spec:
      paramKind: {apiVersion: ray.io/v1, kind: RayCluster}
      # An API server that has just started may not know any CRD for 30 s. This one then refuses
      # every head, which closes the gap for all four. The others' CRDs may be missing for longer.
      # Kubernetes 1.34 did so after 5 of 30 restarts: kubernetes/kubernetes#124237.
      failurePolicy: Fail
      matchConstraints: &heads
        objectSelector:
          matchLabels: {ray.io/node-type: head}
        resourceRules:
          - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      matchConditions: &departing
        - name: waits-for-its-cleanup
          expression: >-
            has(params.metadata.deletionTimestamp) && has(params.metadata.finalizers) &&
            'raywarden.dev/redis-cleanup' in params.metadata.finalizers
      variables: &marked
        # An injected proxy may be first. Ray's container is the one with KubeRay's variables.
        - &ray
          name: ray
          expression: >-
            ['KUBERAY_GEN_RAY_START_CMD', 'RAY_USAGE_STATS_KUBERAY_IN_USE', 'RAY_external_storage_namespace']
            .map(sign, object.spec.containers.filter(c, c.?env.orValue([]).exists(e, e.name == sign)))
            .filter(found, size(found) > 0)
        - &named
          name: named
          expression: >-
            size(variables.ray) == 0 ? [] :
            variables.ray[0][0].env.filter(e, e.name == 'RAY_external_storage_namespace')
        # A name that only the kubelet can work out may be any.
        - &unknown
          name: isUnknown
          expression: >-
            variables.named.exists(e, has(e.valueFrom) || e.?value.orValue('').contains('$'))
        - &storages
          name: storages
          expression: >-
            size(variables.named) > 0 ? variables.named.map(e, e.?value.orValue('')) : ['default']
        - name: notes
          expression: "has(params.metadata.annotations) ? params.metadata.annotations : {}"
        # The user's own annotation counts too, in case it was set just before the deletion.
        - name: seconds
          expression: >-
            'raywarden.dev/head-hold-seconds' in variables.notes ?
            string(variables.notes['raywarden.dev/head-hold-seconds']) :
            'raywarden.dev/next-start' in variables.notes &&
            string(variables.notes['raywarden.dev/next-start']).trim().lowerAscii() == 'fresh' ?
            '300' : '0'
      validations: &until-the-deadline
        - expression: >-
            !('raywarden.dev/storage-namespaces' in variables.notes) ||
            !variables.seconds.matches('^[0-9]{1,9}$') || !(variables.isUnknown ||
            string(variables.notes['raywarden.dev/storage-namespaces']).split('@').exists(
            s, s in variables.storages)) || variables.seconds == '0' ||
            timestamp(object.metadata.creationTimestamp) >=
            timestamp(params.metadata.deletionTimestamp) + duration(variables.seconds + 's')
          messageExpression: >-
            'raywarden holds this head until the Redis state of the deleted ' + string(params.kind) +
            ' ' + string(params.metadata.name) + ' is purged (raywarden.dev/next-start=fresh)'
          reason: Forbidden
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: raywarden-fresh-start-raycluster
    spec:
      policyName: raywarden-fresh-start-raycluster
      validationActions: [Deny]
      paramRef: &pinned
        selector:
          matchLabels: {raywarden.dev/pinned: "true"}
        parameterNotFoundAction: Allow
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: raywarden-fresh-start-rayservice
    spec:
      paramKind: {apiVersion: ray.io/v1, kind: RayService}
      failurePolicy: Ignore
      matchConstraints: *heads
      matchConditions: *departing
      variables: *marked
      validations: *until-the-deadline
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: raywarden-fresh-start-rayservice
    spec:
      policyName: raywarden-fresh-start-rayservice
      validationActions: [Deny]
      paramRef: *pinned
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: raywarden-fresh-start-rayjob
    spec:
      paramKind: {apiVersion: ray.io/v1, kind: RayJob}
      failurePolicy: Ignore
      matchConstraints: *heads
      matchConditions: *departing
      variables: *marked
      validations: *until-the-deadline
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: raywarden-fresh-start-rayjob
    spec:
      policyName: raywarden-fresh-start-rayjob
      validationActions: [Deny]
      paramRef: *pinned
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: raywarden-fresh-start-redisclaim
    spec:
      paramKind: {apiVersion: raywarden.dev/v1alpha1, kind: RedisClaim}
      failurePolicy: Ignore
      matchConstraints: *heads
      matchConditions:
        - name: is-a-neighbours-head
          expression: >-
            params.spec.cluster.namespace == request.namespace &&
            !object.metadata.?ownerReferences.orValue([]).exists(
            o, o.uid == params.spec.cluster.uid)
      variables: [*ray, *named, *unknown, *storages]
      validations:
        - expression: >-
            params.spec.namespaceUID != dyn(namespaceObject).metadata.uid ||
            !(variables.isUnknown || params.spec.storageNamespace in variables.storages) ||
            timestamp(object.metadata.creationTimestamp) >= timestamp(params.status.holdsHeadsUntil)
          messageExpression: >-
            'raywarden holds this head until the Redis state of the deleted RayCluster ' +
            string(params.spec.cluster.name) + ' is purged (raywarden.dev/next-start=fresh)'
          reason: Forbidden
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: raywarden-fresh-start-redisclaim
    spec:
      policyName: raywarden-fresh-start-redisclaim
      validationActions: [Deny]
      paramRef:
        namespace: raywarden-system
        selector:
          matchLabels: {raywarden.dev/holds-heads: "true"}
        parameterNotFoundAction: Allow
