apiVersion: v1
kind: ServiceAccount
metadata:
  name: raywarden-sweep
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-sweep
rules:
  # Find what is out of line.
  - apiGroups: [ray.io]
    resources: [rayclusters, rayservices, rayjobs]
    verbs: [list]
  # See which head pods are new, and which have ended.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # See which tenants ask for a retry.
  - apiGroups: [raywarden.dev]
    resources: [redisclaimviews]
    verbs: [list]
  # See which worker-group baselines are out of date.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raywarden-sweep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-sweep}
subjects:
  - {kind: ServiceAccount, name: raywarden-sweep}
---
# In raywarden's own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: raywarden-sweep
rules:
  # See which claims are due.
  - apiGroups: [raywarden.dev]
    resources: [redisclaims]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-sweep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-sweep}
subjects:
  - {kind: ServiceAccount, name: raywarden-sweep}
