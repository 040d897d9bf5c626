"""Exponentially decayed counts of each item's events and impressions.

A time-ordered `Stream` of rows goes in, and each candidate's counts at its request's time come out. Read
decayed.py first. point_in_time.py reads past values, and user_limits.py bounds one user's influence.
"""
