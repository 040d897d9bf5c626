"""The journal's interface and entry format. It holds live rows in order until a run adds them to the log."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from seqrank.core.errors import SeqrankError

FORMAT = 1
PAGE = 200  # entries
# An offset is the time of the append in ms, then a counter. So a journal that was lost and begun again
# never hands out an offset that a manifest has already passed.
COUNTER_BITS = 20

Kind = Literal["events", "impressions", "items", "availability", "links"]
Row = dict[str, Any]  # in the log's columns, with times in ms


class JournalEntry(NamedTuple):
    """The rows of one request."""

    offset: int
    kind: Kind
    rows: list[Row]


class Lease(ABC):
    """A lock that elects the one writer of the `recent` view."""

    @abstractmethod
    def hold(self) -> bool:
        """Takes or renews the lease without waiting, and returns whether this process has it."""

    @abstractmethod
    def release(self) -> None: ...


class Journal(ABC):
    """An append-only queue of entries, safe to share between threads.

    A row may be in it twice, so readers deduplicate by the row's key.
    """

    def append(self, kind: Kind, rows: Sequence[Row]) -> int:
        """Appends an entry, and returns its offset once it is on disk."""
        return self._append(encode(kind, rows))

    def read(self, after: int, limit: int = PAGE) -> list[JournalEntry]:
        return [decode(offset, body) for offset, body in self._read(after, limit)]

    def holds(self, offset: int) -> bool:
        return [found for found, _ in self._read(offset - 1, 1)] == [offset]

    def entries(self, after: int, until: int | None = None) -> Iterator[JournalEntry]:
        """Yields the entries after an offset, up to `until`.

        `until` defaults to the newest entry at the start, because a busy site never stops appending.
        """
        until = self.head() if until is None else until
        while after < until and (page := self.read(after)):
            yield from (entry for entry in page if entry.offset <= until)
            after = page[-1].offset

    def erase(self, erased: Callable[[Row], bool]) -> int:
        """Deletes the rows that match, and returns their number.

        Entries cannot be edited, so an entry's other rows are appended again before it is deleted.
        """
        count = 0
        for offset, kind, rows in self.entries(0):
            if len(kept := [row for row in rows if not erased(row)]) < len(rows):
                if kept:
                    self.append(kind, kept)
                self._delete(offset)
                count += len(rows) - len(kept)
        return count

    @abstractmethod
    def head(self) -> int:
        """Returns the newest entry's offset, or 0 if there is none."""

    @abstractmethod
    def trim(self, until: int) -> None:
        """Drops the entries up to and including an offset."""

    @abstractmethod
    def pushed_offset(self) -> int:
        """Returns the offset up to which events have been pushed to the online store."""

    @abstractmethod
    def mark_pushed(self, offset: int) -> None: ...

    @abstractmethod
    def lease(self) -> Lease: ...

    def rewrite_files(self) -> None:  # noqa: B027
        """Asks the store to rewrite its files, so that they no longer hold the bytes of deleted entries."""

    def durability_warning(self) -> str | None:
        """Returns why an acknowledged entry could be lost, or None if the store is durable."""
        return None

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _append(self, body: bytes) -> int: ...

    @abstractmethod
    def _delete(self, offset: int) -> None: ...

    @abstractmethod
    def _read(self, after: int, limit: int) -> list[tuple[int, bytes]]: ...


def encode(kind: Kind, rows: Sequence[Row]) -> bytes:
    content = {"format": FORMAT, "kind": kind, "rows": rows}
    return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()


def decode(offset: int, body: bytes) -> JournalEntry:
    content = json.loads(body)
    if content["format"] != FORMAT:
        raise SeqrankError(
            f"Journal entry {offset} has format {content['format']}, and this seqrank reads format {FORMAT}. "
            "Use the release that wrote it, or a later one."
        )
    return JournalEntry(offset, content["kind"], content["rows"])
