"""Signals that compare the candidate with the history as a whole.

Each comes twice: with all events weighing the same, and with the recent ones weighing most.
"""

import numpy as np
from numba import njit

from seqrank.features.contract import Contract
from seqrank.features.data.arrays import Array
from seqrank.features.signals.aggregation import slot_of, table_size
from seqrank.features.signals.pairwise import FADING
from seqrank.features.signals.raw_features import RawFeatures, shared
from seqrank.features.signals.registry import signal
from seqrank.features.similarity.snapshot import ITEM_STATS

VIEWS = 5  # columns for a quantity: the candidate's value, the history's two means, and the two differences


def _numeric_fields(contract: Contract) -> int:
    return sum(field.kind == "numeric" for field in contract.item_fields)


@signal("shared_neighbours", "similarity", 2)
def shared_neighbours(raw: RawFeatures) -> Array:
    """The cosine between co-visitation lists, which links items that no one user has touched together."""
    out = np.zeros((len(raw.candidates.item), 2), np.float32)
    history = (raw.event_offsets, raw.histories.item)
    for snapshot, requests in raw.snapshots:
        graph = (snapshot.covisited.offsets, snapshot.covisited.item, snapshot.covisited.weight)
        _neighbour_cosines(requests, history, (raw.offsets, raw.candidates.item), graph, out)
    return out


@signal("usual_popularity", "similarity", ITEM_STATS * VIEWS)
def item_stats_against_history(raw: RawFeatures) -> Array:
    """The candidate's popularity, age and audience, against those of the history's items."""
    return _comparisons(raw)[:, : ITEM_STATS * VIEWS]


@signal("usual_amounts", "affinity", lambda contract: _numeric_fields(contract) * VIEWS)
def numeric_fields_against_history(raw: RawFeatures) -> Array:
    """The same for each numeric attribute, such as the price."""
    return _comparisons(raw)[:, ITEM_STATS * VIEWS :]


@shared
def _comparisons(raw: RawFeatures) -> Array:
    histories, candidates = raw.histories, raw.candidates
    quantities = ITEM_STATS + _numeric_fields(raw.contract)
    out = np.zeros((len(candidates.item), quantities, VIEWS), np.float32)
    history = (raw.event_offsets, histories.item, histories.encoded.numbers)
    asked = (raw.offsets, candidates.item, candidates.encoded.numbers)
    for snapshot, requests in raw.snapshots:
        _compare(requests, history, asked, snapshot.item_stats, out)
    return out.reshape(len(out), quantities * VIEWS)


@njit(cache=True, nogil=True, fastmath=True)
def _neighbour_cosines(
    chosen: Array,
    history: tuple[Array, ...],
    candidates: tuple[Array, ...],
    graph: tuple[Array, ...],
    out: Array,
) -> None:
    """Fills `out` [candidates, 2] for the chosen requests."""
    (event_offsets, event_item), (offsets, item), (starts, neighbour, weight) = history, candidates, graph
    known, most = len(starts) - 1, 0
    for request in chosen:
        entries = 0
        for a in event_item[event_offsets[request] : event_offsets[request + 1]]:
            entries += starts[a + 1] - starts[a] if a < known else 0
        most = max(most, entries)
    # An open-addressed table of the history's neighbours, emptied after each request.
    size = table_size(min(8 * most, known + 1))
    keys, sums, used = np.full(size, -1, np.int32), np.zeros((size, 2), np.float32), np.empty(most, np.int64)

    for request in chosen:
        length, filled, recent, total = event_offsets[request + 1] - event_offsets[request], 0, 1.0, 0.0
        for back in range(length):
            a = event_item[event_offsets[request + 1] - 1 - back]
            if a < known:
                scale = _inverse_norm(weight, starts[a], starts[a + 1])
                for k in range(starts[a], starts[a + 1]):
                    slot = slot_of(keys, neighbour[k])
                    keys[slot], used[filled], filled = neighbour[k], slot, filled + 1
                    sums[slot, 0] += weight[k] * scale
                    sums[slot, 1] += weight[k] * scale * recent
            total, recent = total + recent, recent * FADING
        for m in range(offsets[request], offsets[request + 1] if filled else 0):
            b, even, lately = item[m], 0.0, 0.0
            if b < known:
                for k in range(starts[b], starts[b + 1]):
                    slot = slot_of(keys, neighbour[k])
                    even, lately = even + sums[slot, 0] * weight[k], lately + sums[slot, 1] * weight[k]
                scale = _inverse_norm(weight, starts[b], starts[b + 1])
                out[m, 0], out[m, 1] = np.sqrt(even * scale / length), np.sqrt(lately * scale / total)
        for slot in used[:filled]:
            keys[slot], sums[slot, 0], sums[slot, 1] = -1, 0, 0


@njit(cache=True, nogil=True)
def _compare(
    chosen: Array, history: tuple[Array, ...], candidates: tuple[Array, ...], item_stats: Array, out: Array
) -> None:
    """Fills `out` [candidates, quantities, VIEWS]: first the item statistics, then the numeric attributes."""
    (event_offsets, event_item, event_numbers), (offsets, item, numbers) = history, candidates
    for request in chosen:
        length = event_offsets[request + 1] - event_offsets[request]
        for quantity in range(out.shape[1]):
            even, lately, total = 0.0, 0.0, 0.0
            for event in range(event_offsets[request], event_offsets[request + 1]):
                value = _quantity(item_stats, event_numbers, event_item[event], event, quantity)
                even, lately, total = even + value / length, lately * FADING + value, total * FADING + 1
            for m in range(offsets[request], offsets[request + 1]):
                value = _quantity(item_stats, numbers, item[m], m, quantity)
                out[m, quantity, 0] = value
                if length:
                    out[m, quantity, 1], out[m, quantity, 2] = even, lately / total
                    out[m, quantity, 3], out[m, quantity, 4] = value - even, value - lately / total


@njit(fastmath=True)
def _quantity(item_stats: Array, numbers: Array, item: int, row: int, quantity: int) -> float:
    if quantity >= item_stats.shape[1]:
        return numbers[row, 2 * (quantity - item_stats.shape[1])]
    return item_stats[item, quantity] if item < len(item_stats) else 0.0


@njit(fastmath=True)
def _inverse_norm(weight: Array, start: int, stop: int) -> float:
    squares = np.float32(1e-12)
    for k in range(start, stop):
        squares += weight[k] * weight[k]
    return 1 / np.sqrt(squares)
