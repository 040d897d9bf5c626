"""Limits on how much one user can influence the features that all users share.

The site's clock is the latest time that `QUORUM` users have reached, and the item counters include rows only
up to it. So one user's wrong timestamps cannot advance it. Each user also has a daily quota of rows.
"""

import numpy as np
from numba import njit

from seqrank.core.clock import DAY, MIN_TIME
from seqrank.features.data.arrays import Array, grouped, ordered
from seqrank.features.data.tables import SLATE_UNIT

QUORUM = 5  # users
# A user's quota for one UTC day: distinct behaviours on one item, events in all, and exposures in all.
# A repeat of the same behaviour on the same item does not count.
PER_ITEM, EVENTS_PER_DAY, EXPOSURES_PER_DAY = 4, 100, 1000
# The last users' rows are outliers if the gap before them is more than OUTLIER_GAP times the median gap
# among the newest PACE_USERS users.
OUTLIER_GAP, PACE_USERS = 5, 1000


def crowd_end(last_times: Array) -> int:
    """Returns the time at which a log ends, ignoring a few users whose rows are far later than the rest.

    `last_times` has the last time of each of the newest users, newest first.
    """
    if len(last_times) < QUORUM:
        return int(last_times[0])
    gaps = last_times[: 1 - QUORUM] - last_times[QUORUM - 1 :]
    is_usual = gaps <= OUTLIER_GAP * np.median(gaps)
    return int(last_times[min(is_usual.argmax(), QUORUM - 1)])


class QuorumClock:
    """Tracks the latest time that `quorum` users have reached, over rows in their order of arrival."""

    def __init__(self, quorum: int) -> None:
        self._users, self._times = np.full(quorum, -1, np.int64), np.full(quorum, MIN_TIME)

    def advance(self, user: Array, time: Array, cuts: Array, known: Array | None = None) -> Array:
        """Consumes the rows up to the last of the sorted `cuts`, and returns the time just before each.

        `known` is when the rows arrived, if that is later than their `time`.
        """
        return _advance(self._users, self._times, user, time, time if known is None else known, cuts)


def within_quota(user: Array, item: Array, time: Array, kind: Array, key: Array, per_day: int) -> Array:
    """Returns a mask of the rows that are within their user's quota.

    Earlier rows have priority, and `key` breaks ties. Users are numbered from 0.
    """
    in_time = ordered(time, key)
    order = in_time[grouped(user[in_time], int(user.max(initial=0)) + 1)[0]]
    return _within_quota(order, user, item, time, kind % SLATE_UNIT, per_day)


@njit(cache=True, nogil=True)
def _advance(
    newest_users: Array, newest_times: Array, user: Array, time: Array, known: Array, cuts: Array
) -> Array:
    clock_times, row, last = np.empty(len(cuts), np.int64), 0, len(newest_users) - 1
    for place, cut in enumerate(cuts):
        while row < len(time) and known[row] < cut:
            # The row's user moves up to their place by time, and if they are new the oldest falls off.
            at = 0
            while at < last and newest_users[at] != user[row]:
                at += 1
            if time[row] >= newest_times[at]:
                while at and newest_times[at - 1] <= time[row]:
                    newest_users[at], newest_times[at] = newest_users[at - 1], newest_times[at - 1]
                    at -= 1
                newest_users[at], newest_times[at] = user[row], time[row]
            row += 1
        clock_times[place] = newest_times[last]
    return clock_times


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
