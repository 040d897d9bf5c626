"""Relations between each candidate and each event of the history, and signals that summarise them.

Attention reads the relations pair by pair. The head reads their summaries over the history.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numba import njit

from seqrank.core.clock import HOUR
from seqrank.core.config.models import SignalGroup
from seqrank.features.contract import RESERVED, Contract
from seqrank.features.data.arrays import Array, offsets_of
from seqrank.features.signals.raw_features import RawFeatures, shared
from seqrank.features.signals.registry import signal

# The columns of a pair. After these comes one for each attribute with codes: whether its values match.
SAME_ITEM, COVISITED, NEXT_ITEM, CLOSENESS, COARSE_CLOSENESS, FIXED_RELATIONS = range(6)
# The summaries of a relation over the history: three weighted means, the newest event's, and the maximum.
SUMMARIES = ("mean", "recent", "session", "newest", "strongest")
MEAN, RECENT, SESSION, NEWEST, STRONGEST = range(len(SUMMARIES))
FADING = 0.75  # an event's weight in a recent mean, relative to the next event's
BUCKETS = 1 << 14  # of the hash table of candidates: so many that most lookups find an empty one


class RelationFamily(NamedTuple):
    """Some neighbouring columns of a pair."""

    name: str
    group: SignalGroup
    first: int
    width: Callable[[Contract], int]

    def columns(self, contract: Contract) -> slice:
        return slice(self.first, self.first + self.width(contract))


RELATIONS = (
    RelationFamily("same_item", "affinity", SAME_ITEM, lambda _: 1),
    RelationFamily("item_similarity", "similarity", COVISITED, lambda _: FIXED_RELATIONS - COVISITED),
    RelationFamily(
        "same_attribute",
        "affinity",
        FIXED_RELATIONS,
        lambda contract: sum(field.slots > 0 for field in contract.item_fields),
    ),
)


def relation_groups(contract: Contract) -> list[SignalGroup]:
    """The group of each column of `Inputs.relations`."""
    return [family.group for family in RELATIONS for _ in range(family.width(contract))]


@shared
def relations(raw: RawFeatures) -> tuple[Array, Array]:
    """Returns `Inputs.relations` and `Inputs.seen_as`."""
    histories, candidates, fields = raw.histories, raw.candidates, raw.contract.item_fields
    slots = np.array([*accumulate((field.slots for field in fields if field.slots), initial=1)])
    pair_offsets = offsets_of(histories.lengths * candidates.sizes)
    pairs = np.zeros((pair_offsets[-1], FIXED_RELATIONS + len(slots) - 1), np.float32)
    seen_as = np.zeros(len(candidates.item), np.int64)
    for snapshot, requests in raw.snapshots:
        covisited, next_items = (
            (each.offsets, each.item, each.weight) for each in (snapshot.covisited, snapshot.next_items)
        )
        _relate(
            requests,
            (raw.event_offsets, histories.item, histories.encoded.codes, histories.behavior),
            (raw.offsets, candidates.item, candidates.encoded.codes),
            (*covisited, *next_items, snapshot.vectors, snapshot.coarse),
            slots,
            (pair_offsets, pairs, seen_as),
        )
    return pairs, seen_as


@shared
def _summaries(raw: RawFeatures) -> Array:
    """[summaries, candidates, relations]"""
    pairs, rows = relations(raw)[0], len(raw.candidates.item)
    out = np.zeros((len(SUMMARIES), rows * pairs.shape[1]), np.float32)
    _summarise(raw.event_offsets, raw.gap, raw.offsets, pairs.ravel(), out)
    return out.reshape(len(SUMMARIES), rows, pairs.shape[1])


def _summary(number: int, family: RelationFamily, raw: RawFeatures) -> Array:
    return _summaries(raw)[number, :, family.columns(raw.contract)]


for _number, _name in enumerate(SUMMARIES):
    for _family in RELATIONS:
        signal(f"{_family.name}.{_name}", _family.group, _family.width)(partial(_summary, _number, _family))


@njit(cache=True, nogil=True, fastmath=True)
def _relate(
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
    known, heads, next_in_bucket = len(vectors), np.full(BUCKETS, -1, np.int32), np.empty(len(item), np.int32)

    for request in chosen:
        first, stop = offsets[request], offsets[request + 1]
        for m in range(first, stop):
            next_in_bucket[m], heads[item[m] % BUCKETS] = heads[item[m] % BUCKETS], m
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
                        m = next_in_bucket[m]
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
def _summarise(event_offsets: Array, event_gap: Array, offsets: Array, pairs: Array, out: Array) -> None:
    """Fills `out` [summaries, candidates x relations] from the flattened pairs."""
    width, done = out.shape[1] // max(offsets[-1], 1), 0
    for request in range(len(offsets) - 1):
        start, stop = event_offsets[request], event_offsets[request + 1]
        columns = slice(offsets[request] * width, offsets[request + 1] * width)
        mean, recent, session = out[MEAN, columns], out[RECENT, columns], out[SESSION, columns]
        newest, strongest = out[NEWEST, columns], out[STRONGEST, columns]
        fading_total, nearness_total = 0.0, 0.0
        for event in range(start, stop):
            # Events close in time to the newest one belong to the same session.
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
                session[k] += (values[k] - session[k]) * near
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
