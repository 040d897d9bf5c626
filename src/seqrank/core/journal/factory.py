"""Opens a workspace's journal, on SQLite or Redis."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from seqrank.core.errors import SeqrankError
from seqrank.core.journal.base import Journal
from seqrank.core.journal.sqlite import SqliteJournal
from seqrank.core.storage.redis_address import RedisAddress
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import StoreLocation

STORE_TIMEOUT = 60.0  # seconds that a step or a command waits for the store


def open_journal(workspace: Workspace, store: StoreLocation, timeout: float = STORE_TIMEOUT) -> Journal:
    if store.redis is None:
        return SqliteJournal(workspace.journal.local(), timeout)
    from seqrank.core.journal.redis import RedisJournal

    return RedisJournal(RedisAddress.resolve(store.redis), store.project, timeout)


@contextmanager
def journal_of(workspace: Workspace, store: StoreLocation) -> Iterator[Journal]:
    """Opens the journal for a step or a command. Any Redis error in the block becomes a `SeqrankError`."""
    with redis_errors(store), closing(open_journal(workspace, store)) as journal:
        yield journal


@contextmanager
def redis_errors(store: StoreLocation) -> Iterator[None]:
    from redis.exceptions import RedisError

    try:
        yield
    except RedisError as error:
        raise SeqrankError(f"Redis at {RedisAddress.resolve(store.redis)} failed: {error}") from error
