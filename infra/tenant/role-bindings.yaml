apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-finalizer-cleanup-tenant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-finalizer-cleanup-tenant}
subjects:
  - {kind: ServiceAccount, name: raywarden-finalizer-cleanup, namespace: raywarden-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-cleanup-deadline-tenant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-cleanup-deadline-tenant}
subjects:
  - {kind: ServiceAccount, name: raywarden-cleanup-deadline, namespace: raywarden-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-worker-group-guard-tenant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-worker-group-guard-tenant}
subjects:
  - {kind: ServiceAccount, name: raywarden-worker-group-guard, namespace: raywarden-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-serve-config-tenant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-serve-config-tenant}
subjects:
  - {kind: ServiceAccount, name: raywarden-serve-config, namespace: raywarden-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-sweep-tenant
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-sweep-tenant}
subjects:
  - {kind: ServiceAccount, name: raywarden-sweep, namespace: raywarden-system}
---
# It outlives an uninstall, as the uninstaller does, which deletes it.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-uninstaller-tenant
  labels:
    raywarden.dev/keep: "true"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-uninstaller-tenant}
subjects:
  - {kind: ServiceAccount, name: raywarden-uninstaller, namespace: raywarden-system}
