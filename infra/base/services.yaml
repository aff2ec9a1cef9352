# Only fields that Knative Serving accepts with its default feature flags.
# Each has a max-scale, since every replica has shares of its own.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: finalizer-cleanup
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
      serviceAccountName: raywarden-finalizer-cleanup
      containers:
        - image: raywarden
          env:
            - {name: FUNCTION_TARGET, value: finalizer_cleanup}
            - {name: FUNCTION_SOURCE, value: functions/finalizer_cleanup/main.py}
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
            limits: {memory: 512Mi}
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
# Apart from finalizer_cleanup, so that nothing which stalls a cleanup can stall a release.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: cleanup-deadline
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
      serviceAccountName: raywarden-cleanup-deadline
      containers:
        - image: raywarden
          env:
            - {name: FUNCTION_TARGET, value: cleanup_deadline}
            - {name: FUNCTION_SOURCE, value: functions/cleanup_deadline/main.py}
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
# Reports what the admission policy lets through.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: worker-group-guard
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
      serviceAccountName: raywarden-worker-group-guard
      containers:
        - image: raywarden
          env:
            - {name: FUNCTION_TARGET, value: worker_group_guard}
            - {name: FUNCTION_SOURCE, value: functions/worker_group_guard/main.py}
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
# Needs a network path to the head pods' dashboard port.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: serve-config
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
      serviceAccountName: raywarden-serve-config
      containers:
        - image: raywarden
          env:
            - {name: FUNCTION_TARGET, value: serve_config}
            - {name: FUNCTION_SOURCE, value: functions/serve_config/main.py}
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
            limits: {memory: 512Mi}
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
# The one function that stays warm. One replica, so that its gauges have one source.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: sweep
  labels:
    networking.knative.dev/visibility: cluster-local
spec:
  template:
    metadata:
      labels:
        app.kubernetes.io/part-of: raywarden
        app.kubernetes.io/component: function
      annotations:
        autoscaling.knative.dev/min-scale: "1"
        autoscaling.knative.dev/max-scale: "1"
    spec:
      serviceAccountName: raywarden-sweep
      containers:
        - image: raywarden
          env:
            - {name: FUNCTION_TARGET, value: sweep}
            - {name: FUNCTION_SOURCE, value: functions/sweep/main.py}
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
            limits: {memory: 512Mi}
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
