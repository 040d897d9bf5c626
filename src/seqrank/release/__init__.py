"""Decides which model serves, and keeps the record of those decisions.

The scores of the challenger and the champion go in. A verdict, a version in the registry and a report come
out. Read gate.py first, then registry.py and promotion.py.
"""
