"""Proposes the settings under which a user's files are read, for `seqrank init`.

In: a path for each table. Out: a `Proposal` for each, with what is still in doubt.
Start with `config_inference.py`.
"""
