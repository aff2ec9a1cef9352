# A RayService whose state stays for a week after each of its clusters. It uses the Redis of cluster.yaml.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: kept
  annotations:
    raywarden.dev/cleanup: retain
    raywarden.dev/retain-for: 7d
spec:
  serveConfigV2: |
    applications:
      - name: app
        import_path: my_app:app
  rayClusterConfig:
    rayVersion: 2.61.0
    gcsFaultToleranceOptions:
      redisAddress: redis:6379
      redisPassword:
        valueFrom:
          secretKeyRef: {name: redis, key: password}
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-head
              # An image of your own, with my_app in it.
              image: registry.example/my-app:1
              resources:
                limits: {cpu: "1", memory: 4Gi}
