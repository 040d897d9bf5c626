"""Runs one step from a command line, as DVC, a KFP pod and a TrainJob's ranks do.

A step's name and its `name=value` arguments go in. The step's output comes out, on disk or in object
storage. Read dispatch.py first.
"""
