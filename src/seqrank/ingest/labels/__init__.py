"""Labels impressions from the events that followed them.

In: DuckDB views of events and impressions. Out: SQL for labelled impressions.
Start with `attribution.py`.
"""
