"""Finds the rows of a query that earlier runs have not read.

The rows that were read are remembered as ranges of one ordered column, the cursor, each with its count. A run
reads what lies past the last range, and each range whose count has changed. A watermark alone would miss a
row that ties with it, a row that is committed late, and everything after one wrong time in the future.
"""

from collections.abc import Callable, Iterator
from datetime import date, datetime
from decimal import Decimal
from itertools import groupby
from typing import Any, NamedTuple
from uuid import UUID

import sqlalchemy as sa

from seqrank.core.errors import InputError
from seqrank.core.workspace.manifest import CursorRanges
from seqrank.ingest.reading.database import Query, Row

RANGE_ROWS = 100_000  # roughly what one late row costs to read again
MOST_RANGES = 500
_PARSERS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "str": str,
    "UUID": UUID,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}
_NULLS = -1  # the number of the range of rows without a cursor


class _Range(NamedTuple):
    """The rows after the previous range, up to and including the cursor value `last`."""

    last: Any
    rows: int


class NewRows:
    """Compares a query with what was read of it. Read `rows` to its end, and then store `ranges`."""

    def __init__(self, query: Query, column: str, stored: CursorRanges | None) -> None:
        self._query, self._name = query, column
        self._cursor: sa.ColumnClause[Any] = sa.column(column)
        # PostgreSQL has no `min` for a UUID, so this sorts.
        lowest = sa.select(self._cursor).select_from(query.subquery).where(self._cursor.is_not(None))
        found = list(query.rows(lowest.order_by(self._cursor).limit(1)))
        self._first: Any = found[0][0] if found else None
        self._kind = type(self._first).__name__ if found else stored.kind if stored else "int"
        if self._kind not in _PARSERS:
            raise InputError(f'The cursor "{column}" must hold times, numbers or text, and not {self._kind}.')

        self._ranges: list[_Range] = []
        self._nulls, self.has_oldest_rows = 0, False
        if stored and stored.first is not None and (stored.column, stored.kind) == (column, self._kind):
            parse = _PARSERS[self._kind]
            self._ranges = [_Range(parse(last), rows) for last, rows in stored.ranges]
            self._nulls = stored.nulls
            self.has_oldest_rows = bool(found) and self._first <= parse(stored.first)
            self._first = self._first if self.has_oldest_rows else stored.first
        self._counts = self._count()
        self._stale = {
            number
            for number, known in enumerate([self._nulls, *(each.rows for each in self._ranges), 0], _NULLS)
            if self._counts.get(number, 0) != known
        }

    @property
    def nulls(self) -> int:
        """How many rows have no cursor."""
        return self._counts.get(_NULLS, 0)

    @property
    def expected(self) -> int:
        """How many rows `rows` will yield, unless the table changes meanwhile."""
        return sum(self._counts.get(number, 0) for number in self._stale)

    def skip_nulls(self) -> None:
        self._stale.discard(_NULLS)

    def reread(self, newest: int | None = None) -> None:
        """Reads the newest ranges, or all rows, even if their counts are the same."""
        self._stale |= set(range(len(self._ranges))[-newest:] if newest else self._counts)

    def rows(self) -> Iterator[Row]:
        """Yields the rows to read. It counts them itself, so the next run finds any that come meanwhile."""
        if _NULLS in self._stale:
            self._nulls = 0
            for row in self._query.rows(self._query.everything.where(self._cursor.is_(None))):
                self._nulls += 1
                yield row
        updated: list[_Range] = []
        for is_stale, group in groupby(range(len(self._ranges) + 1), self._stale.__contains__):
            numbers = list(group)
            if is_stale:
                yield from self._read(numbers[0], numbers[-1], updated)
            else:
                updated += self._ranges[numbers[0] : numbers[-1] + 1]
        self._ranges = _merged(updated)

    @property
    def ranges(self) -> CursorRanges:
        return CursorRanges(
            column=self._name,
            kind=self._kind,
            first=None if self._first is None else str(self._first),
            ranges=[(str(each.last), each.rows) for each in self._ranges],
            nulls=self._nulls,
        )

    def _count(self) -> dict[int, int]:
        """Counts the rows of each range in one pass. The last number is for the rows past all ranges."""

        def search(low: int, high: int) -> sa.ColumnElement[int]:
            if low == high:
                return sa.literal_column(str(low))
            middle = (low + high) // 2
            within = self._cursor <= self._ranges[middle].last
            return sa.case((within, search(low, middle)), else_=search(middle + 1, high))

        number = sa.case(
            (self._cursor.is_(None), sa.literal_column(str(_NULLS))), else_=search(0, len(self._ranges))
        )
        numbered = sa.select(number.label("number")).select_from(self._query.subquery).subquery()
        counts = sa.select(numbered.c.number, sa.func.count()).group_by(numbered.c.number)
        return {int(row[0]): row[1] for row in self._query.rows(counts)}

    def _read(self, first: int, last: int, into: list[_Range]) -> Iterator[Row]:
        """Yields the rows of consecutive ranges, and divides them anew `into` ranges."""
        is_bounded = last < len(self._ranges)
        statement = self._query.everything.order_by(self._cursor).where(
            self._cursor > self._ranges[first - 1].last if first else self._cursor.is_not(None),
            *([self._cursor <= self._ranges[last].last] if is_bounded else []),
        )
        size = max(RANGE_ROWS, 2 * sum(self._counts.values()) // MOST_RANGES)
        place, newest, held = self._query.columns.index(self._name), None, 0
        for row in self._query.rows(statement):
            if held >= size and row[place] != newest:
                into.append(_Range(newest, held))
                held = 0
            newest, held = row[place], held + 1
            yield row
        if held:
            into.append(_Range(self._ranges[last].last if is_bounded else newest, held))


def _merged(ranges: list[_Range]) -> list[_Range]:
    """Joins the smallest neighbours among the older half, until the ranges are few enough."""
    while len(ranges) > MOST_RANGES:
        at = min(range(len(ranges) // 2), key=lambda at: ranges[at].rows + ranges[at + 1].rows)
        ranges[at : at + 2] = [_Range(ranges[at + 1].last, ranges[at].rows + ranges[at + 1].rows)]
    return ranges
