"""Item-to-item similarity, by co-visitation and by a truncated SVD.

Each user's first interaction with each item goes in, and a `Similarity` for each cut-off time comes out. Read
snapshot.py first.
"""
