# For kube-apiserver's --audit-policy-file. The API server has one policy for all its backends, so
# if you already have one, put the first three rules ahead of yours.
apiVersion: audit.k8s.io/v1
kind: Policy
omitManagedFields: true
omitStages: [RequestReceived]
rules:
  # raywarden's own writes. Change the namespace if you install it elsewhere.
  - level: None
    userGroups: ["system:serviceaccounts:raywarden-system"]
    resources:
      - {group: ray.io}
  # Bodies tell exactly which edit removed a group. They may hold literal passwords: audit_ingress
  # passes none on, but another backend would store them. `Metadata` works too, less exactly.
  - level: RequestResponse
    verbs: [create, update, patch, delete, deletecollection]
    resources:
      - {group: ray.io, resources: [rayclusters]}
  # So that a result names whoever deleted the owner.
  - level: RequestResponse
    verbs: [delete, deletecollection]
    resources:
      - {group: ray.io, resources: [rayservices, rayjobs]}
  - level: None
