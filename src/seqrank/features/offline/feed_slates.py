"""Joins a user's consecutive one-item requests into slates, for training.

In a feed, each request has one item. A model that learns from those one by one spends its effort on which
users click, and not on what a user prefers. A slate's items share the features of its first request, so the
listwise loss can compare them, and their history is encoded once.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from seqrank.core.clock import DAY
from seqrank.features.data.arrays import Array, grouped, offsets_of, spans
from seqrank.features.data.tables import Requests, Timeline
from seqrank.features.offline.splits import Window

MAX_ITEMS, MAX_SPAN = 16, 4 * DAY
BREAK_CHANCE = 0.1  # of starting a new slate anyway, so that each epoch has other slates


@dataclass(frozen=True)
class Slates:
    """A partition of a window's requests, in order of each slate's first request."""

    rows: Array  # of the window, slate by slate
    offsets: Array  # [slates + 1] into `rows`

    @classmethod
    def unjoined(cls, window: Window) -> Slates:
        return cls(np.arange(len(window)), np.arange(len(window) + 1))

    @classmethod
    def of_impressions(cls, window: Window, timeline: Timeline, random: np.random.Generator) -> Slates:
        shown = timeline.impressions
        firsts = shown.offsets[window.index]
        single = shown.offsets[window.index + 1] - firsts == 1
        may_join = single & (random.random(len(window)) >= BREAK_CHANCE)
        # An item joins only if at least half of its life came before the slate. Otherwise, on a fast site,
        # the model would learn from counters that had not seen the items yet.
        reach = np.minimum((window.time - timeline.first_seen[shown.item[firsts]]) // 2, MAX_SPAN)
        slate, count = _slate_numbers(window.user, window.time, single, np.where(may_join, reach, -1))
        return cls(*grouped(slate, count))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, slates: Array) -> tuple[Array, Array]:
        """Returns these slates' rows of the window, and how many each has."""
        counts = self.offsets[slates + 1] - self.offsets[slates]
        return self.rows[spans(self.offsets[slates], counts)], counts


def joined(requests: Requests, counts: Array) -> Requests:
    """Joins runs of `counts` requests. Each run takes the user and the time of its first."""
    edges = offsets_of(counts)
    return requests.arranged(edges[:-1], np.diff(requests.offsets[edges]), np.arange(len(requests.item)))


@njit(cache=True, nogil=True)
def _slate_numbers(user: Array, time: Array, single: Array, reach: Array) -> tuple[Array, int]:
    """A request joins its user's open slate if that began at most `reach` earlier. `time` is sorted."""
    slate, count = np.empty(len(user), np.int32), 0
    users = user.max() + 1 if len(user) else 0
    newest, began, room = np.zeros(users, np.int32), np.zeros(users, np.int64), np.zeros(users, np.int32)
    for row, own in enumerate(user):
        if room[own] and time[row] - began[own] <= reach[row]:
            room[own] -= 1
        else:
            newest[own], began[own], room[own] = count, time[row], (MAX_ITEMS - 1) * single[row]
            count += 1
        slate[row] = newest[own]
    return slate, count
