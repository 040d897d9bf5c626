"""What a step needs in a Kubeflow pod."""
