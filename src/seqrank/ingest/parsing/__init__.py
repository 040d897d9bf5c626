"""Converts raw values to the log's types, and gives a reason for each row that cannot be converted.

In: the DuckDB table `raw`. Out: the table `parsed`. `posted_values.py` applies the same rules over HTTP.
Read `file_layout.py`, `field_selection.py` and `parse.py`, which run in that order.
`cells/` reads each value.
"""
