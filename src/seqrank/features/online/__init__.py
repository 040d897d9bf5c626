"""The features that a service holds in memory and updates as live rows arrive.

The published item state and live events go in, and the state that `Ranker` reads comes out. Read
item_snapshot.py first, then item_updates.py.
"""
