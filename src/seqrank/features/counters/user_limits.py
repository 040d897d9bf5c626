"""Rules that keep one user from steering what all users share.

The site's clock is the time that several users have reached, and the item counters take in rows only up to
it. Of one user's rows in a day, they count a bounded number.
"""

import numpy as np
from numba import njit

from seqrank.core.clock import DAY, MIN_TIME
from seqrank.features.data.arrays import Array, grouped, ordered

QUORUM = 5  # users
# What counts of one user's UTC day: each behaviour on an item once, so many behaviours on one item, and so
# many rows in all.
PER_ITEM, EVENTS_PER_DAY, EXPOSURES_PER_DAY = 4, 100, 1000
# A log ends with its last rows, unless they trail the others by this many times the usual.
STRAGGLING, PACE_USERS = 5, 1000


def crowd_end(last_times: Array) -> int:
    """Where a log ends, given the last time of each of its newest users, newest first."""
    if len(last_times) < QUORUM:
        return int(last_times[0])
    quorum_took = last_times[: 1 - QUORUM] - last_times[QUORUM - 1 :]
    in_pace = quorum_took <= STRAGGLING * np.median(quorum_took)
    return int(last_times[min(in_pace.argmax(), QUORUM - 1)])


class QuorumClock:
    """The time that `quorum` users have reached, as rows go by in order of time."""

    def __init__(self, quorum: int) -> None:
        self._users, self._times = np.full(quorum, -1, np.int64), np.full(quorum, MIN_TIME)

    def follow(self, user: Array, time: Array, cuts: Array) -> Array:
        """Takes the rows up to the last of the sorted cuts, and returns its reading just before each."""
        return _follow(self._users, self._times, user, time, cuts)


def within_quota(user: Array, item: Array, time: Array, kind: Array, key: Array, per_day: int) -> Array:
    """Which rows count. The earliest come first, and `key` breaks ties. Users are numbered from 0."""
    in_time = ordered(time, key)
    order = in_time[grouped(user[in_time], int(user.max(initial=0)) + 1)[0]]
    return _within_quota(order, user, item, time, kind, per_day)


@njit(cache=True, nogil=True)
def _follow(newest_users: Array, newest_times: Array, user: Array, time: Array, cuts: Array) -> Array:
    readings, row, last = np.empty(len(cuts), np.int64), 0, len(newest_users) - 1
    for place, cut in enumerate(cuts):
        while row < len(time) and time[row] < cut:
            # The row's user moves to the front, and if they are new the oldest falls off.
            at = 0
            while at < last and newest_users[at] != user[row]:
                at += 1
            for back in range(at, 0, -1):
                newest_users[back], newest_times[back] = newest_users[back - 1], newest_times[back - 1]
            newest_users[0], newest_times[0] = user[row], time[row]
            row += 1
        readings[place] = newest_times[last]
    return readings


@njit(cache=True, nogil=True)
def _within_quota(order: Array, user: Array, item: Array, time: Array, kind: Array, per_day: int) -> Array:
    counted = np.zeros(len(order), np.bool_)
    items, kinds = np.empty(per_day, np.int64), np.empty(per_day, np.int64)
    owner, day, held = -1, 0, 0
    for row in order:
        if user[row] != owner or time[row] // DAY != day:
            owner, day, held = user[row], time[row] // DAY, 0
        if held == per_day:
            continue
        used = 0
        for other in range(held):
            if items[other] == item[row]:
                used += PER_ITEM if kinds[other] == kind[row] else 1
        if used < PER_ITEM:
            items[held], kinds[held], counted[row] = item[row], kind[row], True
            held += 1
    return counted
