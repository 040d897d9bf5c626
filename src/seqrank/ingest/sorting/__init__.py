"""Sorts the log into the arrays that features are computed from. The features step calls it.

In: a manifest. Out: a `SortedLog`, which holds the rows both by user and by time.
Start with `sort_log.py`.
"""
