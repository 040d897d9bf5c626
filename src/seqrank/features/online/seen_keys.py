"""Deduplicates live rows by key, against each other and against the newest rows of the log."""

import numpy as np

from seqrank.features.online.stream_bootstrap import RecentKeys

LOOSE = 100_000  # keys held in a set before they join the sorted array, where one costs 8 bytes


class SeenKeys:
    def __init__(self, logged: RecentKeys) -> None:
        self._since, self._sorted, self._unsorted = logged.since, [logged.keys, logged.keys[:0]], set[int]()

    def add(self, key: int, time: int) -> bool:
        """Records the key, and returns whether the row is certainly new.

        A row that is too old to check returns False. The next run counts it, if it is new.
        """
        if time < self._since or key in self._unsorted:
            return False
        for keys in self._sorted:
            if (place := keys.searchsorted(key)) < len(keys) and keys[place] == key:
                return False
        self._unsorted.add(key)
        if len(self._unsorted) >= LOOSE:
            fresh = np.sort(np.fromiter(self._unsorted, np.int64))
            self._sorted[1] = np.insert(self._sorted[1], self._sorted[1].searchsorted(fresh), fresh)
            self._unsorted.clear()
        return True
