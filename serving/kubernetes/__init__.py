"""Runs the service on Kubernetes.

In: the `cluster.service` config and the kustomize manifests in the folders here. Out: an up-to-date
Deployment, Service, autoscaler and disruption budget. Start with `rollout.py`.
"""
