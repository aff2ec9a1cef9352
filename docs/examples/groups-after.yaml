# groups-before.yaml without the group `old`, and with the consent to drain it.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: pools
  annotations:
    raywarden.dev/drain-worker-groups: old
spec:
  rayVersion: 2.61.0
  headGroupSpec:
    rayStartParams: {object-store-memory: "200000000"}
    template:
      spec:
        containers:
          - name: ray-head
            image: rayproject/ray:2.61.0
            resources:
              limits: {cpu: "1", memory: 4Gi}
  workerGroupSpecs:
    - groupName: new
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      rayStartParams: {object-store-memory: "200000000"}
      template:
        spec:
          containers:
            - name: ray-worker
              image: rayproject/ray:2.61.0
              resources:
                limits: {cpu: "1", memory: 4Gi}
