"""How each candidate relates to each event of the history, and summaries of that over the history."""

import numpy as np
from numba import njit

from seqrank.core.clock import HOUR
from seqrank.features.arrays import Array
from seqrank.features.contract import RESERVED

# The relations between an event and a candidate. One more follows for each attribute with codes.
SAME_ITEM, BESIDE, FOLLOWS, CLOSENESS, COARSE_CLOSENESS, FIXED_RELATIONS = range(6)
# The summaries of a relation over the history.
MEAN, RECENT, VISIT, NEWEST, STRONGEST, SUMMARIES = range(6)
FADING = 0.75  # an event's weight among the recent ones, relative to the next


@njit(cache=True, nogil=True, fastmath=True)
def relate(
    chosen: Array,
    history: tuple[Array, ...],
    candidates: tuple[Array, ...],
    snapshot: tuple[Array, ...],
    field_slots: Array,
    out: tuple[Array, ...],
) -> None:
    """Fills, for the chosen requests, `pairs` [events x candidates, relations] and what sums them up."""
    event_offsets, event_item, event_codes, event_gap, event_behavior = history
    offsets, item, codes = candidates
    beside_offsets, beside_item, beside_weight, next_offsets, next_item, next_weight, vectors, coarse = (
        snapshot
    )
    pair_offsets, pairs, summaries, seen_as = out
    relations, known = pairs.shape[1], len(vectors)

    for request in chosen:
        first, count = offsets[request], offsets[request + 1] - offsets[request]
        start, length = event_offsets[request], event_offsets[request + 1] - event_offsets[request]
        table, twin = _candidate_table(item[first : first + count])
        recent_total, visit_total = 0.0, 0.0
        for t in range(length):
            event, rows = start + t, pairs[pair_offsets[request] + t * count :]
            a = event_item[event]
            if a < known:
                for k in range(beside_offsets[a], beside_offsets[a + 1]):
                    _mark(rows, BESIDE, beside_item[k], beside_weight[k], table, twin, item, first)
                for k in range(next_offsets[a], next_offsets[a + 1]):
                    _mark(rows, FOLLOWS, next_item[k], next_weight[k], table, twin, item, first)
            recent = FADING ** (length - 1 - t)
            # Events close in time to the newest one belong to the same visit.
            visit = 1 / (1 + (event_gap[event] - event_gap[start + length - 1]) / HOUR)
            recent_total, visit_total = recent_total + recent, visit_total + visit
            for c in range(count):
                m = first + c
                b = item[m]
                if a == b:
                    rows[c, SAME_ITEM], seen_as[m] = 1, event_behavior[event]
                elif a < known and b < known:
                    rows[c, CLOSENESS], rows[c, COARSE_CLOSENESS] = _dot(vectors, a, b), _dot(coarse, a, b)
                for field in range(len(field_slots) - 1):
                    rows[c, FIXED_RELATIONS + field] = _overlap(
                        event_codes, event, codes, m, field_slots[field], field_slots[field + 1]
                    )
                for r in range(relations):
                    value = rows[c, r]
                    summaries[m, r, MEAN] += value
                    summaries[m, r, RECENT] += value * recent
                    summaries[m, r, VISIT] += value * visit
                    summaries[m, r, NEWEST] = value
                    summaries[m, r, STRONGEST] = max(summaries[m, r, STRONGEST], value)

        for m in range(first, first + count if length else first):
            for r in range(relations):
                summaries[m, r, MEAN] /= length
                summaries[m, r, RECENT] /= recent_total
                summaries[m, r, VISIT] /= visit_total


@njit(inline="always")
def _dot(vectors: Array, a: int, b: int) -> float:
    total = np.float32(0)
    for k in range(vectors.shape[1]):
        total += vectors[a, k] * vectors[b, k]
    return float(total)


@njit(inline="always")
def _candidate_table(items: Array) -> tuple[Array, Array]:
    """A hash table of candidates by item: the head of each bucket, and each candidate's successor in it."""
    size = 64
    while size < 16 * len(items):
        size *= 2
    table, twin = np.full(size, -1, np.int32), np.empty(len(items), np.int32)
    for c in range(len(items)):
        twin[c], table[items[c] & (size - 1)] = table[items[c] & (size - 1)], c
    return table, twin


@njit(inline="always")
def _mark(
    rows: Array,
    relation: int,
    neighbour: int,
    weight: float,
    table: Array,
    twin: Array,
    item: Array,
    first: int,
) -> None:
    c = table[neighbour & (len(table) - 1)]
    while c >= 0:
        if item[first + c] == neighbour:
            rows[c, relation] = np.sqrt(weight)
        c = twin[c]


@njit(inline="always")
def _overlap(left: Array, i: int, right: Array, j: int, start: int, stop: int) -> float:
    """The share of the candidate's values in a field that the event's item has too."""
    shared, values = 0, 0
    for slot in range(start, stop):
        if right[j, slot] >= RESERVED:
            values += 1
            for other in range(start, stop):
                shared += left[i, other] == right[j, slot]
    return shared / values if values else 0.0
