# A cluster whose group `new` is to take over from `old`. groups-after.yaml retires that.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: pools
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
    - groupName: old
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
