# A RayService that pins its storage namespace. Delete it and apply it again at once, and the new head
# waits until the old state is purged. It uses the Redis of cluster.yaml.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: app
  annotations:
    # Without this the head starts at the deadline, even if the purge has failed.
    raywarden.dev/cleanup: strict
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
      externalStorageNamespace: app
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
