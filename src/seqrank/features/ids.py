"""Ids and their numbers without a Python object for each, which would cost every worker 150 bytes an id."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numba import njit

from seqrank.features.arrays import Array

ABSENT = -1


class Ids:
    """A hash table over a column of distinct ids, which stays where it is, and the ids added since."""

    def __init__(self, listed: pa.ChunkedArray) -> None:
        column = listed.chunk(0) if listed.num_chunks == 1 else listed.combine_chunks()
        self._listed = column.cast(pa.string())
        self._text, self._added = _buffers(self._listed), list[str]()
        self._numbers_added: dict[str, int] = {}
        self._table = np.full(1 << (3 * len(column) // 2).bit_length(), ABSENT, np.int32)
        _probe(self._table, *self._text, *self._text, True)

    def __len__(self) -> int:
        return len(self._listed) + len(self._added)

    def names(self, numbers: Sequence[int] | Array) -> list[str]:
        numbers = np.asarray(numbers, np.int64)
        added = numbers >= len(self._listed)
        names = self._listed.take(pa.array(numbers, mask=added)).to_numpy(zero_copy_only=False).tolist()
        for place in np.flatnonzero(added).tolist():
            names[place] = self._added[numbers[place] - len(self._listed)]
        return list(names)

    def numbers(self, ids: Sequence[str], admit: bool = False) -> Array:
        """Strangers get numbers past the end, which last for this call, or with `admit` for good."""
        numbers = _probe(self._table, *self._text, *_buffers(pa.array(ids, pa.string())), False)
        strangers, first = dict[str, int](), len(self)
        for place in (numbers == ABSENT).nonzero()[0].tolist():
            number = self._numbers_added.get(ids[place])
            numbers[place] = (
                strangers.setdefault(ids[place], first + len(strangers)) if number is None else number
            )
        if admit:
            self._added += strangers
            self._numbers_added |= strangers
        return numbers


def _buffers(texts: pa.Array) -> tuple[Array, Array]:
    """Read-only whatever their source, so that the kernel is compiled once."""
    _, offsets, data = (memoryview(each or b"").toreadonly() for each in texts.buffers())
    return np.frombuffer(offsets, np.int32)[texts.offset :][: len(texts) + 1], np.frombuffer(data, np.uint8)


@njit(cache=True, nogil=True)
def _probe(table: Array, starts: Array, listed: Array, offsets: Array, asked: Array, fill: bool) -> Array:
    numbers = np.empty(max(len(offsets) - 1, 0), np.int32)
    for row in range(len(numbers)):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        code = np.uint64(0xCBF29CE484222325)  # FNV-1a
        for at in range(size):
            code = (code ^ np.uint64(asked[start + at])) * np.uint64(0x100000001B3)
        slot = np.int64((code ^ (code >> np.uint64(32))) & np.uint64(len(table) - 1))
        while table[slot] != ABSENT:
            held, same = starts[table[slot]], 0
            if starts[table[slot] + 1] - held == size:
                while same < size and listed[held + same] == asked[start + same]:
                    same += 1
                if same == size:
                    break
            slot = (slot + 1) & (len(table) - 1)
        numbers[row] = table[slot]
        if fill:
            table[slot] = row
    return numbers
