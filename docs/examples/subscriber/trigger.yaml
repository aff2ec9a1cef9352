# In raywarden's namespace, where its Broker is. The Service runs main.py.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: purged
  namespace: raywarden-system
spec:
  broker: raywarden
  filters:
    - exact: {type: dev.raywarden.outcome.RedisCleanupSucceeded}
  subscriber:
    ref: {apiVersion: serving.knative.dev/v1, kind: Service, name: purged}
