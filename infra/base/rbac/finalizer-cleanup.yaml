apiVersion: v1
kind: ServiceAccount
metadata:
  name: raywarden-finalizer-cleanup
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-finalizer-cleanup
rules:
  # Find who shares a storage namespace; add and remove the finalizer and the label.
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get, list, watch, patch]
  # Read an owner's annotations, and hold it until they are on record. Uninstalling lists them.
  - apiGroups: [ray.io]
    resources: [rayservices, rayjobs]
    verbs: [get, list, patch]
  # Tell a namespace from a later one of the same name; see whether a Redis is a Service.
  - apiGroups: [""]
    resources: [namespaces, services]
    verbs: [get]
  # See whether a head pod is alive, which heads use a state, and what the Job's pod says.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # Read the outcome of our cleanup Job, and of KubeRay's.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  # Learn why a Job's pod was refused; find the Events that a deleter's name belongs on.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raywarden-finalizer-cleanup
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-finalizer-cleanup}
subjects:
  - {kind: ServiceAccount, name: raywarden-finalizer-cleanup}
---
# What the `namespaced` component grants only in the chosen namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-finalizer-cleanup-tenant
rules:
  # Resolve the Redis settings as the kubelet does. By name only: nothing can be listed.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get]
  # Delete a deleted cluster's pods, which nothing else does while the finalizer waits.
  # Patch gives a purge Job's pod its go-ahead.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  # The Job route, and the placeholder for KubeRay's cleanup Job. Patch suspends that Job.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, patch, delete]
  # Give a Job the copy of credentials whose Secret is gone.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # Show each claim to its tenant, and see what they ask for.
  - apiGroups: [raywarden.dev]
    resources: [redisclaimviews]
    verbs: [create, get, update, delete]
  # Fall back to `default` when the head's account is gone.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get]
  # Report results; patch raises a count or adds a user's name.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raywarden-finalizer-cleanup-tenant
  labels:
    raywarden.dev/scope: tenant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-finalizer-cleanup-tenant}
subjects:
  - {kind: ServiceAccount, name: raywarden-finalizer-cleanup}
---
# In raywarden's own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: raywarden-finalizer-cleanup
rules:
  # Claims are this function's record.
  - apiGroups: [raywarden.dev]
    resources: [redisclaims]
    verbs: [create, get, list, update, delete]
  # Keep the copies of credentials; delete them when copying is switched off.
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
  name: raywarden-finalizer-cleanup
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-finalizer-cleanup}
subjects:
  - {kind: ServiceAccount, name: raywarden-finalizer-cleanup}
