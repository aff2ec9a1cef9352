# The pods, not their routes: a scrape through Knative would keep a function from scaling to zero.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: raywarden
spec:
  selector:
    matchLabels:
      app.kubernetes.io/part-of: raywarden
      app.kubernetes.io/component: function
  podMetricsEndpoints:
    # Knative's name for a function's port. An idle pod stays for a minute, so several scrapes see it.
    - {port: user-port, path: /metrics, interval: 15s}
