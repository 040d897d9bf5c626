"""Labels impressions from the events that followed them.

In: DuckDB views of events and impressions. Out: SQL for labelled impressions, and click counts by user.
Start with `attribution.py`.
"""
