# Outcomes to a Pub/Sub topic. Needs RAYWARDEN_PUBSUB_TOPIC.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - pubsub-publisher.yaml
