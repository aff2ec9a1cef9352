# The chart, from your copy of this repository. Argo CD itself has not been run with it.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: raywarden, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example/raywarden
    targetRevision: main
    path: infra
    helm:
      valuesObject:
        image:
          repository: registry.example/raywarden
  destination:
    server: https://kubernetes.default.svc
    namespace: raywarden-system
  syncPolicy:
    automated: {prune: true}
    syncOptions: [CreateNamespace=true, RespectIgnoreDifferences=true]
  ignoreDifferences:
    # What Knative's SinkBindings add to each function.
    - group: serving.knative.dev
      kind: Service
      jqPathExpressions:
        - .spec.template.spec.containers[].env[]? | select(.name | startswith("K_"))
        - .spec.template.spec.containers[].volumeMounts[]? | select(.name != "tmp")
        - .spec.template.spec.volumes[]? | select(.name != "tmp")
