# A Service for the path /audit of the standalone Deployment. Put TLS in front of it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - service.yaml
