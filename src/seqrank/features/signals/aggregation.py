"""Sums over a user's rows that match a candidate, at a cost of rows plus candidates and not their product.

R requests, N rows (events or exposures), M candidates, V values a row.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numba import njit

from seqrank.features.contract import RESERVED, FieldSpec
from seqrank.features.data.arrays import Array
from seqrank.features.encoding.vocabulary import Encoded

NO_KEY = -1
BUCKETS_PER_DEVIATION = 2  # two amounts match if their logarithms fall into one bucket


def keys_of(fields: Sequence[FieldSpec], encoded: Encoded, first_slot: int = 0) -> Iterator[Array]:
    """For each field, the keys [rows, slots] by which rows match. An unknown value matches nothing."""
    slot, number = first_slot, 0
    for field in fields:
        if field.slots:
            codes = encoded.codes[:, slot : (slot := slot + field.slots)]
            yield np.where(codes >= RESERVED, codes, NO_KEY)
        else:
            amount, known = encoded.numbers[:, number : (number := number + 2)].T
            buckets = np.floor((amount + 10) * BUCKETS_PER_DEVIATION).astype(np.int64)
            yield np.where(known > 0, buckets, NO_KEY)[:, None]


@njit(cache=True, nogil=True, fastmath=True)
def matching_sums(row_offsets: Array, keys: Array, values: Array, offsets: Array, wanted: Array) -> Array:
    """Returns [M, V]: the sum of the `values` of the request's rows that have the candidate's key.

    `keys` is [N, slots] and `wanted` [M, any slots]. A candidate with several keys gets the mean over them.
    """
    out, longest = np.zeros((len(wanted), values.shape[1]), np.float32), 1
    for request in range(len(offsets) - 1):
        longest = max(longest, (row_offsets[request + 1] - row_offsets[request]) * keys.shape[1])
    table = np.full(table_size(2 * longest), NO_KEY, np.int64)
    sums, used = np.zeros((len(table), values.shape[1]), np.float32), np.empty(longest, np.int64)
    for request in range(len(offsets) - 1):
        filled = 0
        for row in range(row_offsets[request], row_offsets[request + 1]):
            for column in range(keys.shape[1]):
                if keys[row, column] != NO_KEY:
                    slot = slot_of(table, keys[row, column])
                    table[slot], used[filled], filled = keys[row, column], slot, filled + 1
                    for v in range(values.shape[1]):
                        sums[slot, v] += values[row, v]
        for m in range(offsets[request], offsets[request + 1] if filled else 0):
            count = 0
            for column in range(wanted.shape[1]):
                if wanted[m, column] != NO_KEY:
                    slot, count = slot_of(table, wanted[m, column]), count + 1
                    for v in range(values.shape[1]):
                        out[m, v] += sums[slot, v]
            for v in range(values.shape[1] if count > 1 else 0):
                out[m, v] /= count
        for slot in used[:filled]:
            table[slot] = NO_KEY
            for v in range(values.shape[1]):
                sums[slot, v] = 0
    return out


@njit(cache=True, nogil=True, fastmath=True)
def mean_cosines(
    chosen: Array,
    rows: tuple[Array, ...],
    weights: Array,
    candidates: tuple[Array, ...],
    vectors: Array,
    out: Array,
) -> None:
    """Fills `out` [M] for the chosen requests: each candidate's weighted mean cosine with the rows."""
    (row_offsets, row_item), (offsets, item) = rows, candidates
    mean = np.empty(vectors.shape[1], np.float32)
    for request in chosen:
        mean[:], total = 0, np.float32(1e-6)
        for row in range(row_offsets[request], row_offsets[request + 1]):
            total += weights[row]
            if weights[row] and row_item[row] < len(vectors):
                weight, vector = weights[row], vectors[row_item[row]]
                for k in range(len(mean)):
                    mean[k] += weight * vector[k]
        for m in range(offsets[request], offsets[request + 1]):
            if item[m] < len(vectors):
                dot, vector = np.float32(0), vectors[item[m]]
                for k in range(len(mean)):
                    dot += mean[k] * vector[k]
                out[m] = dot / total


@njit(inline="always")
def table_size(least: int) -> int:
    size = 64
    while size < least:
        size *= 2
    return size


@njit(inline="always")
def slot_of(table: Array, key: int) -> int:
    """The key's slot in an open-addressed hash table, or the empty slot where it belongs."""
    slot = key * 40503 & (len(table) - 1)
    while (table[slot] != NO_KEY) & (table[slot] != key):
        slot = (slot + 1) & (len(table) - 1)
    return slot
