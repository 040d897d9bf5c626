"""Counting each row once, though it may arrive in a file, live, and again."""

import numpy as np

from seqrank.features.online.stream_bootstrap import RecentKeys

LOOSE = 100_000  # keys held in a set before they join the sorted array, where one costs 8 bytes


class SeenKeys:
    def __init__(self, logged: RecentKeys) -> None:
        self._since, self._sorted, self._loose = logged.since, [logged.keys, logged.keys[:0]], set[int]()

    def add(self, key: int, time: int) -> bool:
        """Whether the row is surely new. One too old to tell is left for the next run, which can."""
        if time < self._since or key in self._loose:
            return False
        for keys in self._sorted:
            if (place := keys.searchsorted(key)) < len(keys) and keys[place] == key:
                return False
        self._loose.add(key)
        if len(self._loose) >= LOOSE:
            fresh = np.sort(np.fromiter(self._loose, np.int64))
            self._sorted[1] = np.insert(self._sorted[1], self._sorted[1].searchsorted(fresh), fresh)
            self._loose.clear()
        return True
