"""The journal: a durable, ordered queue of live rows, in SQLite or a Redis stream.

In: the rows that the service accepts. Out: the same rows by offset, for workers, for the writer of the
`recent` view and for the next run. Read `base.py` first.
"""
