# For training on more than one GPU or node. Applied once, after Kubeflow Trainer and serving/kubernetes/access.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - runtime.yaml
