# Uses the Broker named `default` in raywarden's namespace. List it last. `deploy.sh --broker`
# shows how an overlay names another.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      $patch: delete
      apiVersion: eventing.knative.dev/v1
      kind: Broker
      metadata: {name: raywarden}
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: raywarden-channel}
  # That Broker's retries and dead letters are not ours to set, so each Trigger has its own.
  - target: {kind: Trigger}
    patch: |
      - {op: replace, path: /spec/broker, value: default}
      - op: add
        path: /spec/delivery
        value:
          retry: 6
          backoffPolicy: exponential
          backoffDelay: PT0.2S
          timeout: PT120S
          deadLetterSink:
            ref: {apiVersion: serving.knative.dev/v1, kind: Service, name: sweep}
            uri: /dead-letters
  - target: {group: sources.knative.dev}
    patch: |
      - {op: replace, path: /spec/sink/ref/name, value: default}
