"""Runs a trained model without PyTorch, and measures its ranking quality.

A bundle and a request's features go in, and scores come out. Read bundle.py first, then ranker.py for live
requests. retrieval.py finds candidates for `/recommend`, and gauc.py has the metric.
"""
