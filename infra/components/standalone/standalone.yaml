# Every function in one process. One replica watches and sweeps, and the other stands by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: raywarden-standalone
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: raywarden-standalone}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: raywarden-standalone
        app.kubernetes.io/part-of: raywarden
        app.kubernetes.io/component: function
    spec:
      # The uninstaller and the admission policies know this account, so a change of mode has no gap.
      serviceAccountName: raywarden-finalizer-cleanup
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: raywarden-standalone}
      containers:
        - name: raywarden
          image: raywarden
          command: [raywarden, run, --env-only]
          env:
            # Or each of its threads keeps freed memory of its own.
            - {name: MALLOC_ARENA_MAX, value: "2"}
            # Without this Secret, the webhook door stays shut.
            - name: RAYWARDEN_AUDIT_TOKEN
              valueFrom:
                secretKeyRef: {name: raywarden-audit, key: token, optional: true}
          envFrom:
            - configMapRef: {name: raywarden}
          ports:
            # Knative's name, so that one PodMonitor does for both modes.
            - {name: user-port, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: user-port}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: user-port}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: user-port}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 160Mi}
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
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: raywarden-standalone
rules:
  # Agree on the replica that watches and sweeps.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [raywarden-standalone]
    verbs: [get, patch]
  # Make the account the Lease's owner, so that an uninstall takes both.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [raywarden-finalizer-cleanup]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: raywarden-standalone
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: raywarden-standalone}
subjects:
  - {kind: ServiceAccount, name: raywarden-finalizer-cleanup}
