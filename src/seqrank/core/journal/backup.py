"""Keeps records of the journal in the workspace, in case the store loses entries.

Availability changes ("marks") are copied in full. For other rows it keeps only the offsets of some
acknowledged entries ("notes"), which is enough to detect a loss.
"""

from typing import ClassVar

from seqrank.core import clock
from seqrank.core.documents import Document, digest
from seqrank.core.journal.base import COUNTER_BITS, Journal, JournalEntry, Row, decode, encode
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import FeaturePointer, StoreLocation, read_published


class JournalLoss(Document):
    """Records that acknowledged entries were lost. `seqrank recovered` removes it."""

    FILE: ClassVar[str] = "loss.json"

    since: int
    until: int

    @property
    def message(self) -> str:
        since = f"between {clock.format_time(self.since)} and" if self.since else "up to"
        return (
            f"The store lost live rows that were acknowledged {since} about {clock.format_time(self.until)}. "
            "Send them again or deliver them in files, and then run `seqrank recovered`."
        )


class _Settled(Document):
    FILE: ClassVar[str] = "settled.json"

    offset: int  # entries up to here are no longer looked for


class JournalBackup:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._folder = workspace, workspace.acknowledged
        self._marks, self._notes = self._folder / "marks", self._folder / "offsets"

    def keep_marks(self, offset: int, rows: list[Row]) -> None:
        self._marks.write(str(offset), encode("availability", rows))

    def marks(self, after: int) -> list[JournalEntry]:
        """Returns the availability changes after an offset, oldest first."""
        offsets = sorted(offset for offset in map(int, self._marks.names()) if offset > after)
        bodies = self._marks.read_all([str(offset) for offset in offsets])
        return [decode(offset, body) for offset, body in zip(offsets, bodies, strict=True) if body]

    def note(self, store: StoreLocation, offset: int) -> None:
        """Notes that an entry was acknowledged."""
        self._notes.write(f"{digest(store)}-{offset}", b"")

    def drop_note(self, store: StoreLocation, offset: int) -> None:
        """Removes a note. Call `record_loss` first, or a loss could go unnoticed."""
        self._notes.remove(f"{digest(store)}-{offset}")

    def loss(self, journal: Journal, published: FeaturePointer) -> JournalLoss | None:
        """Returns the recorded loss, extended by any noted entry that is now missing from the journal."""
        known, noted = self._folder.load(JournalLoss), self._noted(published.store)
        missing = [each for each in noted if each > published.journal_offset and not journal.holds(each)]
        # A run may just have taken them in and trimmed the journal, or an erasure rewritten it.
        if not missing or read_published(self._workspace) != published or max(missing) <= self._settled():
            return known
        since, until = published.journal_offset >> COUNTER_BITS, max(missing) >> COUNTER_BITS
        if known:
            since, until = known.since, max(known.until, until)
        return JournalLoss(since=since, until=until)

    def record_loss(self, journal: Journal, published: FeaturePointer) -> JournalLoss | None:
        """Saves and returns the result of `loss`."""
        if (loss := self.loss(journal, published)) and loss != self._folder.load(JournalLoss):
            self._folder.save(loss)
        return loss

    def reset_notes(self, journal: Journal, store: StoreLocation) -> None:
        """Stops checking for the entries noted so far, and notes a new, empty entry in their place."""
        if noted := self._noted(store):
            offset = journal.append("events", [])
            self._folder.save(_Settled(offset=offset - 1))
            self.note(store, offset)
            for each in noted:
                self.drop_note(store, each)

    def accept_loss(self, journal: Journal, published: FeaturePointer) -> JournalLoss | None:
        """Clears the loss, if there is one, and returns it."""
        if loss := self.loss(journal, published):
            self.reset_notes(journal, published.store)
            self._folder.remove(JournalLoss.FILE)
        return loss

    def trim(self, published: FeaturePointer) -> None:
        """Removes the marks and notes of entries that are now in the log."""
        for name in self._marks.names():
            if int(name) <= published.journal_offset:
                self._marks.remove(name)
        for name in self._notes.names():
            store, _, offset = name.partition("-")
            if store != digest(published.store) or int(offset) <= published.journal_offset:
                self._notes.remove(name)

    def _noted(self, store: StoreLocation) -> list[int]:
        notes = (name.partition("-") for name in self._notes.names())
        return [int(offset) for owner, _, offset in notes if owner == digest(store)]

    def _settled(self) -> int:
        return settled.offset if (settled := self._folder.load(_Settled)) else 0
