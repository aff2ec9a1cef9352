# Lets only raywarden's sources and functions send to its Broker. Knative refuses it unless
# `authentication-oidc` is on. List it before audit and pubsub-pull, which add themselves to it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
