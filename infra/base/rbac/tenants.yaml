# Whoever has `view`, `edit` or `admin` in a namespace gets these there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  # `raywarden status` and `raywarden explain`.
  - apiGroups: [raywarden.dev]
    resources: [redisclaimviews]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: raywarden-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  # `raywarden retry` sets a label.
  - apiGroups: [raywarden.dev]
    resources: [redisclaimviews]
    verbs: [patch]
