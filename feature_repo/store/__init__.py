"""Opens Feast's store, and reads and writes its online rows.

In: a workspace, and entity ids. Out: a `FeatureStore`, and the rows of those ids. Read `client.py` first.
`online_io.py` has the reader that /rank uses.
"""
