"""Turns users' files and live events into the log, checks it, and sorts it for the features step.

In: the files named under `data`, and the journal. Out: Parquet partitions and a `Manifest` that lists them.
Start with `log/staging.py`. A file passes through `reading`, `parsing` and `log`, in that order.
`validation` then checks what is new, `labels` labels impressions, and `sorting` turns the log into arrays.
"""
