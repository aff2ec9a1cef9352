# RBAC cannot limit which Jobs and Secrets an account creates. This does: any other Job could run any
# image under any ServiceAccount, and any other Secret could be filled with that account's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: raywarden-own-job
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  # A policy that cannot read its parameters would otherwise refuse everybody's Jobs.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: ["*"], operations: [CREATE], resources: [jobs]}
  matchConditions:
    - name: is-raywarden
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:raywarden-finalizer-cleanup$')
  variables:
    - name: pod
      expression: object.spec.template.spec
    - name: main
      expression: variables.pod.containers[0]
    - name: copiers
      expression: variables.pod.?initContainers.orValue([])
  validations:
    # With any tag, since an earlier revision serves on if an upgrade fails.
    - expression: >-
        size(variables.pod.containers) == 1 && variables.main.image.find('^([^@]*/)?[^/:@]+') ==
        params.data.RAYWARDEN_IMAGE.find('^([^@]*/)?[^/:@]+')
      message: raywarden's Jobs run one container, from the repository of the image in RAYWARDEN_IMAGE
      reason: Forbidden
    # The placeholder has no command, and never a pod.
    - expression: >-
        has(variables.main.command) ?
        variables.main.command in [['raywarden', 'purge'], ['python', '-m', 'raywarden.cli.probe']] :
        !has(variables.main.args) && !has(variables.main.env) && !has(variables.pod.volumes)
      message: raywarden's Jobs run only its purge and its probe
      reason: Forbidden
    # Each of these could make that command run something else.
    - expression: >-
        !has(variables.main.workingDir) && variables.main.?env.orValue([]).all(each,
        each.name.matches('^(REDIS_|RAY_REDIS_|SSL_CERT_|GO_AHEAD_FILE$)')) &&
        variables.main.?volumeMounts.orValue([]).all(each,
        each.mountPath.startsWith('/raywarden-') && !each.mountPath.matches('/[.][.](/|$)'))
      message: raywarden's Jobs take only Redis settings, and mount nothing over their programs
      reason: Forbidden
    # The head's image may be any, so what copies a certificate from it is given nothing.
    - expression: >-
        variables.copiers.all(each, each.?command[?0].orValue('') == 'cp' && !has(each.env) &&
        each.?volumeMounts.orValue([]).all(mount, mount.name == 'raywarden-files')) &&
        variables.pod.?volumes.orValue([]).all(each, each.name != 'raywarden-files' || has(each.emptyDir))
      message: the init containers of raywarden's Jobs only copy certificates
      reason: Forbidden
    - expression: >-
        variables.pod.?automountServiceAccountToken.orValue(true) == false &&
        !variables.pod.?hostNetwork.orValue(false) && !variables.pod.?hostPID.orValue(false) &&
        !variables.pod.?hostIPC.orValue(false) &&
        variables.pod.?volumes.orValue([]).all(each, !has(each.hostPath)) &&
        (variables.pod.containers + variables.copiers).all(each,
        !has(each.envFrom) && !has(each.lifecycle) && !has(each.livenessProbe) &&
        !has(each.readinessProbe) && !has(each.startupProbe) &&
        !each.?securityContext.?privileged.orValue(false) &&
        !each.?securityContext.?capabilities.?add.hasValue())
      message: raywarden's Jobs have no token, no hooks and no access to their node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: raywarden-own-job
spec:
  policyName: raywarden-own-job
  validationActions: [Deny]
  # Deny would refuse everybody's Jobs while the ConfigMap is missing. raywarden cannot delete it.
  paramRef: {name: raywarden, namespace: raywarden-system, parameterNotFoundAction: Allow}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: raywarden-own-secret
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}
  matchConditions:
    - name: is-raywarden
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:raywarden-' +
        '(finalizer-cleanup|cleanup-deadline)$')
  validations:
    - expression: object.type == 'Opaque'
      message: raywarden creates only Opaque Secrets
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: raywarden-own-secret
spec:
  policyName: raywarden-own-secret
  validationActions: [Deny]
