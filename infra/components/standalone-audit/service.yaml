# Not audit-ingress, which is the name of Knative's own Service during a change of mode.
apiVersion: v1
kind: Service
metadata:
  name: audit
spec:
  selector: {app.kubernetes.io/name: raywarden-standalone}
  ports:
    - {name: http, port: 80, targetPort: user-port}
