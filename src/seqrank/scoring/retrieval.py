"""Retrieves candidates for a request that has none, from co-visitation, trending items and item vectors."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np
from safetensors import safe_open

from seqrank.core.clock import MIN_TIME
from seqrank.core.schema import SEPARATOR
from seqrank.features.contract import RESERVED
from seqrank.features.data.arrays import Array, spans
from seqrank.features.encoding.projection import unit_vectors
from seqrank.features.encoding.vocabulary import ITEM_ID
from seqrank.features.online.user_features import UserHistory
from seqrank.scoring.model_card import WEIGHTS
from seqrank.scoring.ranker import Ranker

ITEM_VECTORS = "item_ids.weight"
SEARCHED = 50_000  # vectors, of the most frequent items: rarer ones have had little training
SEEDS = 20  # the newest events, which candidates are drawn from
SEED_DECAY = 0.8  # of a seed's weight, with each later event
TRENDS = 10_000  # items
TREND_EVENTS = 10_000  # trends use the shortest half-life whose counter holds this many events


class Retriever:
    def __init__(self, ranker: Ranker) -> None:
        self._ranker, self._items = ranker, ranker.items
        known = ranker.bundle.vocabulary.values[ITEM_ID][:SEARCHED]
        with safe_open(ranker.bundle.folder / WEIGHTS, "numpy") as weights:
            vectors = weights.get_slice(ITEM_VECTORS)[: RESERVED + len(known)][RESERVED:].astype(np.float32)
        self._vectors = unit_vectors(vectors)
        self._vector_items = self._items.ids.numbers(known)
        self._vector_rows = {item_id: row for row, item_id in enumerate(known)}
        self._trends, self._trends_at = np.zeros(0, np.int64), MIN_TIME
        self._trend_items, self._trend_vectors = self._trends, ranker.state.similarity.vectors[:0]

    def draw(
        self, history: UserHistory, count: int, offered: Array, allowed: Callable[[str], bool], time: int
    ) -> list[str]:
        """Returns up to `count` item ids, taken from the sources round-robin.

        `offered` [items] and `allowed` filter them. If the sources run out, other offered items fill the
        list.
        """
        seeds, ids = history.item_ids[-SEEDS:], self._items.ids
        weights = SEED_DECAY ** np.arange(len(seeds) - 1, -1, -1)
        numbers, similarity = ids.numbers(seeds), self._ranker.state.similarity
        visited, trends = numbers < len(similarity.vectors), self._trending(time)
        sources = (
            self._covisited(numbers[visited], weights[visited]),
            trends,
            self._nearest_by_svd(numbers[visited], weights[visited], 2 * count),
            # On the real logs that were tried, these find the next item far less often than the others.
            self._nearest_by_embedding(seeds, weights, count // 10 + 1),
        )
        chosen: dict[str, None] = {}
        for chunk in chain(_round_robin(sources, count), _rest(offered, count)):
            known = chunk[chunk < len(ids)]
            for item_id in ids.names(known[offered[known]]):
                if allowed(item_id) and not item_id.startswith(SEPARATOR):
                    chosen[item_id] = None
                    if len(chosen) == count:
                        return list(chosen)
        return list(chosen)

    def _covisited(self, seeds: Array, weights: Array) -> Array:
        similarity = self._ranker.state.similarity
        items, strengths = [], []
        for graph in (similarity.covisited, similarity.next_items):
            starts, lengths = graph.offsets[seeds], graph.offsets[seeds + 1] - graph.offsets[seeds]
            rows = spans(starts, lengths)
            items.append(graph.item[rows])
            strengths.append(graph.weight[rows] * np.repeat(weights, lengths))
        distinct, inverse = np.unique(np.concatenate(items), return_inverse=True)
        return distinct[_top_k(np.bincount(inverse, np.concatenate(strengths)), len(distinct))]

    def _trending(self, time: int) -> Array:
        """Returns the trending items. It scans the catalogue, so a larger one's result is cached longer."""
        activity = self._ranker.state.activity
        if abs(time - self._trends_at) > 1000 + len(activity.last) // 100:
            rates = activity.rates[activity.rate_of]
            overall = np.flatnonzero(activity.kinds < 0)
            enough = activity.counts[0, overall] >= min(TREND_EVENTS, activity.counts[0, overall].max())
            channel = overall[enough][np.argmax(rates[overall][enough])]
            active = np.flatnonzero(activity.counts[1:, channel] > 0)
            # In logarithms, so that items keep their order however long ago their last event was.
            ages = activity.watermark - activity.last[active + 1]
            log_counts = np.log(activity.counts[active + 1, channel]) - rates[channel] * ages
            self._trends, self._trends_at = active[_top_k(log_counts, TRENDS)], time
            vectors = self._ranker.state.similarity.vectors
            self._trend_items = self._trends[self._trends < len(vectors)]
            self._trend_vectors = vectors[self._trend_items]
        return self._trends

    def _nearest_by_svd(self, seeds: Array, weights: Array, count: int) -> Array:
        """Returns the trending items whose SVD vectors are closest to the seeds'."""
        if not len(seeds):
            return seeds
        query = weights.astype(np.float32) @ self._ranker.state.similarity.vectors[seeds]
        return self._trend_items[_top_k(self._trend_vectors @ query, count)]

    def _nearest_by_embedding(self, seeds: Sequence[str], weights: Array, count: int) -> Array:
        """Returns the items whose learnt embeddings are closest to the seeds'."""
        rows = np.array([self._vector_rows.get(each, -1) for each in seeds], np.int64)
        if not (known := rows >= 0).any():
            return rows[:0]
        query = weights[known].astype(np.float32) @ self._vectors[rows[known]]
        return self._vector_items[_top_k(self._vectors @ query, count)]


def _round_robin(sources: Sequence[Array], step: int) -> Iterator[Array]:
    """Interleaves the sources round-robin, and yields `step` rounds at a time."""
    for start in range(0, max(map(len, sources)), step):
        parts = [source[start : start + step] for source in sources]
        turns = np.concatenate([np.arange(len(part)) for part in parts])
        yield np.concatenate(parts)[np.argsort(turns, kind="stable")]


def _rest(offered: Array, step: int) -> Iterator[Array]:
    yield from _round_robin([np.flatnonzero(offered)[: 20 * step]], step)


def _top_k(scores: Array, count: int) -> Array:
    top = np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    return top[np.argsort(-scores[top], kind="stable")]
