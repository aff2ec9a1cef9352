# Give it roles/pubsub.publisher on the topic, through Workload Identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: raywarden-pubsub-publisher
---
# Publishes to RAYWARDEN_PUBSUB_TOPIC.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: pubsub-publisher
  labels:
    networking.knative.dev/visibility: cluster-local
spec:
  template:
    metadata:
      labels:
        app.kubernetes.io/part-of: raywarden
        app.kubernetes.io/component: function
      annotations:
        autoscaling.knative.dev/target: "24"
        autoscaling.knative.dev/max-scale: "4"
    spec:
      serviceAccountName: raywarden-pubsub-publisher
      automountServiceAccountToken: false
      containers:
        - image: raywarden
          env:
            - {name: FUNCTION_TARGET, value: pubsub_publisher}
            - {name: FUNCTION_SOURCE, value: functions/pubsub_publisher/main.py}
            - {name: THREADS, value: "32"}
          envFrom:
            - configMapRef: {name: raywarden}
          readinessProbe:
            httpGet: {path: /healthz}
          livenessProbe:
            httpGet: {path: /healthz}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: pubsub-publisher
  annotations: {rabbitmq.eventing.knative.dev/parallelism: "32"}
spec:
  broker: raywarden
  filters:
    - prefix: {type: dev.raywarden.outcome.}
  subscriber:
    ref: {apiVersion: serving.knative.dev/v1, kind: Service, name: pubsub-publisher}
