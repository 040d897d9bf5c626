"""Signals from up to `features.long_history` events, far more than attention reads.

Like the hard search of SIM (Pi et al., 2020), they look up the events that match the candidate. Their cost is
the history's length plus the number of candidates, where attention's is the product.
"""

from collections.abc import Callable

import numpy as np

from seqrank.features.contract import Contract
from seqrank.features.data.arrays import Array
from seqrank.features.signals.aggregation import keys_of, matching_sums, mean_cosines
from seqrank.features.signals.raw_features import RawFeatures, shared
from seqrank.features.signals.registry import signal


def _if_kept(width: Callable[[Contract], int]) -> Callable[[Contract], int]:
    return lambda contract: width(contract) if contract.events_read > contract.history else 0


@signal("long_history.matches", "affinity", _if_kept(lambda contract: 2 + 2 * len(contract.item_fields)))
def matches(raw: RawFeatures) -> Array:
    """The history's length, its events on the candidate, and how many match each of its attributes."""
    events, candidates, fields = raw.long_histories, raw.candidates, raw.contract.item_fields
    lengths = raw.per_candidate(events.lengths)[:, None].astype(np.float32)

    def count(keys: Array, wanted: Array) -> Array:
        return matching_sums(raw.long_offsets, keys, _ones(raw)[:, None], raw.offsets, wanted)

    same_item = count(*(each.item.astype(np.int64)[:, None] for each in (events, candidates)))
    columns = [np.log1p(lengths), np.log1p(same_item)]
    for found in map(
        count, keys_of(fields, events.encoded, 1), keys_of(fields, candidates.encoded, 1), strict=True
    ):
        columns += np.log1p(found), np.sqrt(found / np.maximum(lengths, 1))
    return np.hstack(columns)


@signal("long_history.similarity", "similarity", _if_kept(lambda _: 2))
def similarity(raw: RawFeatures) -> Array:
    """The candidate's mean cosine with the history's items, by the fine and by the coarse vectors."""
    out = np.zeros((2, len(raw.candidates.item)), np.float32)
    events, asked = (raw.long_offsets, raw.long_histories.item), (raw.offsets, raw.candidates.item)
    for snapshot, requests in raw.snapshots:
        for vectors, column in zip((snapshot.vectors, snapshot.coarse), out, strict=True):
            mean_cosines(requests, events, _ones(raw), asked, vectors, column)
    return out.T


@shared
def _ones(raw: RawFeatures) -> Array:
    return np.ones(len(raw.long_histories.item), np.float32)
