apiVersion: v1
kind: ServiceAccount
metadata:
  name: raywarden-source
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-source
rules:
  # The Ray objects. Knative before 1.19 checks for all three verbs before it starts the watch.
  - apiGroups: [ray.io]
    resources: [rayclusters, rayservices, rayjobs]
    verbs: [get, list, watch]
  # Head pods, and the pods of cleanup Jobs.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # A namespace's deletion.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # A tenant's request for a retry.
  - apiGroups: [raywarden.dev]
    resources: [redisclaimviews]
    verbs: [get, list, watch]
  # Cleanup Jobs.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: raywarden-source
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-source}
subjects:
  - {kind: ServiceAccount, name: raywarden-source}
