"""The rules of crowd.py for live rows, which come in any order."""

import heapq
from collections import Counter
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np

from seqrank.core.clock import DAY
from seqrank.features.counters.user_limits import QUORUM, within_quota
from seqrank.features.data.arrays import Array

USER, TIME, KEY, ITEM, KIND = range(5)  # the columns of a row
Row = tuple[int, int, int, int, int]


@dataclass(frozen=True)
class StreamTail:
    """The newest rows of a published stream, from which live rows carry on."""

    clock: int  # the counters hold the rows up to this time
    counted: Array  # [rows, 5] those that count, sorted by user
    waiting: Array  # [rows, 5] all that are past the clock

    @classmethod
    def empty(cls, clock: int) -> Self:
        return cls(clock, *np.zeros((2, 0, 5), np.int64))

    def without(self, users: Array) -> StreamTail:
        return StreamTail(
            self.clock, *(rows[~np.isin(rows[:, USER], users)] for rows in (self.counted, self.waiting))
        )

    @property
    def quorum(self) -> int:
        """Users who are past the clock already do not count, or one more could move it."""
        return QUORUM + len(np.unique(self.waiting[:, USER]))


class LiveUserLimits:
    """Holds rows back until the clock has passed them, and weighs each by its user's quota."""

    def __init__(self, tail: StreamTail, per_day: int, moving_kind: int | None = None) -> None:
        """With `moving_kind`, only rows of that kind move the clock."""
        self.clock, self._quorum, self._logged = tail.clock, tail.quorum, tail.counted
        self._logged_users = np.ascontiguousarray(tail.counted[:, USER])
        self._per_day, self._moving_kind = per_day, moving_kind
        self._newest: dict[int, int] = {}  # the time of each of the newest users
        self._days: dict[tuple[int, int], bytes] = {}  # the rows that count, by user and day
        self._held_back: list[tuple[int, int, int, int, int]] = []  # a heap by time, then arrival
        self._arrivals = count()
        self._hold(tail.counted[tail.counted[:, TIME] > self.clock], 1)
        self._hold(tail.waiting, 0)
        self._advance(tail.waiting)

    def take(self, added: list[Row], removed: list[Row]) -> Array:
        """Returns what the counters must now take: [item, time, kind, weight], where -1 takes a row back."""
        fresh, gone = Counter(added) - Counter(removed), Counter(removed) - Counter(added)
        days = {(row[USER], row[TIME] // DAY) for row in (*fresh, *gone)}
        new = np.array(list(fresh.elements()), np.int64).reshape(-1, 5)
        old = np.concatenate([new[:0], *(self._counted_on(*each) for each in days)])
        if gone:
            stays = np.array([tuple(row) not in gone for row in old.tolist()], bool)
            self._hold(old[~stays], -1)
            old = old[stays]

        rows = np.concatenate([old, new])
        user = np.unique(rows[:, USER], return_inverse=True)[1].astype(np.int32)
        item, kind = (rows[:, column].astype(np.int32) for column in (ITEM, KIND))
        counts = within_quota(user, item, rows[:, TIME].copy(), kind, rows[:, KEY].copy(), self._per_day)
        self._hold(old[~counts[: len(old)]], -1)  # a late row took their place
        self._hold(new[counts[len(old) :]], 1)
        self._hold(new[~counts[len(old) :]], 0)
        self._remember(days, rows[counts])

        self._advance(new)
        released = []
        while self._held_back and self._held_back[0][0] <= self.clock:
            time, _, *rest = heapq.heappop(self._held_back)
            released.append((rest[0], time, *rest[1:]))
        return np.array(released, np.int64).reshape(-1, 4)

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

    def _hold(self, rows: Array, weight: int) -> None:
        for _, time, _, item, kind in rows.tolist():
            heapq.heappush(self._held_back, (time, next(self._arrivals), item, kind, weight))

    def _advance(self, rows: Array) -> None:
        newest = self._newest
        for user, time, _, _, kind in rows.tolist():
            if time > newest.get(user, self.clock) and self._moving_kind in (None, kind):
                newest[user] = time
                if len(newest) == self._quorum:
                    self.clock = newest.pop(min(newest, key=newest.__getitem__))
