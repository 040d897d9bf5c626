"""Finds input files and loads them into DuckDB, without interpreting any value.

In: a path, folder, glob or S3 URL. Out: the DuckDB table `raw`, and a `RawTable` that describes it.
Start with `reader.py`.
"""
