"""The three ways to run the steps that components/steps.py lists.

A config goes in. local.py runs the steps and returns the new model version; read it first.
dvc_stages.py writes them as dvc.yaml, and kubeflow/ compiles and submits them as a KFP pipeline.
"""
