"""Snapshots of item-to-item similarity: co-visited neighbours, and low-rank vectors."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from numba import njit
from threadpoolctl import threadpool_limits

from seqrank.core.clock import HOUR
from seqrank.core.config.features import SimilarityConfig
from seqrank.core.machine import cores
from seqrank.features.arrays import Array, offsets_of
from seqrank.features.spectrum import item_vectors
from seqrank.features.timeline import Touches

FOLLOW_WINDOW = 4
SHRINK = 3.0  # added to an item's users, so that one chance pairing of two rare items is not a perfect match
TRAITS = 3
PARTITION = 8192  # items


@dataclass(frozen=True)
class Neighbours:
    """Each item's strongest neighbours, as a sparse matrix by rows."""

    offsets: Array
    item: Array  # int32
    weight: Array  # float32


@dataclass(frozen=True)
class Similarity:
    """Built from the events strictly before `cut`. Only dot products within one snapshot mean anything."""

    cut: int
    beside: Neighbours  # touched near each other, in either order
    follows: Neighbours  # touched just after
    vectors: Array  # [items, rank] float32, of unit length or zero
    coarse: Array  # the same for the strongest quarter of the directions
    traits: Array  # [items, TRAITS] float32, as logarithms: users, age, and how seasoned its users were


def build_similarity(touches: Touches, cut: int, config: SimilarityConfig) -> Similarity:
    earlier = np.flatnonzero(touches.time < cut)
    item = touches.item[earlier]
    users = np.bincount(item).astype(np.float32)
    # One BLAS thread: more gain nothing on products this thin, and stall when cores are shared.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(1) as beside_the_rest:
        found = beside_the_rest.submit(item_vectors, touches, cut, users, config.rank)
        beside = _neighbours(touches, cut, users, config.neighbours, config.window, directed=False)
        follows = _neighbours(touches, cut, users, config.neighbours, FOLLOW_WINDOW, directed=True)
    age = np.log1p(np.maximum(cut - touches.debuts()[: len(users)], 0) / HOUR)
    seasoned = np.bincount(item, np.log1p(earlier - touches.offsets[touches.user[earlier]])) / np.maximum(
        users, 1
    )
    traits = np.column_stack([np.log1p(users), age, seasoned]).astype(np.float32)
    vectors = found.result()
    return Similarity(cut, beside, follows, _unit(vectors), _unit(vectors[:, : config.rank // 4]), traits)


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))


def _neighbours(
    touches: Touches, cut: int, users: Array, most: int, window: int, directed: bool
) -> Neighbours:
    columns = (touches.user, touches.item, touches.time, touches.by_item, touches.item_offsets)
    of_partition = partial(_covisits, columns, cut, users, most, window, directed)
    with ThreadPoolExecutor(cores()) as pool:
        parts = list(pool.map(of_partition, range(0, max(len(users), 1), PARTITION)))
    lengths, item, weight = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Neighbours(offsets_of(lengths), item, weight)


@njit(cache=True, nogil=True)
def _covisits(
    touches: tuple[Array, ...], cut: int, users: Array, most: int, window: int, directed: bool, start: int
) -> tuple[Array, Array, Array]:
    """Neighbours of one partition of the items."""
    user, item, time, by_item, item_offsets = touches
    count = min(PARTITION, len(users) - start)
    lengths = np.zeros(count, np.int64)
    out_item, out_weight = np.empty(count * most, np.int32), np.empty(count * most, np.float32)
    sums, met, scores = np.zeros(len(users)), np.empty(len(users), np.int32), np.empty(len(users))
    worth = np.empty(window + 1)
    for distance in range(1, window + 1):
        worth[distance] = distance ** (-2.0 if directed else -0.5)
    written = 0
    for a in range(start, start + count):
        found = 0
        for i in by_item[item_offsets[a] : item_offsets[a] + int(users[a])]:
            for step in (1, -1):
                for distance in range(1, 1 if directed and step < 0 else window + 1):
                    j = i + step * distance
                    if j < 0 or j >= len(item) or user[j] != user[i] or time[j] >= cut:
                        break
                    if sums[item[j]] == 0:
                        met[found] = item[j]
                        found += 1
                    sums[item[j]] += worth[distance]
        for k in range(found):
            scores[k] = -sums[met[k]] / np.sqrt((users[a] + SHRINK) * (users[met[k]] + SHRINK))
            sums[met[k]] = 0
        lengths[a - start] = min(found, most)
        for k in np.argsort(scores[:found], kind="mergesort")[:most]:
            out_item[written], out_weight[written] = met[k], -scores[k]
            written += 1
    return lengths, out_item[:written].copy(), out_weight[:written].copy()
