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
    verbs: [list, watch]
  # See which head pods are new, and which have ended.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # See which tenants ask for a retry.
  - apiGroups: [raywarden.dev]
    resources: [redisclaimviews]
    verbs: [list, watch]
  # See which worker-group baselines are out of date, and which Serve drifts are being timed.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raywarden-sweep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-sweep}
subjects:
  - {kind: ServiceAccount, name: raywarden-sweep}
---
# What the `namespaced` component grants only in the chosen namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-sweep-tenant
rules:
  # See whether a head's envFrom gives it a Redis, so that no deletion has to. By name only.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raywarden-sweep-tenant
  labels:
    raywarden.dev/scope: tenant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-sweep-tenant}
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
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-sweep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-sweep}
subjects:
  - {kind: ServiceAccount, name: raywarden-sweep}
