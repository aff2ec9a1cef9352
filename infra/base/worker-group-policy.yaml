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
    - name: autoscaled
      expression: oldObject.?spec.?enableInTreeAutoscaling.orValue(false)
    - name: after
      expression: object.?spec.?workerGroupSpecs.orValue([]).map(g, g.?groupName.orValue(''))
    # Without those that were held at zero.
    - name: removed
      expression: >-
        oldObject.?spec.?workerGroupSpecs.orValue([]).filter(g,
        !(g.?groupName.orValue('') in dyn(variables.after)) &&
        g.?maxReplicas.orValue(1) != 0 && !g.?suspend.orValue(false) &&
        (variables.autoscaled || g.?replicas.orValue(1) != 0 || g.?minReplicas.orValue(0) != 0)
        ).map(g, g.?groupName.orValue(''))
    - name: toDelete
      expression: >-
        object.metadata.?annotations[?'raywarden.dev/allow-worker-group-removal'].orValue('')
        .split(',').map(name, name.trim().lowerAscii()).filter(name, name != '')
    - name: toDrain
      expression: >-
        object.metadata.?annotations[?'raywarden.dev/drain-worker-groups'].orValue('')
        .split(',').map(name, name.trim().lowerAscii()).filter(name, name != '')
    # The guard writes these three. They are read from the stored object, which no manifest replaces.
    - name: used
      expression: >-
        oldObject.metadata.?annotations[?'raywarden.dev/used-consent'].orValue('')
        .split(',').map(name, name.trim().lowerAscii()).filter(name, name != '')
    - name: ready
      expression: >-
        oldObject.metadata.?annotations[?'raywarden.dev/ready-to-drain'].orValue('')
        .split(',').map(name, name.trim().lowerAscii()).filter(name, name != '')
    - name: draining
      expression: >-
        oldObject.metadata.?annotations[?'raywarden.dev/draining'].orValue('')
        .split(',').map(name, name.trim().lowerAscii()).filter(name, name != '')
    - name: before
      expression: oldObject.?spec.?workerGroupSpecs.orValue([]).map(g, g.?groupName.orValue(''))
    - name: returned
      expression: >-
        size(variables.draining) == 0 ? [] : variables.after.filter(name,
        name.lowerAscii() in dyn(variables.draining) && !(name in dyn(variables.before)))
    - name: drained
      expression: >-
        variables.removed.filter(name, name.lowerAscii() in dyn(variables.toDrain) &&
        !(('drain:' + name.lowerAscii()) in dyn(variables.used)))
    - name: refused
      expression: >-
        variables.removed.filter(name, !(name in dyn(variables.drained)) &&
        !(name.lowerAscii() in dyn(variables.toDelete) &&
        !(('delete:' + name.lowerAscii()) in dyn(variables.used))))
    - name: v2Settings
      expression: >-
        oldObject.?spec.?headGroupSpec.?template.?spec.?containers[?0].?env.orValue([])
        .filter(e, e.name == 'RAY_enable_autoscaler_v2').map(e, e.?value.orValue('').lowerAscii())
    - name: isV1
      expression: >-
        variables.autoscaled && (
        oldObject.spec.?autoscalerOptions.?version.orValue('') != '' ?
        oldObject.spec.autoscalerOptions.version != 'v2' :
        size(variables.v2Settings) > 0 ?
        !(variables.v2Settings[size(variables.v2Settings) - 1] in ['1', 'true']) :
        !oldObject.spec.?rayVersion.orValue('').matches('^(2[.](4[7-9]|[5-9][0-9]|[0-9]{3})|[3-9][.])'))
    - name: recreates
      expression: object.?spec.?upgradeStrategy.?type.orValue('') == 'Recreate'
    # Refusing KubeRay's in-place update would stop it reconciling that RayService for good.
    - name: byOperator
      expression: >-
        request.userInfo.username.startsWith('system:') &&
        oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'RayService')
    - name: suspended
      expression: >-
        object.?spec.?suspend.orValue(false) || object.?spec.?idleSuspend.orValue(false) ||
        ((oldObject.?spec.?suspend.orValue(false) || oldObject.?spec.?idleSuspend.orValue(false)) &&
        oldObject.?status.?state.orValue('') == 'suspended')
    - name: early
      expression: variables.drained.filter(name, variables.isV1 && !(name.lowerAscii() in dyn(variables.ready)))
    - name: oldSlices
      expression: oldObject.?spec.?workerGroupSpecs.orValue([]).filter(g, g.?numOfHosts.orValue(1) > 1)
    - name: oldSliceNames
      expression: variables.oldSlices.map(g, g.?groupName.orValue(''))
    - name: earlySlices
      expression: variables.early.filter(name, name in dyn(variables.oldSliceNames))
    - name: oldToDrain
      expression: >-
        oldObject.metadata.?annotations[?'raywarden.dev/drain-worker-groups'].orValue('')
        .split(',').map(name, name.trim().lowerAscii()).filter(name, name != '')
    - name: oldGatedSlices
      expression: >-
        variables.oldSlices.filter(g,
        g.?template.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'raywarden.dev/drain')
        ).map(g, g.?groupName.orValue('')).filter(name, name.lowerAscii() in dyn(variables.oldToDrain))
    # The multi-host groups for which this change is the first step under autoscaler v1.
    - name: gatedSlices
      expression: >-
        size(variables.toDrain) == 0 || !variables.isV1 ? [] :
        object.?spec.?workerGroupSpecs.orValue([]).filter(g, g.?numOfHosts.orValue(1) > 1 &&
        g.?template.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'raywarden.dev/drain')
        ).map(g, g.?groupName.orValue('')).filter(name,
        name.lowerAscii() in dyn(variables.toDrain) && !(name in dyn(variables.oldGatedSlices)))
    # At most one refusal applies.
    - name: refusal
      expression: >-
        variables.byOperator ? '' :
        size(variables.returned) > 0 ? 'returned' :
        size(variables.gatedSlices) > 0 ? 'slices' :
        variables.suspended ? '' :
        variables.recreates ? (size(variables.drained) > 0 ? 'recreates' : '') :
        size(variables.refused) > 0 ? 'no consent' :
        size(variables.earlySlices) > 0 ? 'slices' :
        size(variables.early) > 0 ? 'early' : ''
    # The groups that it is about.
    - name: denied
      expression: >-
        variables.refusal == 'returned' ? variables.returned :
        variables.refusal == 'recreates' ? variables.drained :
        variables.refusal == 'no consent' ? variables.refused :
        variables.refusal == 'early' ? variables.early :
        variables.refusal != 'slices' ? [] :
        size(variables.gatedSlices) > 0 ? variables.gatedSlices : variables.earlySlices
    - name: joined
      expression: variables.denied.map(name, string(name)).join(', ')
    - name: names
      expression: >-
        '[' + (size(variables.joined) > 1000 ? variables.joined.substring(0, 1000) + '...' : variables.joined) + ']'
    # People paste these into a shell.
    - name: words
      expression: >-
        size(variables.joined) <= 1000 &&
        variables.denied.all(name, name.matches('^[A-Za-z0-9][A-Za-z0-9._-]*$')) ?
        variables.denied.map(name, string(name)) : ['NAME']
    - name: target
      expression: "'-n ' + request.namespace + ' ' + request.name"
    - name: command
      expression: "'raywarden drain ' + variables.target + ' ' + variables.words.join(' ')"
  validations:
    - expression: variables.refusal != 'no consent'
      reason: Forbidden
      message: >-
        Removing a worker group would leave its pods running and put the Ray autoscaler in a crash
        loop. Name it in raywarden.dev/drain-worker-groups, or run raywarden drain.
      messageExpression: >-
        'Removing worker groups ' + variables.names + ' from RayCluster ' + request.name +
        ' would leave their pods running and put the Ray autoscaler in a crash loop. ' +
        'To let their work finish first, add the annotation raywarden.dev/drain-worker-groups: "' +
        variables.words.join(',') + '" to this change, or run: ' + variables.command + '. ' +
        'To delete their pods at once, name them in raywarden.dev/allow-worker-group-removal instead.' +
        (variables.denied.exists(name,
        name.lowerAscii() in dyn(variables.toDrain) || name.lowerAscii() in dyn(variables.toDelete)) ?
        ' The consent that is there was used by an earlier group of the same name. To give it ' +
        'again, run: kubectl annotate raycluster ' + variables.target + ' raywarden.dev/used-consent-' : '')
    - expression: variables.refusal != 'early'
      reason: Forbidden
      message: Ray's autoscaler v1 would stop the group's nodes before they have drained. Run raywarden drain.
      messageExpression: >-
        "Ray's autoscaler v1 would stop the nodes of worker groups " + variables.names +
        ' before they have drained. Run: ' + variables.command + '. Or take two steps: first keep ' +
        'the groups, with the annotation raywarden.dev/drain-worker-groups and with schedulingGates: ' +
        '[{name: raywarden.dev/drain}] in their pod template; then remove them once the ' +
        'annotation raywarden.dev/ready-to-drain names them.'
    - expression: variables.refusal != 'recreates'
      reason: Forbidden
      message: A worker group cannot be drained under the Recreate strategy.
      messageExpression: >-
        'Worker groups ' + variables.names + ' cannot be drained, because the Recreate strategy ' +
        'would replace every pod of RayCluster ' + request.name + ' at once. Set ' +
        'upgradeStrategy.type to None in this change, or take them out of raywarden.dev/drain-worker-groups.'
    - expression: variables.refusal != 'slices'
      reason: Forbidden
      message: A worker group with several hosts cannot be drained under autoscaler v1.
      messageExpression: >-
        'Worker groups ' + variables.names + ' have several hosts, and cannot be drained under ' +
        'autoscaler v1: their pods must be hidden from it one by one, and KubeRay would delete the ' +
        'rest of each slice. Use autoscaler v2, or wait until they are idle and name them in ' +
        'raywarden.dev/allow-worker-group-removal.'
    - expression: variables.refusal != 'returned'
      reason: Forbidden
      message: A worker group cannot come back until its drain has ended.
      messageExpression: >-
        'Worker groups ' + variables.names + ' are being drained, which Ray cannot undo: their pods ' +
        'would look ready and take no work. Add them again once the drain has ended, or under ' +
        'other names. If a GitOps tool is putting them back, remove them in its source. To see ' +
        'what the drain waits for, run: raywarden explain ' + variables.target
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: raywarden-drain-needs-a-cluster
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [ray.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [rayservices, rayjobs]
  matchConditions:
    - name: asks-for-a-drain
      expression: object.metadata.?annotations[?'raywarden.dev/drain-worker-groups'].hasValue()
  variables:
    - name: isService
      expression: object.kind == 'RayService'
    - name: named
      expression: >-
        object.metadata.annotations['raywarden.dev/drain-worker-groups']
        .split(',').map(name, name.trim().lowerAscii()).filter(name, name != '')
    - name: namedBefore
      expression: >-
        oldObject.metadata.?annotations[?'raywarden.dev/drain-worker-groups'].orValue('')
        .split(',').map(name, name.trim().lowerAscii())
    - name: before
      expression: >-
        (variables.isService ? oldObject.?spec.?rayClusterConfig : oldObject.?spec.?rayClusterSpec)
        .?workerGroupSpecs.orValue([]).map(g, g.?groupName.orValue(''))
    - name: after
      expression: >-
        (variables.isService ? object.?spec.?rayClusterConfig : object.?spec.?rayClusterSpec)
        .?workerGroupSpecs.orValue([]).map(g, g.?groupName.orValue(''))
  validations:
    # An annotation that is already there must not stop other writes, a finalizer's removal least.
    - expression: >-
        oldObject == null ? size(variables.named) == 0 :
        variables.named.all(name, name in dyn(variables.namedBefore)) &&
        variables.before.all(name, name in dyn(variables.after) || !(name.lowerAscii() in dyn(variables.named)))
      reason: Forbidden
      message: raywarden.dev/drain-worker-groups works only on a RayCluster.
      messageExpression: >-
        'raywarden.dev/drain-worker-groups works only on a RayCluster, so take it off ' + object.kind +
        ' ' + object.metadata.name + '. When a worker group is removed here, KubeRay ' +
        (variables.isService ?
        'moves the service to a new cluster and deletes the old one with whatever runs there, ' +
        'or does nothing if the upgrade strategy is None' :
        'does nothing to a cluster that is already running') + '.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: raywarden-drain-needs-a-cluster
spec:
  policyName: raywarden-drain-needs-a-cluster
  validationActions: [Deny]
---
# RBAC cannot limit a patch to labels and annotations. This does: whoever could edit a pod's spec
# could run any image in it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: raywarden-pod-metadata-only
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods]
  matchConditions:
    - name: is-raywarden
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:raywarden-' +
        '(finalizer-cleanup|worker-group-guard|uninstaller)$')
  validations:
    - expression: >-
        object.spec == oldObject.spec &&
        (oldObject.metadata.?labels[?'ray.io/node-type'].orValue('') == 'worker' ||
        oldObject.metadata.?labels[?'raywarden.dev/cleanup-job'].hasValue())
      message: raywarden may change only the metadata of a Ray worker pod, or of its own Job's
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: raywarden-pod-metadata-only
spec:
  policyName: raywarden-pod-metadata-only
  validationActions: [Deny]
