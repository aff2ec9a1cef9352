apiVersion: v1
kind: ServiceAccount
metadata:
  name: raywarden-cleanup-deadline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-cleanup-deadline
rules:
  # Release a cluster; find the clusters of an owner that is being deleted.
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get, list, patch]
  # Read an owner's annotations, and release it.
  - apiGroups: [ray.io]
    resources: [rayservices, rayjobs]
    verbs: [get, patch]
  # Tell a namespace from a later one of the same name; see whether a Redis is a Service.
  - apiGroups: [""]
    resources: [namespaces, services]
    verbs: [get]
  # See whether a head pod is alive, and what the Job's pod says.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # Read the outcome of our cleanup Job, and of KubeRay's.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  # Learn why a Job's pod was refused.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raywarden-cleanup-deadline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-cleanup-deadline}
subjects:
  - {kind: ServiceAccount, name: raywarden-cleanup-deadline}
---
# What the `namespaced` component grants only in the chosen namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-cleanup-deadline-tenant
rules:
  # Derive the claim of a cluster that has none. By name only.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get]
  # A claim that is settled takes its view with it.
  - apiGroups: [raywarden.dev]
    resources: [redisclaimviews]
    verbs: [delete]
  # Warn before a release; patch raises a count.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raywarden-cleanup-deadline-tenant
  labels:
    raywarden.dev/scope: tenant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-cleanup-deadline-tenant}
subjects:
  - {kind: ServiceAccount, name: raywarden-cleanup-deadline}
---
# In raywarden's own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: raywarden-cleanup-deadline
rules:
  # Mark a claim owed, create it, or make another due. Only finalizer_cleanup ends one.
  - apiGroups: [raywarden.dev]
    resources: [redisclaims]
    verbs: [create, get, list, update]
  # Copy the credentials of a claim that is created here.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, get, update, delete]
  # Report on the claim when the cluster's namespace refuses Events.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-cleanup-deadline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-cleanup-deadline}
subjects:
  - {kind: ServiceAccount, name: raywarden-cleanup-deadline}
