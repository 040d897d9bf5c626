apiVersion: v1
kind: Service
metadata:
  name: seqrank
  labels: {app.kubernetes.io/name: seqrank}
spec:
  selector: {app.kubernetes.io/name: seqrank}
  ports:
    - {name: http, port: 80, targetPort: http}
