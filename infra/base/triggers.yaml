# Without the annotation, a RabbitMQ broker delivers one event at a time.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: finalizer-cleanup
  annotations: {rabbitmq.eventing.knative.dev/parallelism: "32"}
spec:
  broker: raywarden
  filters:
    - any:
        - all:
            - prefix: {type: dev.knative.apiserver.resource.}
            - not:
                exact: {kind: Namespace}
        - exact: {type: dev.knative.apiserver.resource.update, kind: Namespace}
        - exact: {type: dev.raywarden.audit}
        - exact: {type: dev.raywarden.revisit, function: finalizer_cleanup}
  subscriber:
    ref: {apiVersion: serving.knative.dev/v1, kind: Service, name: finalizer-cleanup}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: cleanup-deadline
  annotations: {rabbitmq.eventing.knative.dev/parallelism: "32"}
spec:
  broker: raywarden
  filters:
    - any:
        - all:
            - prefix: {type: dev.knative.apiserver.resource.}
            - exact: {kind: Job}
        - exact: {type: dev.raywarden.revisit, function: cleanup_deadline}
  subscriber:
    ref: {apiVersion: serving.knative.dev/v1, kind: Service, name: cleanup-deadline}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: worker-group-guard
  annotations: {rabbitmq.eventing.knative.dev/parallelism: "32"}
spec:
  broker: raywarden
  filters:
    - any:
        - exact: {type: dev.knative.apiserver.resource.add, kind: RayCluster}
        - exact: {type: dev.knative.apiserver.resource.update, kind: RayCluster}
        - exact: {type: dev.raywarden.audit, verb: update}
        - exact: {type: dev.raywarden.audit, verb: patch}
        - exact: {type: dev.raywarden.revisit, function: worker_group_guard}
  subscriber:
    ref: {apiVersion: serving.knative.dev/v1, kind: Service, name: worker-group-guard}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: serve-config
  annotations: {rabbitmq.eventing.knative.dev/parallelism: "32"}
spec:
  broker: raywarden
  filters:
    - any:
        - all:
            - prefix: {type: dev.knative.apiserver.resource.}
            - exact: {kind: RayService}
        - exact: {type: dev.raywarden.revisit, function: serve_config}
  subscriber:
    ref: {apiVersion: serving.knative.dev/v1, kind: Service, name: serve-config}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: sweep
  annotations: {rabbitmq.eventing.knative.dev/parallelism: "32"}
spec:
  broker: raywarden
  filters:
    - any:
        - exact: {type: dev.knative.sources.ping}
        - exact: {type: dev.raywarden.revisit, function: sweep}
  subscriber:
    ref: {apiVersion: serving.knative.dev/v1, kind: Service, name: sweep}
