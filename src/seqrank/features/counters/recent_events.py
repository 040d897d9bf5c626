"""The site's newest events, from which `/recommend` reads trends and live co-visitation."""

import numpy as np

from seqrank.features.data.arrays import Array

WINDOW = 32_768  # events
KEPT = WINDOW + WINDOW // 8  # so that the window stays full when events are retracted
TIME, USER, ITEM = range(3)


class RecentEvents:
    """The newest events that the counters hold, sorted by time, user and item.

    They do not depend on the order of arrival, so a service and a replay of the log hold the same ones.
    """

    def __init__(self) -> None:
        self._rows, self._window = np.zeros((2, 0, 3), np.int64)
        self._pending: list[Array] = []  # merged when they are read, so that a write stays cheap
        self._pending_rows = 0

    def apply(self, time: Array, user: Array, item: Array, weight: Array | int = 1) -> None:
        """Adds the events of weight 1, and then takes back those of weight -1."""
        weights = np.broadcast_to(weight, len(time))
        chosen = weights != 0
        if len(time) > KEPT and weights.min() > 0:
            chosen = time >= np.partition(time, -KEPT)[-KEPT]
        if chosen.any():
            self._pending.append(np.column_stack([each[chosen] for each in (time, user, item, weights)]))
            self._pending_rows += len(self._pending[-1])
        if self._pending_rows > WINDOW // 8:
            self._merge()

    @property
    def window(self) -> Array:
        """[events, 3], oldest first. It is the same object until an event is applied."""
        if self._pending:
            self._merge()
        return self._window

    def _merge(self) -> None:
        changes, self._pending, self._pending_rows = np.concatenate(self._pending), [], 0
        settled = np.searchsorted(self._rows[:, TIME], changes[:, TIME].min())
        end = np.concatenate([self._rows[settled:], changes[changes[:, -1] > 0, :-1]])
        end = end[np.lexsort(end.T[::-1])]
        kept = np.ones(len(end), bool)
        for row in changes[changes[:, -1] < 0, :-1]:
            start, stop = (np.searchsorted(end[:, TIME], row[TIME], side) for side in ("left", "right"))
            kept[start + np.flatnonzero((end[start:stop] == row).all(axis=1) & kept[start:stop])[:1]] = False
        self._rows = np.concatenate([self._rows[:settled], end[kept]])[-KEPT:]
        self._window = self._rows[-WINDOW:]
