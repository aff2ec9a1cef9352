# Limits raywarden to chosen namespaces: here `default`. An overlay replaces that name in each
# place below, and applies infra/tenant in each namespace; `deploy.sh --watch` does all of it.
# Replace it with patches: an overlay's own configMapGenerator runs before its components.
# List it after the take-over component, whose policy it limits too.
#
# Secrets, Jobs, pod deletion and Events are then granted only there. Reading Ray objects and pods,
# and removing a finalizer, stay cluster-wide: a sharer may live anywhere, and deleting a namespace
# removes its RoleBindings while its clusters still wait to be released.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: raywarden
    behavior: merge
    literals:
      - RAYWARDEN_NAMESPACES=default
patches:
  - target: {kind: ClusterRoleBinding, labelSelector: raywarden.dev/scope=tenant}
    patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata: {name: every-tenant-binding}
  - target: {kind: ApiServerSource}
    patch: |
      - op: replace
        path: /spec/namespaceSelector
        value:
          matchExpressions:
            - {key: kubernetes.io/metadata.name, operator: In, values: [default]}
  - target: {kind: ValidatingAdmissionPolicyBinding, name: raywarden-(take-over|kuberay-job)}
    patch: |
      - op: add
        path: /spec/matchResources
        value:
          namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: [default]}
