"""What every other package builds on: config, errors, time, the event schema, storage and the journal.

In: params.yaml and a workspace's path. Out: a typed `Config`, and the folders and documents of that
workspace. Read `schema.py` first, then `workspace/__init__.py`.
"""
