"""How each candidate relates to each event of the history, and summaries of that over the history."""

import numpy as np
from numba import njit

from seqrank.core.clock import HOUR
from seqrank.features.contract import RESERVED
from seqrank.features.data.arrays import Array

# The relations between an event and a candidate. One more follows for each attribute with codes.
SAME_ITEM, COVISITED, NEXT_ITEM, CLOSENESS, COARSE_CLOSENESS, FIXED_RELATIONS = range(6)
# The summaries of a relation over the history.
MEAN, RECENT, VISIT, NEWEST, STRONGEST, SUMMARIES = range(6)
FADING = 0.75  # an event's weight among the recent ones, relative to the next
BUCKETS = 1 << 14  # of the candidates by item: so many that most of an event's neighbours find an empty one


@njit(cache=True, nogil=True, fastmath=True)
def relate(
    chosen: Array,
    history: tuple[Array, ...],
    candidates: tuple[Array, ...],
    snapshot: tuple[Array, ...],
    field_slots: Array,
    out: tuple[Array, ...],
) -> None:
    """Fills, for the chosen requests, `pairs` [events x candidates, relations] and `seen_as`."""
    event_offsets, event_item, event_codes, event_behavior = history
    offsets, item, codes = candidates
    (
        covisited_offsets,
        covisited_item,
        covisited_weight,
        next_offsets,
        next_item,
        next_weight,
        vectors,
        coarse,
    ) = snapshot
    pair_offsets, pairs, seen_as = out
    known, heads, twin = len(vectors), np.full(BUCKETS, -1, np.int32), np.empty(len(item), np.int32)

    for request in chosen:
        first, stop = offsets[request], offsets[request + 1]
        for m in range(first, stop):
            twin[m], heads[item[m] % BUCKETS] = heads[item[m] % BUCKETS], m
        for event in range(event_offsets[request], event_offsets[request + 1]):
            # The pair of this event and candidate m is row + m.
            a, row = (
                event_item[event],
                pair_offsets[request] + (event - event_offsets[request]) * (stop - first) - first,
            )
            for relation in (COVISITED, NEXT_ITEM):
                starts = covisited_offsets if relation == COVISITED else next_offsets
                neighbour = covisited_item if relation == COVISITED else next_item
                weight = covisited_weight if relation == COVISITED else next_weight
                for k in range(starts[a], starts[a + 1]) if a < known else range(0):
                    m = heads[neighbour[k] & (BUCKETS - 1)]
                    while m >= 0:
                        if item[m] == neighbour[k]:
                            pairs[row + m, relation] = np.sqrt(weight[k])
                        m = twin[m]
            for m in range(first, stop):
                if a == item[m]:
                    pairs[row + m, SAME_ITEM], seen_as[m] = 1, event_behavior[event]
                elif a < known and item[m] < known:
                    pairs[row + m, CLOSENESS] = _dot(vectors, a, item[m])
                    pairs[row + m, COARSE_CLOSENESS] = _dot(coarse, a, item[m])
            for field in range(len(field_slots) - 1):
                start, end = field_slots[field], field_slots[field + 1]
                for m in range(first, stop):
                    pairs[row + m, FIXED_RELATIONS + field] = _overlap(
                        event_codes, event, codes, m, start, end
                    )
        for m in range(first, stop):
            heads[item[m] % BUCKETS] = -1


@njit(cache=True, nogil=True, fastmath=True)
def summarise(event_offsets: Array, event_gap: Array, offsets: Array, pairs: Array, out: Array) -> None:
    """Fills [SUMMARIES, candidates x relations] from the pairs, which come flat."""
    relations, done = out.shape[1] // max(offsets[-1], 1), 0
    for request in range(len(offsets) - 1):
        start, stop = event_offsets[request], event_offsets[request + 1]
        columns = slice(offsets[request] * relations, offsets[request + 1] * relations)
        mean, recent, visit = out[MEAN, columns], out[RECENT, columns], out[VISIT, columns]
        newest, strongest = out[NEWEST, columns], out[STRONGEST, columns]
        fading_total, nearness_total = 0.0, 0.0
        for event in range(start, stop):
            # Events close in time to the newest one belong to the same visit.
            nearness = 1 / (1 + (event_gap[event] - event_gap[stop - 1]) / HOUR)
            fading_total, nearness_total = fading_total * FADING + 1, nearness_total + nearness
            # Each mean moves towards the event by the event's share of the weight so far.
            even, late, near = (
                np.float32(1 / (event - start + 1)),
                np.float32(1 / fading_total),
                np.float32(nearness / nearness_total),
            )
            values = pairs[done : (done := done + len(mean))]
            for k in range(len(values)):
                mean[k] += (values[k] - mean[k]) * even
                recent[k] += (values[k] - recent[k]) * late
            for k in range(len(values)):
                visit[k] += (values[k] - visit[k]) * near
                newest[k], strongest[k] = values[k], max(strongest[k], values[k])


@njit(inline="always")
def _dot(vectors: Array, a: int, b: int) -> np.float32:
    total = np.float32(0)
    for k in range(vectors.shape[1]):
        total += vectors[a, k] * vectors[b, k]
    return total


@njit(inline="always")
def _overlap(left: Array, i: int, right: Array, j: int, start: int, stop: int) -> float:
    """The share of the candidate's values in a field that the event's item has too."""
    if stop == start + 1:
        return 1.0 * ((left[i, start] == right[j, start]) & (right[j, start] >= RESERVED))
    shared, values = 0, 0
    for slot in range(start, stop):
        if right[j, slot] >= RESERVED:
            values += 1
            for other in range(start, stop):
                shared += left[i, other] == right[j, slot]
    return shared / values if values else 0.0
