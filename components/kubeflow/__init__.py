"""Runs a step in a Kubeflow Pipelines pod.

A container's arguments and environment go in. KFP's output artifacts, parameters and metrics come out.
Read entrypoint.py first. train_job.py hands training on several GPUs to Kubeflow Trainer.
"""
