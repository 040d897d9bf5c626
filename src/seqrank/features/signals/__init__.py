"""Turns histories, counters and similarity snapshots into a model's input arrays.

A signal is a named block of hand-made features of a candidate. Start at `assemble.py`, which training,
`score` and `/rank` all call. `registry.py` says how a signal is declared, and `raw_features.py` what it
can read. The other modules declare signals.
"""
