"""Runs a trained model without PyTorch, and measures its ranking quality.

A bundle and a request's features go in, and scores come out. Read bundle.py first, then ranker.py for live
requests. recommender.py builds a page from the candidates that retrieval/ finds and reranker.py scores.
gauc.py has the metric.
"""
