"""Adds data to the log and removes data from it, as one transaction.

In: the committed manifest, the input files and the journal. Out: staged partitions and the next manifest.
The log itself changes only in `commit.py`. Start with `staging.py`.
"""
