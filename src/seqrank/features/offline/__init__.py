"""Point-in-time features for training, evaluation and batch scoring.

A `SortedLog` goes in, and a `Dataset` comes out, which yields batches of model inputs. Read build.py first
for how a dataset is made, then dataset.py and replay.py for how it is read.
"""
