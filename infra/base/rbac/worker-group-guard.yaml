apiVersion: v1
kind: ServiceAccount
metadata:
  name: raywarden-worker-group-guard
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-worker-group-guard
rules:
  # Read the spec. The guard never edits one.
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get]
  # Find the pods of a removed group.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raywarden-worker-group-guard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-worker-group-guard}
subjects:
  - {kind: ServiceAccount, name: raywarden-worker-group-guard}
---
# What the `namespaced` component grants only in the chosen namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-worker-group-guard-tenant
rules:
  # Keep each cluster's last seen groups.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [create, get, update]
  # Delete leftover pods, with the user's consent. Patch notes a drain's progress on a pod, and
  # hides it from autoscaler v1; an admission policy keeps that from reaching the pod's spec.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete, patch]
  # Tell the admission policy which consents are used and which groups drain or are ready to.
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [patch]
  # Read the GCS's token and certificates. By name only.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get]
  # Sign in to a Ray that takes Kubernetes tokens, where somebody has created this account for it.
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [raywarden-drain]
    verbs: [create]
  # Report results; patch raises a count or adds a user's name.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raywarden-worker-group-guard-tenant
  labels:
    raywarden.dev/scope: tenant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-worker-group-guard-tenant}
subjects:
  - {kind: ServiceAccount, name: raywarden-worker-group-guard}
