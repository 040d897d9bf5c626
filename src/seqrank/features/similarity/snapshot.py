"""Snapshots of item-to-item similarity: co-visited neighbours, low-rank vectors, and word vectors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import iadd

import numpy as np
from numba import njit
from threadpoolctl import threadpool_limits

from seqrank.core.clock import HOUR
from seqrank.core.config.features import SimilarityConfig
from seqrank.core.executor import Executor
from seqrank.features.data.arrays import Array, even_edges
from seqrank.features.data.tables import FirstInteractions, GlobalTables
from seqrank.features.encoding.projection import unit_vectors
from seqrank.features.similarity.covisitation import ONE, Covisits, Neighbours
from seqrank.features.similarity.svd import item_vectors
from seqrank.features.similarity.tastes import Tastes
from seqrank.features.similarity.word_vectors import WordVectors

ITEM_STATS = 3
ITEM_WEIGHT = 64  # the memory that an item's neighbours take in a task, in units of one interaction
SHARED_BYTES = 64 << 20  # of the sums that a task returns


@dataclass(frozen=True)
class Similarity:
    """Built from the events strictly before `cut`. Only dot products within one snapshot mean anything."""

    cut: int
    covisited: Neighbours = field(metadata={"stored_as": "beside"})  # near each other, in any order
    next_items: Neighbours = field(metadata={"stored_as": "follows"})  # just after the item
    vectors: Array  # [items, rank] float32, of unit length or zero
    coarse: Array  # the same for the strongest quarter of the directions
    # [items, ITEM_STATS] float32, as logarithms: its users, its age, and its users' earlier interactions.
    item_stats: Array = field(metadata={"stored_as": "traits"})
    # An item state of format 1 has none.
    words: WordVectors = field(default_factory=WordVectors.none, metadata={"optional": True})
    # Only a log with impressions has them.
    tastes: Tastes = field(default_factory=Tastes.none, metadata={"optional": True})


def build_snapshots(
    executor: Executor,
    interactions: Callable[[int], FirstInteractions],
    shards: Sequence[int],
    site: GlobalTables,
    cuts: Sequence[int],
    config: SimilarityConfig,
) -> Iterator[Similarity]:
    """Yields a snapshot for each of the sorted cuts. None depends on which others are built with it."""
    times, first_seen, items = np.array(cuts), site.first_seen, len(site.first_seen)
    users, audience_activity = executor.map_reduce(
        lambda n: _audience_sums(interactions(n), times, items), shards, iadd
    ).cumsum(axis=1)
    weights = users[-1] + ITEM_WEIGHT
    edges = even_edges(weights, min(executor.config.shard_rows, weights.sum() / executor.slots))
    # One BLAS thread: more gain nothing on products this thin, and stall when cores are shared.
    with executor.scratch() as scratch, threadpool_limits(1, "blas"):
        job = Covisits(scratch, times, config, np.array([0, *edges, items]))
        executor.run(lambda shard: job.send(interactions(shard), shard), shards)
        executor.run(lambda part: job.count(users, part), range(len(edges) + 1))

        def snapshots(numbers: range) -> list[Similarity]:
            known = {cuts[number]: np.trim_zeros(users[number], "b") for number in numbers}
            found, built = item_vectors(executor, interactions, shards, known, config.rank), []
            for number, (cut, counts) in zip(numbers, known.items(), strict=True):
                size, vectors = len(counts), found.pop(cut)
                age = np.log1p(np.maximum(cut - first_seen[:size], 0) / HOUR)
                mean_activity = audience_activity[number, :size] / ONE / np.maximum(counts, 1)
                item_stats = np.column_stack([np.log1p(counts.astype(np.float32)), age, mean_activity])
                covisited, next_items = (
                    job.neighbours(name, cut, size) for name in ("covisited", "next_items")
                )
                units = unit_vectors(vectors), unit_vectors(vectors[:, : config.rank // 4])
                words = WordVectors.of(site.items, cut, units[0], counts)
                built.append(
                    Similarity(cut, covisited, next_items, *units, item_stats.astype(np.float32), words)
                )
            return built

        # A pass on a cluster costs a job and a download, so there the cuts share passes, as memory allows.
        together = max(SHARED_BYTES // (8 * items * config.rank), 1) if executor.is_remote else 1
        groups = [range(len(cuts))[start : start + together] for start in range(0, len(cuts), together)]
        # Locally, a single shard cannot keep the cores busy, so its cuts are built in parallel.
        for built in (executor.map if len(shards) == 1 and not executor.is_remote else map)(
            snapshots, groups
        ):
            yield from built


def _audience_sums(interactions: FirstInteractions, cuts: Array, items: int) -> Array:
    """Returns [2, cuts, items] sums over the interactions between each cut and the one before.

    The first counts an item's users. The second adds up the logarithm of those users' earlier interactions.
    """
    sums = np.zeros((2, len(cuts), items), np.int64)
    _count(interactions.offsets, interactions.item, interactions.time, cuts, sums)
    return sums


@njit(cache=True, nogil=True)
def _count(offsets: Array, item: Array, time: Array, cuts: Array, sums: Array) -> None:
    for user in range(len(offsets) - 1):
        for i in range(offsets[user], offsets[user + 1]):
            cut = np.searchsorted(cuts, time[i], side="right")
            if cut < len(cuts):
                sums[0, cut, item[i]] += 1
                sums[1, cut, item[i]] += int(ONE * np.log(1.0 + i - offsets[user]))
