"""The sources of candidates, and the evidence that they give for each. Live and past requests share them."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from seqrank.features.data.arrays import Array, spans
from seqrank.features.similarity.snapshot import Similarity
from seqrank.scoring.retrieval.trends import ALIKE_SLOW, FAST, SLOWEST, SOON_SLOW, Trends

SEARCHED = 20_000  # vectors, of the items with the most users
SEED_DECAY = 0.85  # of a seed's weight, with each later event


class Source(NamedTuple):
    items: Array
    scores: Array
    share: float = 1  # how many turns it gets, relative to the others


class ColdItems(NamedTuple):
    """Items that a snapshot knows nothing of, and where their words place them among its vectors."""

    items: Array
    vectors: Array  # [items, rank], of unit length or zero


class ItemIndex:
    """What retrieval reads of a similarity snapshot."""

    def __init__(self, snapshot: Similarity) -> None:
        self.snapshot, self.users = snapshot, np.ascontiguousarray(snapshot.item_stats[:, 0])
        self.searched = top_k(self.users, SEARCHED)
        self.vectors = snapshot.vectors[self.searched]


class Sources:
    """The sources for one request. `seeds` are the items of the user's history, oldest first."""

    def __init__(self, index: ItemIndex, cold: ColdItems, trends: Trends, seeds: Array) -> None:
        self.index, self.cold, self.trends, self.seeds = index, cold, trends, seeds
        known = seeds < len(index.users)
        self._known_seeds = seeds[known]
        self._weights = (SEED_DECAY ** np.arange(len(seeds), dtype=np.float32))[::-1][known]

    def draw(self, count: int, offered: Array, allowed: Callable[[Array], Array] | None = None) -> Array:
        """Returns `count` items, or all that there are, from the sources in turn.

        `offered` [items] is a mask. `allowed` returns another for the few items that it is asked about.
        """
        chosen = tried = np.zeros(0, np.int64)
        for items in self._rounds(count, offered):
            items = items[np.sort(np.unique(items, return_index=True)[1])]
            items = items[~np.isin(items, tried)]
            for start in range(0, len(items), step := count + len(self.seeds)):
                part = items[start : start + step]
                if len(chosen := np.append(chosen, part[allowed(part)] if allowed else part)) >= count:
                    return chosen[:count]
            tried = np.append(tried, items)
        return chosen

    def evidence(self, items: Array) -> Array:
        """Returns [items, columns] for the re-ranker. A row does not depend on the other items."""
        trends, rows = self.trends, self.trends.rows(items)
        counts, covisits = trends.counts[rows] + np.float32(0.5), self._live_covisits[rows]
        totals = np.ones(len(self._live_covisits), np.float32) @ self._live_covisits
        shares = covisits / (totals + np.float32(1))
        popularity = (counts / (trends.totals + 1))[:, [FAST, SLOWEST] * 3]
        neighbours, strengths = self._covisited
        at = np.searchsorted(neighbours, items)
        strength = np.append(strengths, 0)[at] * (np.append(neighbours, -1)[at] == items)
        logged = (
            counts,
            counts / (trends.totals + 1),
            shares + 1e-3,
            shares / popularity + 0.1,
            covisits + 0.1,
            np.broadcast_to(totals + 0.1, covisits.shape),
            strength + 0.003,
            strength / (strengths.sum() + 0.1) + 1e-4,
        )
        return np.log(np.column_stack(logged), dtype=np.float32)

    def _rounds(self, count: int, offered: Array) -> Iterator[Array]:
        """Yields the offered items, best first and with repeats. Each round reads deeper into the sources."""
        sources = []
        for items, scores, share in self._sources():
            usable = np.flatnonzero((items < len(offered)) & offered.take(items, mode="clip"))
            sources.append(Source(items[usable], scores[usable], share))
        yield from _interleaved(sources, count)
        rest, users = np.flatnonzero(offered), self.index.users
        scores, known = np.zeros(len(rest), np.float32), np.searchsorted(rest, len(users))
        scores[:known] = users[rest[:known]]
        yield from _interleaved([Source(rest, scores)], count)

    def _sources(self) -> Iterator[Source]:
        trends, index, cold = self.trends, self.index, self.cold
        for column in (FAST, SLOWEST):
            yield Source(trends.items, trends.counts[:-1, column])
        yield Source(*self._covisited, share=2)
        for column in (SOON_SLOW, ALIKE_SLOW):
            rows = np.flatnonzero(self._live_covisits[:, column])
            yield Source(trends.items[rows], self._live_covisits[rows, column])
        query = self._weights @ index.snapshot.vectors[self._known_seeds]
        if query.any():
            yield Source(index.searched, index.vectors @ query)
        # Newest first, unless their words say more.
        yield Source(cold.items, cold.vectors @ query + np.linspace(0, 1e-3, len(cold.items)), share=0.25)

    @cached_property
    def _live_covisits(self) -> Array:
        return self.trends.covisits(self.seeds)

    @cached_property
    def _covisited(self) -> tuple[Array, Array]:
        """The snapshot's neighbours of the seeds, in order of their numbers, and their summed weights."""
        snapshot, seeds, items, strengths = self.index.snapshot, self._known_seeds, [], []
        for graph in (snapshot.covisited, snapshot.next_items):
            starts, lengths = graph.offsets[seeds], graph.offsets[seeds + 1] - graph.offsets[seeds]
            rows = spans(starts, lengths)
            items.append(graph.item[rows])
            strengths.append(graph.weight[rows] * np.repeat(self._weights, lengths))
        distinct, inverse = np.unique(np.concatenate(items), return_inverse=True)
        return distinct, np.bincount(inverse, np.concatenate(strengths))


def _interleaved(sources: list[Source], depth: int) -> Iterator[Array]:
    """Yields the sources' best items by turns, then four times as many, until none is left out."""
    while True:
        parts = [items[top_k(scores, int(depth * share) + 1)] for items, scores, share in sources]
        turns = [np.arange(len(part)) / source.share for part, source in zip(parts, sources, strict=True)]
        yield np.concatenate(parts)[np.argsort(np.concatenate(turns), kind="stable")]
        if sum(map(len, parts)) == sum(len(source.items) for source in sources):
            return
        depth *= 4


def top_k(scores: Array, count: int) -> Array:
    """Returns the places of the highest scores, best first."""
    top = np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    return top[np.argsort(-scores[top], kind="stable")]
