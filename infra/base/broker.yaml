apiVersion: v1
kind: ConfigMap
metadata:
  name: raywarden-channel
data:
  channel-template-spec: |
    apiVersion: messaging.knative.dev/v1
    kind: InMemoryChannel
---
# In memory is enough: events are hints, and the sweep makes up for any that are lost.
apiVersion: eventing.knative.dev/v1
kind: Broker
metadata:
  name: raywarden
  annotations:
    eventing.knative.dev/broker.class: MTChannelBasedBroker
    # A Source sends one event at a time. Unless the broker acknowledges before it delivers, one
    # slow cluster holds up the watch for all.
    messaging.knative.dev/async-handler: "true"
spec:
  config: {apiVersion: v1, kind: ConfigMap, name: raywarden-channel}
  delivery:
    # About 13 s in all. After that the next sweep is sooner than the next retry would be.
    retry: 6
    backoffPolicy: exponential
    backoffDelay: PT0.2S
    timeout: PT120S
    deadLetterSink:
      ref: {apiVersion: serving.knative.dev/v1, kind: Service, name: sweep}
      # By path, since Knative leaves out its knativeerror attributes after a timeout.
      uri: /dead-letters
