"""Candidates for a request that brings none: from co-visitation, trends and item vectors."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np
from safetensors import safe_open

from seqrank.core.clock import MIN_TIME
from seqrank.core.schema import SEPARATOR
from seqrank.features.contract import RESERVED
from seqrank.features.data.arrays import Array, spans
from seqrank.features.encoding.vocabulary import ITEM_ID
from seqrank.features.online.user_features import UserHistory
from seqrank.scoring.model_card import WEIGHTS
from seqrank.scoring.ranker import Ranker

ITEM_VECTORS = "item_ids.weight"
SEARCHED = 50_000  # vectors, of the most frequent items: rarer ones have had little training
SEEDS = 20  # the newest events, which candidates are drawn from
FADE = 0.8  # of a seed's weight, with each later event
TRENDS = 10_000  # items
TREND_EVENTS = 10_000  # trends are read off the fastest counter that holds this many


class Retriever:
    def __init__(self, ranker: Ranker) -> None:
        self._ranker, self._items = ranker, ranker.items
        known = ranker.bundle.vocabulary.values[ITEM_ID][:SEARCHED]
        with safe_open(ranker.bundle.folder / WEIGHTS, "numpy") as weights:
            vectors = weights.get_slice(ITEM_VECTORS)[: RESERVED + len(known)][RESERVED:].astype(np.float32)
        self._vectors = vectors / np.maximum(
            np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12)
        )
        self._vector_items = self._items.ids.numbers(known)
        self._vector_rows = {item_id: row for row, item_id in enumerate(known)}
        self._trends, self._trends_at = np.zeros(0, np.int64), MIN_TIME
        self._pool, self._pool_vectors = self._trends, ranker.state.similarity.vectors[:0]

    def draw(
        self, history: UserHistory, count: int, offered: Array, allowed: Callable[[str], bool], time: int
    ) -> list[str]:
        """Takes from the sources in turn, and from the rest of `offered` [items] if they run dry."""
        seeds, ids = history.item_ids[-SEEDS:], self._items.ids
        weights = FADE ** np.arange(len(seeds) - 1, -1, -1)
        numbers, similarity = ids.numbers(seeds), self._ranker.state.similarity
        visited, trends = numbers < len(similarity.vectors), self._trending(time)
        sources = (
            self._covisited(numbers[visited], weights[visited]),
            trends,
            self._alike(numbers[visited], weights[visited], 2 * count),
            # On the real logs that were tried, these find the next item far less often than the others.
            self._close_to(seeds, weights, count // 10 + 1),
        )
        chosen: dict[str, None] = {}
        for some in chain(_in_turn(sources, count), _rest(offered, count)):
            known = some[some < len(ids)]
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
        return distinct[_best(np.bincount(inverse, np.concatenate(strengths)), len(distinct))]

    def _trending(self, time: int) -> Array:
        """A pass over the catalogue, so it is kept for a time that grows with the catalogue's size."""
        activity = self._ranker.state.activity
        if abs(time - self._trends_at) > 1000 + len(activity.last) // 100:
            rates = activity.rates[activity.rate_of]
            overall = np.flatnonzero(activity.kinds < 0)
            enough = activity.counts[0, overall] >= min(TREND_EVENTS, activity.counts[0, overall].max())
            channel = overall[enough][np.argmax(rates[overall][enough])]
            active = np.flatnonzero(activity.counts[1:, channel] > 0)
            # In logarithms, so that items keep their order however long ago they were touched.
            ages = activity.watermark - activity.last[active + 1]
            heat = np.log(activity.counts[active + 1, channel]) - rates[channel] * ages
            self._trends, self._trends_at = active[_best(heat, TRENDS)], time
            vectors = self._ranker.state.similarity.vectors
            self._pool = self._trends[self._trends < len(vectors)]
            self._pool_vectors = vectors[self._pool]
        return self._trends

    def _alike(self, seeds: Array, weights: Array, count: int) -> Array:
        """Of the trending items, those with the most similar audience."""
        if not len(seeds):
            return seeds
        taste = weights.astype(np.float32) @ self._ranker.state.similarity.vectors[seeds]
        return self._pool[_best(self._pool_vectors @ taste, count)]

    def _close_to(self, seeds: Sequence[str], weights: Array, count: int) -> Array:
        rows = np.array([self._vector_rows.get(each, -1) for each in seeds], np.int64)
        if not (known := rows >= 0).any():
            return rows[:0]
        taste = weights[known].astype(np.float32) @ self._vectors[rows[known]]
        return self._vector_items[_best(self._vectors @ taste, count)]


def _in_turn(sources: Sequence[Array], step: int) -> Iterator[Array]:
    """The first of each, then the second of each, and so on, `step` turns at a time."""
    for start in range(0, max(map(len, sources)), step):
        parts = [source[start : start + step] for source in sources]
        turns = np.concatenate([np.arange(len(part)) for part in parts])
        yield np.concatenate(parts)[np.argsort(turns, kind="stable")]


def _rest(offered: Array, step: int) -> Iterator[Array]:
    yield from _in_turn([np.flatnonzero(offered)[: 20 * step]], step)


def _best(scores: Array, count: int) -> Array:
    top = np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    return top[np.argsort(-scores[top], kind="stable")]
