# One Deployment and no Knative, with access to Secrets in two namespaces only.
mode: standalone
image:
  repository: registry.example/raywarden
watchNamespaces: [team-a, team-b]
