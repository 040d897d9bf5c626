"""The candidate against the history as a whole. Each function answers twice: with all events weighing the
same, and with the recent ones weighing most."""

import numpy as np
from numba import njit

from seqrank.features.data.arrays import Array
from seqrank.features.signals.pairwise import FADING

VIEWS = 5  # of a trait: the candidate's, the history's two means, and its distance from each


@njit(cache=True, nogil=True, fastmath=True)
def shared_neighbours(
    chosen: Array,
    history: tuple[Array, ...],
    candidates: tuple[Array, ...],
    graph: tuple[Array, ...],
    out: Array,
) -> None:
    """The cosine between neighbour lists, which links items that no one user has touched together."""
    (event_offsets, event_item), (offsets, item), (starts, neighbour, weight) = history, candidates, graph
    known, most = len(starts) - 1, 0
    for request in chosen:
        entries = 0
        for a in event_item[event_offsets[request] : event_offsets[request + 1]]:
            entries += starts[a + 1] - starts[a] if a < known else 0
        most = max(most, entries)
    # An open-addressed table of the history's neighbours, emptied after each request.
    size = 64
    while size < min(8 * most, known):
        size *= 2
    keys, sums, used = np.full(size, -1, np.int32), np.zeros((size, 2), np.float32), np.empty(most, np.int64)

    for request in chosen:
        length, filled, recent, total = event_offsets[request + 1] - event_offsets[request], 0, 1.0, 0.0
        for back in range(length):
            a = event_item[event_offsets[request + 1] - 1 - back]
            if a < known:
                scale = _inverse_norm(weight, starts[a], starts[a + 1])
                for k in range(starts[a], starts[a + 1]):
                    slot = _slot(keys, neighbour[k])
                    keys[slot], used[filled], filled = neighbour[k], slot, filled + 1
                    sums[slot, 0] += weight[k] * scale
                    sums[slot, 1] += weight[k] * scale * recent
            total, recent = total + recent, recent * FADING
        for m in range(offsets[request], offsets[request + 1] if filled else 0):
            b, even, lately = item[m], 0.0, 0.0
            if b < known:
                for k in range(starts[b], starts[b + 1]):
                    slot = _slot(keys, neighbour[k])
                    even, lately = even + sums[slot, 0] * weight[k], lately + sums[slot, 1] * weight[k]
                scale = _inverse_norm(weight, starts[b], starts[b + 1])
                out[m, 0], out[m, 1] = np.sqrt(even * scale / length), np.sqrt(lately * scale / total)
        for slot in used[:filled]:
            keys[slot], sums[slot, 0], sums[slot, 1] = -1, 0, 0


@njit(cache=True, nogil=True)
def compare(
    chosen: Array, history: tuple[Array, ...], candidates: tuple[Array, ...], item_stats: Array, out: Array
) -> None:
    """Fills [candidates, traits, VIEWS] for the snapshot's traits, then the numeric attributes."""
    (event_offsets, event_item, event_numbers), (offsets, item, numbers) = history, candidates
    for request in chosen:
        length = event_offsets[request + 1] - event_offsets[request]
        for trait in range(out.shape[1]):
            even, lately, total = 0.0, 0.0, 0.0
            for event in range(event_offsets[request], event_offsets[request + 1]):
                value = _trait(item_stats, event_numbers, event_item[event], event, trait)
                even, lately, total = even + value / length, lately * FADING + value, total * FADING + 1
            for m in range(offsets[request], offsets[request + 1]):
                value = _trait(item_stats, numbers, item[m], m, trait)
                out[m, trait, 0] = value
                if length:
                    out[m, trait, 1], out[m, trait, 2] = even, lately / total
                    out[m, trait, 3], out[m, trait, 4] = value - even, value - lately / total


@njit(fastmath=True)
def _trait(item_stats: Array, numbers: Array, item: int, row: int, trait: int) -> float:
    if trait >= item_stats.shape[1]:
        return numbers[row, 2 * (trait - item_stats.shape[1])]
    return item_stats[item, trait] if item < len(item_stats) else 0.0


@njit(inline="always")
def _slot(keys: Array, key: int) -> int:
    slot = key * 40503 & (len(keys) - 1)
    while (keys[slot] >= 0) & (keys[slot] != key):
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@njit(fastmath=True)
def _inverse_norm(weight: Array, start: int, stop: int) -> float:
    squares = np.float32(1e-12)
    for k in range(start, stop):
        squares += weight[k] * weight[k]
    return 1 / np.sqrt(squares)
