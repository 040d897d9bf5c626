"""Turns a run's verdict, scores and data checks into one HTML page. Start at `page.py`."""
