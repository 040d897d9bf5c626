"""Generates the logs of a simulated shop, for demos and tests.

In: a `ShopConfig`. Out: Parquet files of events, impressions, items and users. The code is in `shop.py`.
"""
