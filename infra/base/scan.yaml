# `raywarden usage --scan` asks here, the sweep notices, and finalizer_cleanup answers.
apiVersion: v1
kind: ConfigMap
metadata:
  name: raywarden-scan
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: raywarden-scan
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [raywarden-scan]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-scan
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-scan}
subjects:
  - {kind: ServiceAccount, name: raywarden-finalizer-cleanup}
  - {kind: ServiceAccount, name: raywarden-sweep}
