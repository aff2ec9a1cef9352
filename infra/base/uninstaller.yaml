# Helm, Argo CD, Flux and `kubectl delete` each remove the functions and their rights at once, and
# share no hook. So this stays behind, also for deploy.sh.
# It notices the removal, takes raywarden's finalizers, holds and
# TTLs off everything, sees the drains that are under way to their end, and then deletes itself.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: ServiceAccount
    metadata: &kept
      name: raywarden-uninstaller
      labels:
        raywarden.dev/keep: "true"
      annotations: &keep
        helm.sh/resource-policy: keep
        argocd.argoproj.io/sync-options: Prune=false,Delete=false
        kustomize.toolkit.fluxcd.io/prune: disabled
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: *kept
    rules:
      # Take the finalizers and marks off.
      - apiGroups: [ray.io]
        resources: [rayclusters, rayservices, rayjobs]
        verbs: [get, list, patch]
      # Record what a released cluster still owes, and find the Redis whose TTLs are to be cleared.
      - apiGroups: [""]
        resources: [namespaces, services]
        verbs: [get]
      - apiGroups: [""]
        resources: [pods]
        verbs: [get, list]
      # Take away the placeholder that keeps KubeRay from cleaning up after such a cluster.
      - apiGroups: [batch]
        resources: [jobs]
        verbs: [get, delete]
      # Find the drains that are under way.
      - apiGroups: [apps]
        resources: [controllerrevisions]
        verbs: [list]
      # Give up the rights for those drains.
      - apiGroups: [rbac.authorization.k8s.io]
        resources: [clusterroles, clusterrolebindings, rolebindings]
        resourceNames: [raywarden-uninstaller-tenant]
        verbs: [get, list, delete]
      # Remove itself: this role is made the owner of the rest, and deleted last.
      # OpenShift lets only those who may delete an object change its owners.
      - apiGroups: [rbac.authorization.k8s.io]
        resources: [clusterroles]
        resourceNames: [raywarden-uninstaller]
        verbs: [get, delete]
      - apiGroups: [rbac.authorization.k8s.io]
        resources: [clusterrolebindings]
        resourceNames: [raywarden-uninstaller]
        verbs: [get, patch, delete]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: *kept
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-uninstaller}
    subjects:
      - {kind: ServiceAccount, name: raywarden-uninstaller}
  # What the guard needs for a drain, and like the guard only in the chosen namespaces.
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: raywarden-uninstaller-tenant
      labels:
        raywarden.dev/keep: "true"
      annotations: *keep
    rules:
      - apiGroups: [apps]
        resources: [controllerrevisions]
        verbs: [get, update]
      - apiGroups: [""]
        resources: [pods]
        verbs: [delete, patch]
      - apiGroups: [""]
        resources: [secrets, configmaps]
        verbs: [get]
      - apiGroups: [""]
        resources: [serviceaccounts/token]
        resourceNames: [raywarden-drain]
        verbs: [create]
      - apiGroups: [""]
        resources: [events]
        verbs: [create, get, patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: raywarden-uninstaller-tenant
      labels:
        raywarden.dev/keep: "true"
        raywarden.dev/scope: tenant
      annotations: *keep
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: raywarden-uninstaller-tenant}
    subjects:
      - {kind: ServiceAccount, name: raywarden-uninstaller}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: *kept
    rules:
      # This account's absence is the sign that raywarden has been removed.
      - apiGroups: [""]
        resources: [serviceaccounts]
        resourceNames: [raywarden-finalizer-cleanup]
        verbs: [get]
      # Close the claims, and sign in with their copies to clear a TTL. Delete live clusters' copies.
      - apiGroups: [raywarden.dev]
        resources: [redisclaims]
        verbs: [create, get, list, update]
      - apiGroups: [""]
        resources: [secrets]
        verbs: [get, delete]
      # Remove itself.
      - apiGroups: [apps]
        resources: [deployments]
        resourceNames: [raywarden-uninstaller]
        verbs: [get, delete]
      - apiGroups: ["", rbac.authorization.k8s.io]
        resources: [serviceaccounts, roles, rolebindings]
        resourceNames: [raywarden-uninstaller]
        verbs: [get, patch, delete]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: *kept
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-uninstaller}
    subjects:
      - {kind: ServiceAccount, name: raywarden-uninstaller}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: *kept
    spec:
      selector:
        matchLabels: {app.kubernetes.io/name: raywarden-uninstaller}
      template:
        metadata:
          labels:
            app.kubernetes.io/name: raywarden-uninstaller
            app.kubernetes.io/part-of: raywarden
        spec:
          serviceAccountName: raywarden-uninstaller
          containers:
            - name: uninstaller
              image: raywarden
              command: [raywarden, detach, --when-uninstalled]
              env:
                - name: RAYWARDEN_NAMESPACE
                  valueFrom:
                    fieldRef: {fieldPath: metadata.namespace}
              envFrom:
                # The ConfigMap goes with the rest.
                - configMapRef: {name: raywarden, optional: true}
              resources:
                requests: {cpu: 5m, memory: 64Mi}
                limits: {memory: 512Mi}
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
