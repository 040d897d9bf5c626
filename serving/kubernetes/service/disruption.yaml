apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: seqrank
  labels: {app.kubernetes.io/name: seqrank}
spec:
  maxUnavailable: 1
  # Replicas that wait for a first champion must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: seqrank}
