# A fault-tolerant RayCluster and its Redis. It needs no annotation: its state goes when it does.
apiVersion: v1
kind: Secret
metadata: {name: redis}
stringData: {password: change-me}
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app: redis}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redis}
spec:
  serviceName: redis
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      containers:
        - name: redis
          image: redis:8
          args: [--appendonly, "yes", --requirepass, $(REDIS_PASSWORD)]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: redis, key: password}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: demo}
spec:
  rayVersion: 2.61.0
  gcsFaultToleranceOptions:
    redisAddress: redis:6379
    redisPassword:
      valueFrom:
        secretKeyRef: {name: redis, key: password}
  headGroupSpec:
    rayStartParams: {object-store-memory: "200000000"}
    template:
      spec:
        containers:
          - name: ray-head
            image: rayproject/ray:2.61.0
            resources:
              limits: {cpu: "1", memory: 4Gi}
