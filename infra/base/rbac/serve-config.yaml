apiVersion: v1
kind: ServiceAccount
metadata:
  name: raywarden-serve-config
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-serve-config
rules:
  # Read the config, and check that the active cluster is the service's own.
  - apiGroups: [ray.io]
    resources: [rayservices, rayclusters]
    verbs: [get]
  # Find the head pod's address.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raywarden-serve-config
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-serve-config}
subjects:
  - {kind: ServiceAccount, name: raywarden-serve-config}
---
# What the `namespaced` component grants only in the chosen namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-serve-config-tenant
rules:
  # Read the dashboard's token. By name only.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get]
  # Time a drift, for longer than one pod lasts.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [create, get, update, delete]
  # Report drift and repairs; patch raises a count.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raywarden-serve-config-tenant
  labels:
    raywarden.dev/scope: tenant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-serve-config-tenant}
subjects:
  - {kind: ServiceAccount, name: raywarden-serve-config}
