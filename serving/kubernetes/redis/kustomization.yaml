# One Redis, for a first try. It has no replica, so while it restarts, rankings are degraded and writes refused.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - redis.yaml
