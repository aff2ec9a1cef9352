apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: raywarden
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: raywarden}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: [knative-serving, knative-eventing, kourier-system, istio-system, monitoring]
