# `kubectl delete -f` reads no keep annotation. It comes to this policy after what the policy guards.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: raywarden-keep
spec:
  matchConstraints:
    objectSelector:
      matchLabels: {raywarden.dev/keep: "true"}
    resourceRules:
      - apiGroups: ["", apps, rbac.authorization.k8s.io, apiextensions.k8s.io]
        apiVersions: ["*"]
        operations: [DELETE]
        resources:
          - namespaces
          - customresourcedefinitions
          - deployments
          - serviceaccounts
          - roles
          - rolebindings
          - clusterroles
          - clusterrolebindings
  matchConditions:
    - name: is-not-kubernetes-or-the-uninstaller
      expression: >-
        !request.userInfo.username.matches('^system:(kube-controller-manager|serviceaccount:' +
        '(kube-system:(namespace-controller|generic-garbage-collector)|[^:]+:raywarden-uninstaller))$')
  validations:
    - expression: "false"
      message: >-
        this is kept on purpose: raywarden's claims outlive it, and its uninstaller deletes itself
        once it has removed the finalizers. To delete it anyway, remove its label raywarden.dev/keep
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: raywarden-keep
spec:
  policyName: raywarden-keep
  validationActions: [Deny]
