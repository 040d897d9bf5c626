"""Tensor operations on jagged batches, in which each request's history has its own length.

Per-event tensors go in, and per-event or per-request tensors come out. Read `SequenceOps` in jagged.py first.
The other files implement its costliest operations with Numba, for training on a CPU.
"""
