# Audit events are signed with the key in this Secret. Whoever first signs one fills it.
apiVersion: v1
kind: Secret
metadata:
  name: raywarden-audit-key
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: raywarden-audit-key
rules:
  # Whoever can check a signature could make one, so one role serves both.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [raywarden-audit-key]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-audit-key
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-audit-key}
subjects:
  - {kind: ServiceAccount, name: raywarden-finalizer-cleanup}
  - {kind: ServiceAccount, name: raywarden-worker-group-guard}
