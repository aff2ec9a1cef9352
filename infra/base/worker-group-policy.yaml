# The same rule as functions/raywarden/worker_groups/verdict.py. A test holds the two equal.
#
# `name in list` is charged by the list's length, which passes CEL's cost limit short of 1,000
# groups; through dyn() it is charged once. Should an expression fail all the same, the edit goes
# through and worker_group_guard reports it: an edit that removes no group is never refused.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: raywarden-worker-groups
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [ray.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [rayclusters]
  variables:
    - name: before
      expression: oldObject.?spec.?workerGroupSpecs.orValue([]).map(g, g.?groupName.orValue(''))
    - name: after
      expression: object.?spec.?workerGroupSpecs.orValue([]).map(g, g.?groupName.orValue(''))
    - name: consented
      expression: >-
        object.metadata.?annotations[?'raywarden.dev/allow-worker-group-removal'].orValue('')
        .split(',').map(name, name.trim().lowerAscii()).filter(name, name != '')
    - name: refused
      expression: >-
        variables.before.filter(name,
        !(name in dyn(variables.after)) && !(name.lowerAscii() in dyn(variables.consented)))
    - name: recreates
      expression: object.?spec.?upgradeStrategy.?type.orValue('') == 'Recreate'
    # Refusing KubeRay's in-place update would stop it reconciling that RayService for good.
    - name: byOperator
      expression: >-
        request.userInfo.username.startsWith('system:') &&
        oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'RayService')
    - name: names
      expression: variables.refused.map(name, string(name)).join(', ')
  validations:
    - expression: variables.recreates || variables.byOperator || size(variables.refused) == 0
      reason: Forbidden
      message: >-
        Removing a worker group would leave its pods running and put the Ray autoscaler in a crash
        loop. Scale it to zero, or name it in raywarden.dev/allow-worker-group-removal.
      messageExpression: >-
        'Removing worker groups [' +
        (size(variables.names) > 1000 ? variables.names.substring(0, 1000) + '...' : variables.names) +
        '] from RayCluster ' + object.metadata.name + ' would leave their pods running ' +
        'and put the Ray autoscaler in a crash loop. Keep each group and scale it to zero ' +
        '(replicas, minReplicas and maxReplicas), or name it in the annotation ' +
        'raywarden.dev/allow-worker-group-removal to have its pods deleted.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: raywarden-worker-groups
spec:
  policyName: raywarden-worker-groups
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: raywarden-ignored-worker-groups
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [ray.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [rayservices, rayjobs]
  variables:
    - name: isService
      expression: object.kind == 'RayService'
    - name: before
      expression: >-
        (variables.isService ? oldObject.?spec.?rayClusterConfig : oldObject.?spec.?rayClusterSpec)
        .?workerGroupSpecs.orValue([]).map(g, g.?groupName.orValue(''))
    - name: after
      expression: >-
        (variables.isService ? object.?spec.?rayClusterConfig : object.?spec.?rayClusterSpec)
        .?workerGroupSpecs.orValue([]).map(g, g.?groupName.orValue(''))
    - name: removed
      expression: variables.before.filter(name, !(name in dyn(variables.after)))
    - name: isIgnored
      expression: >-
        variables.isService ? object.?spec.?upgradeStrategy.?type.orValue('') == 'None' :
        oldObject.?status.?jobDeploymentStatus.orValue('') in ['Initializing', 'Waiting', 'Running']
    - name: names
      expression: variables.removed.map(name, string(name)).join(', ')
  validations:
    - expression: "!variables.isIgnored || size(variables.removed) == 0"
      message: KubeRay ignores the removal of a worker group here. Its pods keep running.
      messageExpression: >-
        'KubeRay ignores the removal of worker groups [' +
        (size(variables.names) > 1000 ? variables.names.substring(0, 1000) + '...' : variables.names) +
        '] from ' + object.kind + ' ' + object.metadata.name + ', because ' +
        (variables.isService ? 'its upgrade strategy is None' : 'its cluster is already running') +
        '. Their pods keep running.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: raywarden-ignored-worker-groups
spec:
  policyName: raywarden-ignored-worker-groups
  validationActions: [Warn]
