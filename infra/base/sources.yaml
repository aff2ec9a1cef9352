# Knative writes the list of watched namespaces into the adapter's environment, so each change of it
# replaces the pod. Linux limits it to 128 KiB: about 5,000 names of 23 characters.
apiVersion: sources.knative.dev/v1
kind: ApiServerSource
metadata:
  name: raywarden
  annotations:
    # Or Knative reviews 27 rights in every namespace whenever any namespace changes.
    # `raywarden check` reviews them instead.
    features.knative.dev/apiserversource-skip-permissions-check: "true"
spec:
  serviceAccountName: raywarden-source
  # With the whole object, a function can skip most updates without an API call.
  mode: Resource
  # Every namespace. Applied over a list of them, a bare {} would become null and be refused.
  namespaceSelector: {matchExpressions: []}
  resources:
    - {apiVersion: ray.io/v1, kind: RayCluster}
    - {apiVersion: ray.io/v1, kind: RayService}
    - {apiVersion: ray.io/v1, kind: RayJob}
    # Its deletion is the last chance to copy a password that was rotated.
    - {apiVersion: v1, kind: Namespace}
    - apiVersion: v1
      kind: Pod
      selector:
        matchExpressions:
          - {key: ray.io/node-type, operator: In, values: [head, redis-cleanup]}
    - apiVersion: v1
      kind: Pod
      selector:
        matchLabels: {raywarden.dev/cleanup-job: "true"}
    - apiVersion: batch/v1
      kind: Job
      selector:
        matchLabels: {ray.io/node-type: redis-cleanup}
        matchExpressions:
          - {key: raywarden.dev/kuberay-job, operator: DoesNotExist}
    - apiVersion: batch/v1
      kind: Job
      selector:
        matchLabels: {raywarden.dev/cleanup-job: "true"}
    - apiVersion: raywarden.dev/v1alpha1
      kind: RedisClaimView
      selector:
        matchExpressions:
          - {key: raywarden.dev/request, operator: In, values: [retry, purge-retained, retain, undo-retain]}
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: raywarden}
---
apiVersion: sources.knative.dev/v1
kind: PingSource
metadata:
  name: raywarden-sweep
spec:
  schedule: "*/15 * * * * *"
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: raywarden}
