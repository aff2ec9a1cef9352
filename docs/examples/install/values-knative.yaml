# On Knative, for every namespace, with one shared Redis and the Prometheus Operator.
image:
  repository: registry.example/raywarden
settings:
  directHosts: [cache.example:6379]
monitoring:
  podMonitor: {enabled: true}
  prometheusRule: {enabled: true}
  dashboard: {enabled: true}
