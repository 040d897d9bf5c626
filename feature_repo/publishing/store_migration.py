"""Moves a workspace's journal to another store, while the service goes on accepting writes.

Entries that are not yet in the log are copied in two passes: before the pointer moves, and again once no
worker writes to the old store. A row that is copied twice counts once.
"""

import secrets
import time
from itertools import batched
from typing import ClassVar

from seqrank.core.documents import Document
from seqrank.core.journal.backup import JournalBackup
from seqrank.core.journal.base import Journal
from seqrank.core.journal.factory import STORE_TIMEOUT, journal_of
from seqrank.core.storage.redis_address import RedisAddress
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.copy_detection import is_copy
from seqrank.core.workspace.feature_pointer import StoreLocation

REPLICATION_SECONDS = 1


class StoreMigration(Document):
    """Records an unfinished move. It is removed once the old store has been emptied."""

    FILE: ClassVar[str] = "move.json"

    former: StoreLocation
    carried: int  # the last offset of its journal that was copied


def begin_move(
    workspace: Workspace, former: StoreLocation, store: StoreLocation, journal: Journal, offset: int
) -> None:
    """Copies the former store's entries after `offset` to `journal`, which is the journal of `store`."""
    if not _is_same(former, store):
        carried = _copy_entries(workspace, former, journal, offset)
        if not is_copy(workspace, former):
            workspace.feast.save(StoreMigration(former=former, carried=carried))


def finish_move(workspace: Workspace, move: StoreMigration, store: StoreLocation) -> None:
    """Copies the last entries, and empties the former store. Call it once every worker has left it."""
    if not _is_same(move.former, store) and not is_copy(workspace, move.former):
        with journal_of(workspace, store) as journal:
            carried = _copy_entries(workspace, move.former, journal, move.carried)
        with journal_of(workspace, move.former) as left:
            left.trim(carried)
            if move.former.redis:
                _delete_keys(move.former)
    workspace.feast.remove(StoreMigration.FILE)


def _copy_entries(workspace: Workspace, former: StoreLocation, journal: Journal, after: int) -> int:
    """Appends the former store's entries after an offset to `journal`, and returns the last offset copied."""
    backup, marked, carried = JournalBackup(workspace), set[str](), after
    with journal_of(workspace, former) as before:
        for carried, kind, rows in before.entries(after):
            if kind == "availability":
                backup.keep_marks(carried, rows)
                marked.update(row["item_id"] for row in rows)
            else:
                journal.append(kind, rows)
    # Only an item's newest mark goes, since it may have had another in the new store by now.
    newest = {row["item_id"]: row for entry in backup.marks(after) for row in entry.rows}
    if marked:
        journal.append("availability", [newest[item_id] for item_id in sorted(marked)])
    return carried


def _is_same(one: StoreLocation, other: StoreLocation) -> bool:
    """Returns whether two locations hold the same data. Two addresses may lead to one Redis or a replica."""
    if not (one.redis and other.redis) or one.project != other.project or one == other:
        return one == other
    first, second = (RedisAddress.resolve(each.redis) for each in (one, other))
    if first == second:
        return True
    probe = f"{one.project}:probe:{secrets.token_hex(8)}"
    with first.connect(STORE_TIMEOUT) as former, second.connect(STORE_TIMEOUT) as redis:
        former.set(probe, 1, ex=60)
        time.sleep(REPLICATION_SECONDS)
        return bool(redis.exists(probe))


def _delete_keys(store: StoreLocation) -> None:
    """Deletes a project's keys. Feast's keys end with the project's name, and the journal's start with it."""
    with RedisAddress.resolve(store.redis).connect(STORE_TIMEOUT) as redis:
        for keys in batched(redis.scan_iter(f"*{store.project}*", 1000), 1000, strict=False):
            redis.unlink(*keys)
