"""The array types that hold the log, and the functions that store, index and slice them.

`ingest.sorting` fills them, and the rest of `features` reads them. Read tables.py first.
"""
