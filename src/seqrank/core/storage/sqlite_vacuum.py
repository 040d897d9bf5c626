"""Removes the bytes of deleted rows from a SQLite file."""

import sqlite3

from seqrank.core.errors import SeqrankError


def vacuum(db: sqlite3.Connection) -> None:
    """Rewrites the file without its free space, and empties its write-ahead log."""
    db.execute("VACUUM")
    if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        path = db.execute("PRAGMA database_list").fetchone()[2]
        raise SeqrankError(f"Another program keeps {path} in a transaction. End that, and try again.")
