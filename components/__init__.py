"""The pipeline's steps, one module each.

A step is a function that takes the config and the folders that earlier steps wrote, and writes a folder of
its own. It does not know whether `seqrank run`, DVC or Kubeflow called it. Read steps.py first: it lists
the steps with their inputs and outputs.

- containers.py has the steps as KFP components.
- score.py and forget.py are the commands of those names. They are not steps.
- runner/ runs a step from a command line, and kubeflow/ runs one in a pod.
"""
