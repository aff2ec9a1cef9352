# `raywarden check` asks here for a probe of every path that events take, and the sweep answers.
apiVersion: v1
kind: ConfigMap
metadata:
  name: raywarden-probe
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: raywarden-probe
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [raywarden-probe]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-probe
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-probe}
subjects:
  - {kind: ServiceAccount, name: raywarden-sweep}
