"""Access to disks, S3, SQLite and Redis.

In: a path or a URL. Out: a `Folder` with atomic writes, or a Redis client. Read `folder.py` first.
"""
