"""Draws new items at random, so that they get the impressions that a model needs to judge them."""

from itertools import zip_longest

import numpy as np
from numpy.random import Generator

from seqrank.core.clock import MAX_TIME, MIN_TIME
from seqrank.features.data.arrays import Array
from seqrank.features.online.item_snapshot import ItemState
from seqrank.features.online.item_updates import LiveItems

ENOUGH_EVENTS = 50  # after which an item is no longer new, however young it is
SAMPLE = 1000  # the items that one request checks, beyond those it wants


class NewItems:
    """An item's age runs from when it was first listed, shown or touched, whichever is earliest.

    A catalogue often has no dates. An item of unknown age counts as new until it is shown or touched.
    """

    def __init__(self, items: LiveItems, state: ItemState) -> None:
        self._items, self._state = items, state
        # Published items that were new when they were first asked for. No other can become new.
        self._pools: dict[int, tuple[Array, Array]] = {}

    def sample(self, count: int, offered: Array, max_age: int, random: Generator) -> Array:
        """Returns up to `count` of the offered items that are new, in random order.

        Those of unknown age take at most every other place, since they may be a large catalogue's dead stock.
        """
        dated, undated = self._pools_for(max_age)
        live = np.arange(len(self._items.published), len(offered))
        samples = []
        for pool in (np.concatenate([dated, live]), undated):
            pool = pool[offered[pool]]
            drawn = random.choice(pool, min(len(pool), count + SAMPLE), replace=False)
            samples.append(drawn[self._is_new(drawn, max_age)][:count].tolist())
        turns = zip_longest(*samples[:: random.choice([1, -1])])
        return np.array([item for turn in turns for item in turn if item is not None][:count], np.int64)

    def _pools_for(self, max_age: int) -> tuple[Array, Array]:
        if max_age not in self._pools:
            every = np.arange(len(self._items.published))
            new = every[self._is_new(every, max_age)]
            undated = self._arrival(new) == MAX_TIME
            self._pools = {max_age: (new[~undated], new[undated])}
        return self._pools[max_age]

    def _is_new(self, items: Array, max_age: int) -> Array:
        activity = self._state.activity
        is_new = self._arrival(items) > self._items.watermark - max_age
        counted = np.flatnonzero(is_new & (items + 1 < len(activity.first)))
        # No counter is larger than the one of all behaviours that never decays.
        is_new[counted] = activity.counts[items[counted] + 1].max(axis=1) < ENOUGH_EVENTS
        return is_new

    def _arrival(self, items: Array) -> Array:
        """Returns when each item was first listed, shown or touched, or MAX_TIME if that is unknown."""
        published, arrival = self._items.published, np.full(len(items), MAX_TIME)
        places = np.flatnonzero(items < len(published))
        rows = published.newest[items[places]]
        while (older := published.previous[rows] > 0).any():
            rows[older] = published.previous[rows[older]]
        listed = published.valid_from[rows]
        arrival[places] = np.where(listed > MIN_TIME, listed, MAX_TIME)
        for counters in (self._state.activity, self._state.exposures):
            known = items + 1 < len(counters.first)
            arrival[known] = np.minimum(arrival[known], counters.first[items[known] + 1])
        return arrival
