"""Maps string ids to integers without a Python object for each, which would cost 150 bytes an id."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from seqrank.features.data.arrays import Array

ABSENT = -1
DELIMITER = 0xFF  # separates ids, since it never occurs in UTF-8


class IdIndex:
    """An open-addressing hash table over an Arrow column of distinct ids, plus a dict of ids added later."""

    def __init__(self, listed: pa.ChunkedArray) -> None:
        column = listed.chunk(0) if listed.num_chunks == 1 else listed.combine_chunks()
        self._listed = column.cast(pa.string())
        # Read-only whatever their source, so that the kernels are compiled once.
        _, starts, text = (memoryview(each or b"").toreadonly() for each in self._listed.buffers())
        self._text = (
            np.frombuffer(starts, np.int32)[self._listed.offset :][: len(column) + 1],
            np.frombuffer(text, np.uint8),
        )
        self._added: list[str] = []
        self._numbers_added: dict[str, int] = {}
        self._table = np.full(1 << (3 * len(column) // 2).bit_length(), ABSENT, np.int32)
        _fill(self._table, *self._text)

    def __len__(self) -> int:
        return len(self._listed) + len(self._added)

    def names(self, numbers: Sequence[int] | Array) -> list[str]:
        """Returns the id of each number."""
        numbers = np.asarray(numbers, np.int64)
        added = numbers >= len(self._listed)
        names = self._listed.take(pa.array(numbers, mask=added)).to_numpy(zero_copy_only=False).tolist()
        for place in np.flatnonzero(added).tolist():
            names[place] = self._added[numbers[place] - len(self._listed)]
        return list(names)

    def starting_with(self, prefix: str) -> Array:
        """Returns the numbers of the listed ids that have a prefix."""
        return np.flatnonzero(pc.starts_with(self._listed, prefix))

    def numbers(self, ids: Sequence[str], add_unknown: bool = False) -> Array:
        """Returns each id's number.

        Unknown ids get numbers past the end. Those hold for this call only, unless `add_unknown` is set.
        """
        text = chr(0xDC00 + DELIMITER).join(ids).encode(errors="surrogateescape")
        numbers, absent = _find(self._table, *self._text, np.frombuffer(text, np.uint8), len(ids))
        unknown, first = dict[str, int](), len(self)
        for place in absent.tolist():
            number = self._numbers_added.get(ids[place])
            numbers[place] = (
                unknown.setdefault(ids[place], first + len(unknown)) if number is None else number
            )
        if add_unknown:
            self._added += unknown
            self._numbers_added |= unknown
        return numbers


@njit(inline="always")
def _slot(table: Array, starts: Array, listed: Array, text: Array, start: Any, stop: Any) -> Any:
    """Returns the table slot that holds the id `text[start:stop]`, or the empty slot for it."""
    code = np.uint64(0xCBF29CE484222325)  # FNV-1a
    for at in range(start, stop):
        code = (code ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
    slot = np.int64((code ^ (code >> np.uint64(32))) & np.uint64(len(table) - 1))
    while table[slot] != ABSENT:
        held, same = starts[table[slot]], 0
        if starts[table[slot] + 1] - held == stop - start:
            while same < stop - start and listed[held + same] == text[start + same]:
                same += 1
            if same == stop - start:
                break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@njit(cache=True, nogil=True)
def _fill(table: Array, starts: Array, listed: Array) -> None:
    for row in range(len(starts) - 1):
        table[_slot(table, starts, listed, listed, np.int64(starts[row]), np.int64(starts[row + 1]))] = row


@njit(cache=True, nogil=True)
def _find(table: Array, starts: Array, listed: Array, text: Array, count: int) -> tuple[Array, Array]:
    """Returns the ids' numbers, and the positions of the ids that were not found."""
    numbers, start = np.empty(count, np.int32), 0
    for row in range(count):
        stop = start
        while stop < len(text) and text[stop] != DELIMITER:
            stop += 1
        numbers[row], start = table[_slot(table, starts, listed, text, start, stop)], stop + 1
    return numbers, np.nonzero(numbers == ABSENT)[0]
