"""Finds input files and loads them into DuckDB, without interpreting any value.

In: a path, an object store's URL or a query. Out: the DuckDB table `raw`, and a `RawTable` that describes it.
Start with `reader.py`.
"""
