"""The journal as a SQLite file, shared by the processes of one machine."""

import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from seqrank.core import clock
from seqrank.core.journal.base import COUNTER_BITS, Journal, Lease, Row
from seqrank.core.storage.sqlite_vacuum import vacuum

SCHEMA = """
    CREATE TABLE IF NOT EXISTS entries (position INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, position INTEGER NOT NULL);"""
# Only for a new file: `auto_vacuum` writes even when it changes nothing, which fails on a full disk.
NEW = f"PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; {SCHEMA}"


class SqliteJournal(Journal):
    def __init__(self, folder: Path, timeout: float) -> None:
        self._folder, self._timeout = folder, timeout
        # A connection for each thread, so that a read never waits behind another thread's fsync.
        self._connections: dict[int, sqlite3.Connection] = {}
        self._created = False

    @property
    def _db(self) -> sqlite3.Connection:
        if (db := self._connections.get(threading.get_ident())) is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            path = self._folder / "journal.db"
            db = sqlite3.connect(path, timeout=self._timeout, isolation_level=None, check_same_thread=False)
            if not self._created:
                # Changing the journal mode fails at once, rather than waits, if two processes try together.
                with FileLock(self._folder / ".create.lock"):
                    db.executescript(f"PRAGMA journal_mode = WAL; {SCHEMA}" if path.stat().st_size else NEW)
                self._created = True
            db.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
            self._connections[threading.get_ident()] = db
        return db

    def _rows(self, query: str, *parameters: object) -> list[Any]:
        return self._db.execute(query, parameters).fetchall()

    def _append(self, body: bytes) -> int:
        last = "coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'entries'), 0)"
        query = f"INSERT INTO entries VALUES (max(?, {last} + 1), ?)"
        return self._db.execute(query, (clock.now() << COUNTER_BITS, body)).lastrowid or 0

    def _read(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        return self._rows("SELECT * FROM entries WHERE position > ? ORDER BY position LIMIT ?", after, limit)

    def _delete(self, offset: int) -> None:
        self._rows("DELETE FROM entries WHERE position = ?", offset)

    def erase(self, erased: Callable[[Row], bool]) -> int:
        count = super().erase(erased)
        vacuum(self._db)
        return count

    def head(self) -> int:
        return int(self._rows("SELECT max(position) FROM entries")[0][0] or 0)

    def trim(self, until: int) -> None:
        # In small transactions, so that appends never wait long for the lock.
        some = "SELECT position FROM entries WHERE position <= ? ORDER BY position LIMIT 1000"
        while self._db.execute(f"DELETE FROM entries WHERE position IN ({some})", (until,)).rowcount:
            pass

    def pushed_offset(self) -> int:
        return int(self._rows("SELECT max(position) FROM marks WHERE name = 'folded'")[0][0] or 0)

    def mark_pushed(self, offset: int) -> None:
        self._rows("INSERT OR REPLACE INTO marks VALUES ('folded', ?)", offset)

    def lease(self) -> Lease:
        return _FileLease(self._folder / ".writer.lock")

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()


class _FileLease(Lease):
    """A file lock. The kernel frees it when its holder dies, and never before."""

    def __init__(self, path: Path) -> None:
        self._lock = FileLock(path, blocking=False, thread_local=False)

    def hold(self) -> bool:
        try:
            return self._lock.is_locked or bool(self._lock.acquire())
        except Timeout:
            return False

    def release(self) -> None:
        self._lock.release(force=True)
