apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: seqrank
  labels: {app.kubernetes.io/name: seqrank}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: seqrank}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
