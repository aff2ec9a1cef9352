apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: redisclaimviews.raywarden.dev
  labels:
    raywarden.dev/keep: "true"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: raywarden.dev
  scope: Namespaced
  names: {kind: RedisClaimView, plural: redisclaimviews, singular: redisclaimview}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Cluster, type: string, jsonPath: .spec.cluster.name}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Purgeable, type: string, jsonPath: '.status.conditions[?(@.type=="Purgeable")].status'}
        - {name: Redis, type: string, jsonPath: .spec.redis}
        - {name: Storage-Namespace, type: string, jsonPath: .spec.storageNamespace}
        - {name: Since, type: date, jsonPath: .status.since}
        - {name: Last-Error, type: string, jsonPath: .status.lastError, priority: 1}
      schema:
        openAPIV3Schema:
          description: >-
            A copy of a RedisClaim for its cluster's namespace, with some of its fields. Editing it
            changes nothing, but the label raywarden.dev/request asks for a retry.
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
