# What `raywarden sandbox --standalone` installs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: raywarden-system
labels:
  - pairs: {app.kubernetes.io/part-of: raywarden}
resources:
  - ../../base
components:
  - ../../components/standalone
configMapGenerator:
  - name: raywarden
    behavior: merge
    options: {disableNameSuffixHash: true}
