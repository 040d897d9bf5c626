"""Checks new data with Great Expectations before it is committed.

In: a staged manifest and the `checks` config. Out: `DataChecks`, and the saved suites, tables and results.
Start with `checks.py`.
"""
