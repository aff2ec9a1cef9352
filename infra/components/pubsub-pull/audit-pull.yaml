# Give it roles/pubsub.subscriber on the subscription, through Workload Identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: raywarden-audit-pull
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-audit-pull
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-audit-key}
subjects:
  - {kind: ServiceAccount, name: raywarden-audit-pull}
---
# For private clusters, which a push cannot reach. A streaming pull never scales to zero.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: audit-pull
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: audit-pull}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: audit-pull
        app.kubernetes.io/part-of: raywarden
        app.kubernetes.io/component: function
    spec:
      serviceAccountName: raywarden-audit-pull
      containers:
        - name: audit-pull
          image: raywarden
          command: [raywarden, audit-pull]
          env: []
          envFrom:
            - configMapRef: {name: raywarden}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: sources.knative.dev/v1
kind: SinkBinding
metadata:
  name: audit-pull
spec:
  subject: {apiVersion: apps/v1, kind: Deployment, name: audit-pull}
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: raywarden}
