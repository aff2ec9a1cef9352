# Lets raywarden drain the clusters of one namespace that have enableK8sTokenAuth. Grant it nothing else.
apiVersion: v1
kind: ServiceAccount
metadata: {name: raywarden-drain}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: raywarden-drain}
rules:
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: ["ray:write"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: raywarden-drain}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-drain}
subjects:
  - {kind: ServiceAccount, name: raywarden-drain}
