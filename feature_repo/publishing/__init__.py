"""Writes features to the store: a run's rows, live events, erasures and moves between stores.

In: the committed log and the journal. Out: online rows, the item state, and `published.json`, which tells
workers what to serve. Read `publisher.py` first.
"""
