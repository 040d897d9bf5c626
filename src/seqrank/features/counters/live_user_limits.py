"""Applies the rules of user_limits.py to live rows, which can arrive in any order."""

import heapq
from collections import Counter
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np

from seqrank.core.clock import DAY
from seqrank.features.counters.user_limits import QUORUM, within_quota
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import SLATE_UNIT

USER, TIME, KEY, ITEM, KIND = range(5)  # the columns of a row
CountedRow = tuple[int, int, int, int, int]


@dataclass(frozen=True)
class StreamTail:
    """The newest rows of a published stream, which are needed to apply the limits to live rows."""

    clock: int  # the counters hold the rows up to this time
    counted: Array  # [rows, 5] the rows within their user's quota, sorted by user
    waiting: Array  # [rows, 5] all rows that are later than the clock

    @classmethod
    def empty(cls, clock: int) -> Self:
        return cls(clock, *np.zeros((2, 0, 5), np.int64))

    def without(self, users: Array) -> StreamTail:
        return StreamTail(
            self.clock, *(rows[~np.isin(rows[:, USER], users)] for rows in (self.counted, self.waiting))
        )

    @property
    def quorum(self) -> int:
        """How many users it takes to advance the clock.

        Users who are already ahead of the clock are added, since otherwise one more user could advance it.
        """
        return QUORUM + len(np.unique(self.waiting[:, USER]))


class LiveUserLimits:
    """Buffers rows until the site's clock has passed them, and applies each user's daily quota."""

    def __init__(self, tail: StreamTail, per_day: int, moving_kind: int | None = None) -> None:
        """With `moving_kind`, only rows of that kind move the clock."""
        self.clock, self._quorum, self._logged = tail.clock, tail.quorum, tail.counted
        self._logged_users = np.ascontiguousarray(tail.counted[:, USER])
        self._per_day, self._moving_kind = per_day, moving_kind
        self._newest: dict[int, int] = {}  # the latest time of each user who is ahead of the clock
        self._days: dict[tuple[int, int], bytes] = {}  # the rows that count, by user and day
        self._buffer: list[tuple[int, ...]] = []  # a heap by time, then arrival
        self._arrivals = count()
        self._push(tail.counted[tail.counted[:, TIME] > self.clock], 1)
        self._push(tail.waiting, 0)
        self._advance(tail.waiting)

    def take(self, added: list[CountedRow], removed: list[CountedRow]) -> Array:
        """Takes new and retracted rows, and returns those that the counters must now apply.

        Each is [item, time, kind, weight, user]. The weight is 1 to count it, 0 if it is over quota, and -1
        to undo it.
        """
        new_rows, removed_rows = Counter(added) - Counter(removed), Counter(removed) - Counter(added)
        days = {(row[USER], row[TIME] // DAY) for row in (*new_rows, *removed_rows)}
        new = np.array(list(new_rows.elements()), np.int64).reshape(-1, 5)
        old = np.concatenate([new[:0], *(self._counted_on(*each) for each in days)])
        if removed_rows:
            stays = np.array([tuple(row) not in removed_rows for row in old.tolist()], bool)
            self._push(old[~stays], -1)
            old = old[stays]

        rows = np.concatenate([old, new])
        user = np.unique(rows[:, USER], return_inverse=True)[1].astype(np.int32)
        item, kind = (rows[:, column].astype(np.int32) for column in (ITEM, KIND))
        counts = within_quota(user, item, rows[:, TIME].copy(), kind, rows[:, KEY].copy(), self._per_day)
        self._push(old[~counts[: len(old)]], -1)  # a late row took their place
        self._push(new[counts[len(old) :]], 1)
        self._push(new[~counts[len(old) :]], 0)
        self._remember(days, rows[counts])

        self._advance(new)
        released = []
        while self._buffer and self._buffer[0][0] <= self.clock:
            time, _, *rest = heapq.heappop(self._buffer)
            released.append((rest[0], time, *rest[1:]))
        return np.array(released, np.int64).reshape(-1, 5)

    def _counted_on(self, user: int, day: int) -> Array:
        if (rows := self._days.get((user, day))) is not None:
            return np.frombuffer(rows, np.int64).reshape(-1, 5)
        users = self._logged_users
        own = self._logged[users.searchsorted(user) : users.searchsorted(user, "right")]
        return own[own[:, TIME] // DAY == day] if len(own) else own

    def _remember(self, days: set[tuple[int, int]], rows: Array) -> None:
        self._days |= dict.fromkeys(days, b"")
        data, size = rows.tobytes(), rows.itemsize * 5
        for place, day in enumerate(
            zip(rows[:, USER].tolist(), (rows[:, TIME] // DAY).tolist(), strict=True)
        ):
            self._days[day] += data[place * size : (place + 1) * size]

    def _push(self, rows: Array, weight: int) -> None:
        for user, time, _, item, kind in rows.tolist():
            heapq.heappush(self._buffer, (time, next(self._arrivals), item, kind, weight, user))

    def _advance(self, rows: Array) -> None:
        newest = self._newest
        for user, time, _, _, kind in rows.tolist():
            if time > newest.get(user, self.clock) and self._moving_kind in (None, kind % SLATE_UNIT):
                newest[user] = time
                if len(newest) == self._quorum:
                    self.clock = newest.pop(min(newest, key=newest.__getitem__))
