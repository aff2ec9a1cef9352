# Its one right is to the key that it signs with.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: raywarden-audit-ingress
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-audit-ingress
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-audit-key}
subjects:
  - {kind: ServiceAccount, name: raywarden-audit-ingress}
---
# A full audit batch is large once it is parsed.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: audit-ingress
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
      serviceAccountName: raywarden-audit-ingress
      containers:
        - image: raywarden
          env:
            - {name: FUNCTION_TARGET, value: audit_ingress}
            - {name: FUNCTION_SOURCE, value: functions/audit_ingress/main.py}
            - {name: THREADS, value: "32"}
            # Without this Secret, the webhook door stays shut.
            - name: RAYWARDEN_AUDIT_TOKEN
              valueFrom:
                secretKeyRef: {name: raywarden-audit, key: token, optional: true}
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
            limits: {memory: 1Gi}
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
apiVersion: sources.knative.dev/v1
kind: SinkBinding
metadata:
  name: audit-ingress
spec:
  subject: {apiVersion: serving.knative.dev/v1, kind: Service, name: audit-ingress}
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: raywarden}
