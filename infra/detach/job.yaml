# `deploy.sh uninstall` runs this once the functions have stopped. It runs in the cluster because
# clearing a TTL takes a path to Redis, which the administrator's machine rarely has.
apiVersion: batch/v1
kind: Job
metadata:
  name: raywarden-detach
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: raywarden-finalizer-cleanup
      restartPolicy: Never
      containers:
        - name: detach
          image: raywarden
          command: [raywarden, detach, --yes, --report-to=/dev/termination-log]
          envFrom:
            - configMapRef: {name: raywarden}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
