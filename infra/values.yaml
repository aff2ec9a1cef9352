# No image is published. Build one: make image IMAGE=REPOSITORY:0.1.0
image:
  repository: registry.example/raywarden
  # The chart's appVersion by default.
  tag: ""
  # sha256:... It pins the image, and rolls the functions when the tag stays the same.
  digest: ""
# Such as [{name: registry}]. A cleanup Job uses those of the Ray head instead.
imagePullSecrets: []

# knative, or standalone: one Deployment and no Knative object. See docs/standalone.md.
mode: knative

# Claim clusters, read Secrets and make Jobs only in these namespaces. Empty for all.
watchNamespaces: []
# An existing Broker in the release's namespace. Empty makes one.
broker: ""
# Let only raywarden's own sources and functions send to its Broker. It needs Knative's
# authentication-oidc, and cannot be combined with `broker`.
eventPolicy:
  enabled: false
# Warn of a worker-group removal or a misspelt annotation instead of refusing it.
warnOnly: false
# Never let KubeRay's cleanup Job run, not even where raywarden cannot purge.
takeOver: false

audit:
  enabled: false
  # With a public route. It implies `enabled`.
  expose: false
pubsubPull:
  enabled: false
pubsubPublisher:
  enabled: false

# Each RAYWARDEN_* setting of docs/reference.md, in camel case. For example:
#   directHosts: [cache.example:6379]
#   defaultNextStart: resume
#   dryRun: true
settings: {}

# By workload, such as finalizer-cleanup: {limits: {memory: 1Gi}}. Merged over its own.
# In standalone mode the workloads are `standalone` and `uninstaller`.
resources: {}
# Knative Serving takes each of these four only with its kubernetes.podspec-* feature flag.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# On every object.
annotations: {}
podAnnotations: {}
# By workload, such as pubsub-publisher: {iam.gke.io/gcp-service-account: ...}.
# In standalone mode every function has the account of finalizer-cleanup.
serviceAccountAnnotations: {}

networkPolicy:
  enabled: false
  # Who may call the functions: Knative, its gateway, and Prometheus.
  ingressNamespaces: [knative-serving, knative-eventing, kourier-system, istio-system, monitoring]
  # NetworkPolicy egress rules. Empty leaves egress open.
  egress: []

monitoring:
  # These two need the Prometheus Operator.
  podMonitor:
    enabled: false
  prometheusRule:
    enabled: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
  # Where your copy of docs/ can be read, for the alerts' links to their runbooks.
  docsUrl: docs
  # On all three, for whatever selects them.
  labels: {}
