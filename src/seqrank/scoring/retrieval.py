"""Candidates for a request that brings none: from co-visitation, trends and the model's own item vectors."""

from collections.abc import Callable, Iterator
from itertools import chain, islice, zip_longest

import numpy as np
from safetensors import safe_open

from seqrank.core.clock import HOUR
from seqrank.core.schema import SEPARATOR
from seqrank.features.arrays import Array, spans
from seqrank.features.contract import RESERVED
from seqrank.features.user import History
from seqrank.features.vocabulary import ITEM_ID
from seqrank.scoring.card import WEIGHTS
from seqrank.scoring.ranker import Ranker

ITEM_VECTORS = "item_ids.weight"
SEARCHED = 50_000  # vectors, of the most frequent items: rarer ones have had little training
SEEDS = 20  # the newest events, which candidates are drawn from
FADE = 0.8  # of a seed's weight, with each later event
TREND_HOURS = 24


class Retriever:
    def __init__(self, ranker: Ranker) -> None:
        self._ranker, self._items = ranker, ranker.items
        known = ranker.bundle.vocabulary.values[ITEM_ID][:SEARCHED]
        with safe_open(ranker.bundle.folder / WEIGHTS, "numpy") as weights:
            vectors = weights.get_slice(ITEM_VECTORS)[: RESERVED + len(known)][RESERVED:].astype(np.float32)
        self._vectors = vectors / np.maximum(
            np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12)
        )
        self._vector_ids, self._vector_rows = known, {item_id: row for row, item_id in enumerate(known)}
        self._trends, self._trends_at = np.zeros(0, np.int64), -1

    def draw(self, history: History, count: int, allowed: Callable[[str], bool], time: int) -> list[str]:
        """Takes from the three sources in turn, and from the rest of the catalogue if they run dry."""
        seeds = history.item_ids[-SEEDS:]
        weights = FADE ** np.arange(len(seeds) - 1, -1, -1)
        ids = self._items.ids
        sources = (
            (ids[item] for item in self._covisited(self._items.number(seeds), weights)),
            (ids[item] for item in self._trending(time)),
            self._close_to(list(seeds), weights, 4 * count),
        )
        drawn = chain(chain.from_iterable(zip_longest(*sources)), islice(ids, 20 * count))
        chosen: dict[str, None] = {}
        for item_id in drawn:
            if item_id is not None and allowed(item_id) and not item_id.startswith(SEPARATOR):
                chosen[item_id] = None
                if len(chosen) == count:
                    break
        return list(chosen)

    def _covisited(self, seeds: Array, weights: Array) -> Array:
        similarity = self._ranker.state.similarity
        known = seeds < len(similarity.vectors)
        seeds, weights = seeds[known], weights[known]
        items, strengths = [], []
        for graph in (similarity.beside, similarity.follows):
            starts, lengths = graph.offsets[seeds], graph.offsets[seeds + 1] - graph.offsets[seeds]
            rows = spans(starts, lengths)
            items.append(graph.item[rows])
            strengths.append(graph.weight[rows] * np.repeat(weights, lengths))
        distinct, inverse = np.unique(np.concatenate(items), return_inverse=True)
        return distinct[_best(np.bincount(inverse, np.concatenate(strengths)), len(distinct))]

    def _trending(self, time: int) -> Array:
        """A pass over the catalogue, so it is kept for a time that grows with the catalogue's size."""
        activity = self._ranker.state.activity
        if abs(time - self._trends_at) > len(activity.last) // 100:
            rates = activity.rates[activity.rate_of]
            overall = np.flatnonzero(activity.kinds < 0)
            channel = overall[np.argmin(np.abs(rates[overall] - np.log(2) / (TREND_HOURS * HOUR)))]
            active = np.flatnonzero(activity.counts[1:, channel] > 0)
            # In logarithms, so that items keep their order however long ago they were touched.
            ages = activity.watermark - activity.last[active + 1]
            heat = np.log(activity.counts[active + 1, channel]) - rates[channel] * ages
            self._trends, self._trends_at = active[_best(heat, 10_000)], time
        return self._trends

    def _close_to(self, seeds: list[str], weights: Array, count: int) -> Iterator[str]:
        rows = np.array([self._vector_rows.get(each, -1) for each in seeds], np.int64)
        if (known := rows >= 0).any():
            taste = weights[known].astype(np.float32) @ self._vectors[rows[known]]
            yield from (self._vector_ids[row] for row in _best(self._vectors @ taste, count))


def _best(scores: Array, count: int) -> Array:
    top = np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    return top[np.argsort(-scores[top], kind="stable")]
