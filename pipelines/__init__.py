"""The order of the steps, locally and on Kubeflow."""
