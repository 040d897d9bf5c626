"""Reads single values: text, numbers, amounts, times, ids and the names of behaviours.

In: one column of a DuckDB table. Out: the SQL that converts it, and the conditions that make a row bad.
Start with `values.py`.
"""
