"""The service on Kubernetes: its kustomize manifests, and applying them."""
