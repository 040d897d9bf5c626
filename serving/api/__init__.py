"""The HTTP endpoints: JSON requests go in, and rankings, acknowledgements or errors come out.

Start with `middleware.py`, which checks every request. `rank_handlers.py` then answers the reads, and
`event_handlers.py` the writes.
"""
