"""Retrieves and scores the candidates of live requests."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from seqrank.core.clock import MAX_TIME
from seqrank.core.schema import SEPARATOR
from seqrank.features.data.arrays import Array
from seqrank.features.online.user_features import UserFeatures, UserHistory
from seqrank.scoring.objectives import Blend
from seqrank.scoring.ranker import Ranker, ScoredRequest
from seqrank.scoring.retrieval.cold_start import COLD_ITEMS, describe
from seqrank.scoring.retrieval.sources import ColdItems, ItemIndex, Sources
from seqrank.scoring.retrieval.trends import Trends


class Retriever:
    def __init__(self, ranker: Ranker) -> None:
        self._ranker, self._items, self._contract = ranker, ranker.items, ranker.bundle.card.contract
        self._index, trends = ItemIndex(ranker.state.similarity), Trends(self._items.recent.window)
        self._described = len(self._items.ids), len(self._items.changes)
        self._last = Sources(self._index, self._cold_items(), trends, np.zeros(0, np.int32))
        self._last.evidence(self._last.seeds)  # compiles the kernels, so that no request waits for that

    def draw(
        self, history: UserHistory, count: int, offered: Array, allowed: Callable[[str], bool], time: int
    ) -> list[str]:
        """Returns `count` item ids, or all that `offered` [items] and `allowed` let through.

        They depend on the events so far, and not on `time`.
        """
        ids = self._items.ids

        def passes(items: Array) -> Array:
            names = ids.names(items)
            return np.array([allowed(each) and not each.startswith(SEPARATOR) for each in names], bool)

        return ids.names(self._sources(history).draw(count, offered[: len(ids)], passes))

    def rank(
        self,
        user: UserFeatures,
        item_ids: Sequence[str],
        context: Mapping[str, Any],
        time: int,
        attributes: Mapping[str, Mapping[str, Any]] | None = None,
        item_context: Mapping[str, Mapping[str, Any]] | None = None,
        objective: Blend = None,
    ) -> ScoredRequest:
        """Like `Ranker.rank`, for drawn items. The bundle's re-ranker scores them, if it has one."""
        evidence = None
        if self._ranker.bundle.reranker:
            history = user.history.before(max(time, self._ranker.state.activity.watermark + 1))
            evidence = self._sources(history).evidence(self._items.ids.numbers(item_ids))
        return self._ranker.rank(user, item_ids, context, time, attributes, item_context, objective, evidence)

    def _sources(self, history: UserHistory) -> Sources:
        """Returns the sources for a history. They are kept, so that `rank` repeats no work of `draw`."""
        items, last = self._items, self._last
        seeds, cold = items.ids.numbers(history.item_ids[-self._contract.history :]), last.cold
        trends = last.trends if items.recent.window is last.trends.window else Trends(items.recent.window)
        if (described := (len(items.ids), len(items.changes))) != self._described:
            self._described, cold = described, self._cold_items()
        if trends is not last.trends or cold is not last.cold or not np.array_equal(seeds, last.seeds):
            self._last = Sources(self._index, cold, trends, seeds)
        return self._last

    def _cold_items(self) -> ColdItems:
        self._ranker.follow()
        snapshot, size = self._index.snapshot, len(self._items.ids)
        items = np.arange(max(len(snapshot.vectors), size - COLD_ITEMS), size)
        return describe(
            self._contract, self._ranker.item_encoder, snapshot, items, np.full(len(items), MAX_TIME)
        )
