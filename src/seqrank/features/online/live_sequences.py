"""Turns the journal's rows into users' events and exposures, and holds them until the store has them."""

from collections.abc import Iterable, Iterator

from seqrank.core.journal.base import JournalEntry, Row
from seqrank.core.workspace.feature_pointer import FeaturePointer
from seqrank.features.online.user_features import SEQUENCE_TABLES, LiveEvents, SequenceTable, UserEvent


def kept_lengths(published: FeaturePointer) -> dict[SequenceTable, int]:
    """Returns how many of a user's newest rows are kept, for each table that a retained model reads."""
    lengths = zip(SEQUENCE_TABLES, (published.history, published.exposures), strict=True)
    return {table: length for table, length in lengths if length}


def user_event(published: FeaturePointer, table: SequenceTable, row: Row) -> UserEvent:
    return UserEvent.of(row) if table == "events" else UserEvent.shown(row, published.exposure_context)


def rows_of(table: SequenceTable, entries: Iterable[JournalEntry]) -> Iterator[tuple[int, Row]]:
    """Yields a table's rows, each with the offset of its entry."""
    return ((entry.offset, row) for entry in entries if entry.kind == table for row in entry.rows)


class PendingSequences:
    """The live rows that the writer may not have pushed to the store yet. Rankings never wait for it."""

    def __init__(self, published: FeaturePointer) -> None:
        self._published, self._lengths, self._pushed = published, kept_lengths(published), 0
        # By table and user, and then by key. Each is held with its journal offset.
        self._held: dict[tuple[SequenceTable, str], dict[int, tuple[int, UserEvent]]] = {}

    def add(self, table: SequenceTable, offset: int, row: Row) -> None:
        """Keeps a row for its user. Duplicates are merged away when the history is read."""
        if offset <= self._pushed or not (most := self._lengths.get(table)):
            return
        held = self._held.setdefault((table, row["user_id"]), {})
        held.setdefault(row["key"], (offset, user_event(self._published, table, row)))
        if len(held) > 2 * most:
            for key in sorted(held, key=lambda key: (held[key][1].time, key))[:-most]:
                del held[key]

    def of_user(self, user_id: str) -> LiveEvents:
        """Returns a copy of the user's rows."""
        return {
            table: [event for _, event in self._held.get((table, user_id), {}).values()]
            for table in self._lengths
        }

    def extend(self, live: LiveEvents, user_id: str, entries: list[JournalEntry]) -> None:
        """Adds to `live` the user's rows in these entries."""
        for table, events in live.items() if entries else ():
            own = (row for _, row in rows_of(table, entries) if row["user_id"] == user_id)
            events.extend(user_event(self._published, table, row) for row in own)

    def drop_pushed(self, offset: int) -> None:
        """Drops the rows up to `offset`, which the online store now has."""
        self._pushed = offset
        kept = (
            (owner, {key: each for key, each in held.items() if each[0] > offset})
            for owner, held in self._held.items()
        )
        self._held = {owner: held for owner, held in kept if held}
