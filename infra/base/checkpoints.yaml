# The sweep hands its index of the fleet to a finalizer-cleanup that has just started, sealed with
# the key in this Secret. The sweep fills it.
apiVersion: v1
kind: Secret
metadata:
  name: raywarden-checkpoint-key
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: raywarden-checkpoints
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [raywarden-checkpoint-key]
    verbs: [get, patch]
  # Find the sweep's address.
  - apiGroups: [serving.knative.dev]
    resources: [services]
    resourceNames: [sweep]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-checkpoints
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-checkpoints}
subjects:
  - {kind: ServiceAccount, name: raywarden-finalizer-cleanup}
  - {kind: ServiceAccount, name: raywarden-sweep}
