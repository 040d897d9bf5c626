"""Reads the item counters at past times, for a log whose rows say when they arrived.

It follows what a service does with live rows (live_user_limits.py). A row counts once it has arrived and the
site's clock has passed its own time, and it decays from its own time. It may take the place of another row in
its user's quota, which is then retracted.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from seqrank.core.clock import DAY, MAX_TIME, MIN_TIME
from seqrank.features.counters.decayed import RETRACTED, UNCOUNTED, Counters, CounterValues
from seqrank.features.counters.point_in_time import CounterCheckpoint, CounterHistory
from seqrank.features.counters.user_limits import PER_ITEM, QuorumClock
from seqrank.features.data.arrays import Array, ordered
from seqrank.features.data.tables import SLATE_UNIT, Stream

ITEM, TIME, KIND, KNOWN = range(4)  # the rows of a [4, changes] array of changes to the counters
_NO_CHANGES = np.zeros((4, 0), np.int64)


@dataclass(frozen=True)
class StreamArrivals:
    """For each row of a `Stream`: when it arrived, and when it lost its place in its user's quota."""

    known: Array
    displaced: Array  # MAX_TIME if it never did, and `known` if it never had one

    def changes(self, stream: Stream) -> Array:
        """Returns the stream's rows as changes, followed by the retractions of those that were displaced."""
        had_place = self.displaced > self.known
        added = np.stack([stream.item, stream.time, np.where(had_place, stream.kind, UNCOUNTED), self.known])
        lost = np.flatnonzero(had_place & (self.displaced < MAX_TIME))
        retracted = np.stack(
            [stream.item[lost], stream.time[lost], RETRACTED - stream.kind[lost], self.displaced[lost]]
        )
        return np.hstack([added, retracted])


class _State(NamedTuple):
    """Counters of the rows that happened before `time` and arrived before `cut`."""

    time: int
    cut: int
    counters: Counters
    waiting: Array  # the changes that happened before `time`, and had not arrived


class LateCounterHistory(CounterHistory):
    """A `CounterHistory` whose reads leave out the rows that had not arrived. `before` includes them."""

    def __init__(
        self,
        edges: Array,
        partition: Callable[[int], Stream],
        checkpoints: list[CounterCheckpoint],
        visible: Callable[[Array], Array],
        changes: Callable[[int], Array],
        complete_at: Sequence[int],
    ) -> None:
        """`complete_at` is, for each partition, when its rows and all earlier ones had arrived."""
        super().__init__(edges, partition, checkpoints, visible)
        self._changes, complete = changes, dict(zip(edges.tolist(), complete_at, strict=False))
        self._states = [
            _State(each.time, complete.get(each.time, MIN_TIME), each.counters, _NO_CHANGES)
            for each in checkpoints
        ]
        self._previous = self._states[0]

    def read(self, cuts: Array, offsets: Array, items: Array) -> CounterValues:
        values = CounterValues.blank(len(cuts), len(items), len(self._previous.counters.kinds))
        if not len(cuts):
            return values
        order = np.argsort(cuts, kind="stable")
        cuts, turns = cuts[order], np.argsort(order) + 1  # each request's place in time, from 1
        times = self._visible(cuts)
        self._previous = self._state_at(int(times[0]), int(cuts[0]))
        counters, waiting, partition_of = (
            deepcopy(self._previous.counters),
            self._previous.waiting,
            self._partition_of(times),
        )
        for number, new in self._changes_between(times[0], times[-1]):
            changes = np.hstack([waiting, new])
            due = first_to_see(times, cuts, changes[TIME], changes[KNOWN])
            in_turn = np.argsort(due, kind="stable")
            changes, due = changes[:, in_turn], due[in_turn]
            first, stop = np.searchsorted(partition_of, [number, number + 1])
            applied, ready = np.searchsorted(due, [stop if stop > first else 0, stop + 1])
            counters.fill(
                values, _stream(changes[:, :applied]), order[first:stop], turns, offsets, items, due[:applied]
            )
            counters.add(_stream(changes[:, applied:ready]))
            waiting = changes[:, ready:]
        return values

    def _state_at(self, time: int, cut: int) -> _State:
        usable = (each for each in (self._previous, *self._states) if each.time <= time and each.cut <= cut)
        start = max(usable, key=lambda each: each.time, default=self._states[0])
        counters, waiting = deepcopy(start.counters), start.waiting
        for _, new in self._changes_between(start.time, time):
            changes = np.hstack([waiting, new])
            counters.add(_stream(changes[:, changes[KNOWN] < cut]))
            waiting = changes[:, changes[KNOWN] >= cut]
        return _State(time, cut, counters, waiting)

    def _changes_between(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        first, last = self._partition_of(np.array([start, stop]))
        for number in range(first, last + 1):
            changes = self._changes(number)
            yield number, changes[:, (start <= changes[TIME]) & (changes[TIME] < stop)]


def first_to_see(visible: Array, cuts: Array, time: Array, known: Array) -> Array:
    """Returns, for each row, how many requests come before the first one that sees it.

    A request sees the rows that happened before its `visible` time and arrived before its cut-off time. Both
    must be sorted.
    """
    return np.maximum(visible.searchsorted(time, "right"), cuts.searchsorted(known, "right"))


def _stream(changes: Array) -> Stream:
    return Stream(changes[ITEM].astype(np.int32), changes[TIME].copy(), changes[KIND].astype(np.int32))


def late_clock(edges: Array, partition: Callable[[int], Array], quorum: int, cuts: Array) -> Array:
    """Returns the site's clock just before each sorted cut-off time, from the rows that had arrived.

    `partition` gives a time partition's users, times and times of arrival, as a [3, rows] array.
    """
    partition_of, ends = np.searchsorted(edges, cuts, side="right"), np.append(edges, MAX_TIME)
    first = max(partition_of[0] - 1, 0)
    while True:
        clock, waiting, found = QuorumClock(quorum), np.zeros((3, 0), np.int64), []
        for number in range(first, partition_of[-1] + 1):
            rows = np.hstack([waiting, partition(number)])
            rows = rows[:, np.argsort(rows[2], kind="stable")]
            (user, time, known), waiting = np.hsplit(rows, [np.searchsorted(rows[2], ends[number])])
            own = np.append(cuts[partition_of == number], MAX_TIME)
            found.append(clock.advance(user.copy(), time.copy(), own, known.copy())[:-1])
        times = np.concatenate(found)
        # Earlier partitions matter only if the clock had not yet left them.
        if not first or times[0] >= edges[first - 1]:
            return times
        first -= 1


def displacements(
    user: Array, item: Array, time: Array, kind: Array, key: Array, known: Array, per_day: int
) -> Array:
    """Returns `StreamArrivals.displaced`. In the end the rows that count are those of `within_quota`."""
    rank = np.empty(len(time), np.int64)
    rank[ordered(time, key)] = np.arange(len(time))
    order = np.lexsort((rank, known, day := time // DAY, user))
    return _displacements(order, user, day, item, kind % SLATE_UNIT, rank, known, per_day)


@njit(cache=True, nogil=True)
def _displacements(
    order: Array, user: Array, day: Array, item: Array, kind: Array, rank: Array, known: Array, per_day: int
) -> Array:
    displaced, holders, held = np.full(len(order), MAX_TIME), np.empty(per_day + 1, np.int64), 0
    for row in order:
        if held and (user[holders[0]] != user[row] or day[holders[0]] != day[row]):
            held = 0
        # The row joins, and the latest row of the narrowest limit that it breaks leaves again.
        holders[held] = row
        latest_repeat, latest_of_item, latest, of_item = -1, held, held, 1
        for at in range(held):
            other = holders[at]
            latest = at if rank[other] > rank[holders[latest]] else latest
            if item[other] == item[row]:
                of_item += 1
                latest_of_item = at if rank[other] > rank[holders[latest_of_item]] else latest_of_item
                if kind[other] == kind[row]:
                    latest_repeat = at if rank[other] > rank[row] else held
        if latest_repeat < 0 and of_item <= PER_ITEM and held < per_day:
            held += 1
            continue
        leaves = latest_repeat if latest_repeat >= 0 else latest_of_item if of_item > PER_ITEM else latest
        displaced[holders[leaves]], holders[leaves] = known[row], row
    return displaced
