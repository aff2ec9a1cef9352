# A wish that raywarden would not understand is refused, with the right spelling.
#
# Only what a request adds or changes is judged, so an object that already has such a slip can still
# be edited, released and deleted. Should an expression fail, the request goes through.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: raywarden-annotations
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [ray.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [rayclusters, rayservices, rayjobs]
  matchConditions:
    # It was judged on the owner. A refusal would stop KubeRay reconciling that owner for good.
    - name: is-no-copy-of-an-owners
      expression: >-
        !(object.metadata.?ownerReferences.orValue([]).exists(
        owner, owner.kind in ['RayService', 'RayJob', 'RayCronJob']) &&
        (request.operation == 'CREATE' || request.userInfo.username.startsWith('system:')))
    # It puts back what the user had written.
    - name: is-not-raywarden
      expression: >-
        !request.userInfo.username.matches('^system:serviceaccount:[^:]+:raywarden-' +
        '(finalizer-cleanup|cleanup-deadline|worker-group-guard|uninstaller)$')
    # A mutating policy may add a key to any write, and no deletion may hang on that.
    - name: is-no-release
      expression: >-
        !has(object.metadata.deletionTimestamp) || request.operation == 'CREATE' ||
        size(object.metadata.?finalizers.orValue([])) >= size(oldObject.metadata.?finalizers.orValue([]))
  variables:
    # The known keys: what users write, raywarden's own annotations, and its labels. A test holds
    # the three lists equal to the code's.
    - name: choices
      expression: >-
        ['raywarden.dev/cleanup', 'raywarden.dev/cleanup-route', 'raywarden.dev/retain-for',
        'raywarden.dev/next-start', 'raywarden.dev/key-ttl', 'raywarden.dev/serve-config',
        'raywarden.dev/allow-worker-group-removal', 'raywarden.dev/drain-worker-groups',
        'raywarden.dev/drain-timeout', 'ray.io/gcs-ft-deletion-timeout']
    - name: marks
      expression: >-
        ['raywarden.dev/cluster', 'raywarden.dev/storage-namespaces', 'raywarden.dev/head-hold-seconds',
        'raywarden.dev/waits-for', 'raywarden.dev/used-consent', 'raywarden.dev/ready-to-drain',
        'raywarden.dev/draining']
    - name: labels
      expression: >-
        ['raywarden.dev/claimed', 'raywarden.dev/pinned', 'raywarden.dev/request',
        'raywarden.dev/cleanup-job', 'raywarden.dev/worker-groups', 'raywarden.dev/credentials',
        'raywarden.dev/hidden-from', 'raywarden.dev/kuberay-job']
    # In lower case: any name in our domain under any ending; or one of our names after something
    # like our domain, or in KubeRay's. Other keys that mention raywarden are their owners' business.
    - name: likeOurs
      expression: >-
        '^raywarden([.][a-z]+)?/|^ray[.]io/(clean[-_]?up|retain([-_]?for)?)$|' +
        '^([a-z0-9-]+[.])*(ray[-_.]?wa[a-z]{2,5}|ray[-_.]?[a-z]{1,3}den|[arye]{2,4}[-_.]?warden)' +
        '([.-][a-z0-9.-]*)?[/._-](clean|retain|drain|next.?start|key.?ttl|serve.?config|allow.?worker)'
    - name: field
      expression: "object.kind == 'RayService' ? 'rayClusterConfig' : 'rayClusterSpec'"
    - name: before
      expression: "request.operation == 'CREATE' ? dyn({'metadata': {}}) : dyn(oldObject)"
    - name: spec
      expression: >-
        (object.kind == 'RayCluster' ? object.?spec : object.?spec[?variables.field]).orValue({})
    - name: oldSpec
      expression: >-
        (object.kind == 'RayCluster' ? variables.before.?spec :
        variables.before.?spec[?variables.field]).orValue({})
    - name: notes
      expression: object.metadata.?annotations.orValue({})
    - name: oldNotes
      expression: variables.before.metadata.?annotations.orValue({})
    - name: written
      expression: >-
        variables.notes.filter(key, !(key in variables.oldNotes) ||
        variables.oldNotes[key] != variables.notes[key])
    - name: unknown
      expression: >-
        variables.written.filter(key, !(key in variables.choices) && !(key in variables.marks) &&
        key.lowerAscii().matches(variables.likeOurs))
    - name: asLabels
      expression: >-
        object.metadata.?labels.orValue({}).filter(key,
        variables.before.metadata.?labels[?key] != object.metadata.?labels[?key] &&
        !(key in variables.labels) &&
        (key in variables.choices || key.lowerAscii().matches(variables.likeOurs)))
    # The only metadata inside a cluster's spec is that of its pods, where nobody reads it.
    - name: pod
      expression: variables.spec.?headGroupSpec.?template.?metadata.?annotations.orValue({})
    - name: onThePod
      expression: >-
        variables.pod.filter(key, key.lowerAscii().matches(variables.likeOurs) &&
        variables.oldSpec.?headGroupSpec.?template.?metadata.?annotations[?key] != variables.pod[?key])
    - name: slips
      expression: variables.unknown + variables.asLabels + variables.onThePod
    # The first slip's name, without its domain and punctuation.
    - name: word
      expression: >-
        string(variables.slips[0]).lowerAscii().find('[^/]*$').replace('-', '').replace('_', '')
        .replace('.', '').replace('raywardendev', '').replace('raywarden', '')
    - name: same
      expression: >-
        variables.choices.filter(key, key.split('/')[1].replace('-', '') == variables.word)
    - name: similar
      expression: >-
        variables.choices.filter(key, size(variables.word) >= 3 &&
        key.split('/')[1].replace('-', '').contains(variables.word.substring(0, 3)))
    - name: advice
      expression: >-
        size(variables.same) > 0 ? string(variables.same[0]) :
        variables.word.matches('^(ret|keep)') ?
        'raywarden.dev/cleanup: retain, or raywarden.dev/retain-for: DURATION' :
        (size(variables.similar) > 0 ? variables.similar : variables.choices)
        .map(key, string(key)).join(' or ')
    # The same rule as functions/raywarden/platform/times.py. A test holds the two equal.
    - name: ambiguous
      expression: >-
        ['raywarden.dev/retain-for', 'raywarden.dev/key-ttl', 'raywarden.dev/drain-timeout'].filter(key,
        key in variables.written &&
        string(variables.notes[key]).trim().matches('^([0-9]{1,9}([.][0-9]{1,9})?[wdhmsWDHMS]){1,32}$') &&
        string(variables.notes[key]).trim().matches('^[0-9.]+M$|[mM].*[wdhmWDHM]'))
    - name: duration
      expression: string(variables.notes[variables.ambiguous[0]]).trim()
    # Before and after: whether state is asked to stay on a volume that goes with its cluster.
    - name: losesVolume
      expression: >-
        [[variables.oldNotes, variables.oldSpec], [variables.notes, variables.spec]].map(each,
        each[1].?gcsFaultToleranceOptions.?backend.orValue('') == 'rocksdb' &&
        each[1].gcsFaultToleranceOptions.?storage.?claimName.orValue('') == '' &&
        each[1].gcsFaultToleranceOptions.?storage.?deletionPolicy.orValue('') != 'Retain' &&
        (string(each[0][?'raywarden.dev/cleanup'].orValue('')).trim().lowerAscii().startsWith('retain') ||
        ('raywarden.dev/retain-for' in each[0] &&
        !(string(each[0][?'raywarden.dev/cleanup'].orValue('')).trim().lowerAscii() in
        ['best-effort', 'strict']))))
  validations:
    - expression: size(variables.slips) == 0
      reason: Forbidden
      message: A key looks like one of raywarden's annotations, but raywarden would not read it.
      messageExpression: >-
        'raywarden would not read ' + (size(variables.unknown) > 0 ? 'the annotation ' :
        size(variables.asLabels) > 0 ? 'the label ' : "the head pod's annotation ") +
        string(variables.slips[0]) + '. Annotate the ' + string(object.kind) + ' itself with ' +
        variables.advice
    - expression: size(variables.ambiguous) == 0
      reason: Forbidden
      message: A duration could mean minutes or months. Write minutes as 90m, and a month as 30d.
      messageExpression: >-
        string(variables.ambiguous[0]) + ': ' + variables.duration +
        ' could mean minutes or months. Write ' + (variables.duration.matches('^[0-9]+M$') ?
        variables.duration.lowerAscii() + ' for minutes, or ' +
        string(int(variables.duration.replace('M', '')) * 30) + 'd for months' :
        'the largest unit first, minutes as 90m, and a month as 30d')
    - expression: >-
        !variables.losesVolume[1] || (variables.losesVolume[0] &&
        !('raywarden.dev/cleanup' in variables.written) && !('raywarden.dev/retain-for' in variables.written))
      reason: Forbidden
      message: >-
        raywarden cannot retain state on the rocksdb backend, whose volume is deleted with the cluster.
        Set gcsFaultToleranceOptions.storage.deletionPolicy to Retain, or name a volume of your own in
        storage.claimName
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: raywarden-annotations
spec:
  policyName: raywarden-annotations
  validationActions: [Deny]
