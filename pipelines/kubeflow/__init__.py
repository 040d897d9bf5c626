"""Compiles the steps into a Kubeflow pipeline, and starts it on a KFP server.

A config goes in. A pipeline file, a run or a recurring run comes out. Read graph.py first.
"""
