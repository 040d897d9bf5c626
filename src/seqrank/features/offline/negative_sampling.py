"""Negative sampling, for logs without impressions.

Positives and negatives must meet the same condition, or a model would learn the condition as the label. The
item must have had an event before the request. The user must not have interacted with it, unless repeat
interactions are targets too.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from numba import njit

from seqrank.core.clock import DAY, HOUR, MAX_TIME
from seqrank.features.data.arrays import Array, grouped
from seqrank.features.data.tables import Requests, Stream, Timeline
from seqrank.features.offline.splits import Window

RETURN_SHARE = 0.08  # of the negatives, when returns are targets: drawn from the user's own history
POPULAR_SHARE = 0.6  # of the others; the rest are uniform
# Popular negatives come from recent events, within a look-back that is drawn from this range. On a quiet log
# the look-back is a number of events instead. A fixed look-back would leak the label: an item that had been
# idle for longer would seldom be a negative.
LOOKBACK = (6 * HOUR, 30 * DAY)
LOOKBACK_EVENTS, LOOKBACK_SHARE = 1000, 0.3
TRIES = 20


class NegativeSampler:
    """Draws negatives. Popular ones come from `pool`: the site's events, or an even sample of them."""

    def __init__(self, timeline: Timeline, pool: Stream) -> None:
        self._timeline, self._pool = timeline, pool
        first_seen = np.where(timeline.anonymous, MAX_TIME, timeline.first_seen)
        self._eligible_after = first_seen
        self._by_first_seen = np.argsort(first_seen, kind="stable").astype(np.int32)
        self._first_seen = first_seen[self._by_first_seen]
        interactions = timeline.first_interactions
        by_item, _ = grouped(interactions.item, len(first_seen))
        users = len(interactions.offsets) - 1
        user = np.repeat(np.arange(users, dtype=np.int32), np.diff(interactions.offsets))
        order = by_item[grouped(user[by_item], users)[0]]
        self._interactions = interactions.offsets, interactions.item[order], interactions.time[order]

    def sample(self, targets: Window, negatives: int, returns: int, seed: int) -> Requests:
        """Returns a request for each target event: its item first, then up to `negatives` others.

        `returns` is how far back in the user's history negatives may be drawn from; 0 when returns are not
        targets. The draw depends on the seed and the event's identity, not on the other targets.
        """
        events, users, time = self._timeline.events, targets.user, targets.time
        drawn = np.full((len(targets), 1 + negatives), -1, np.int32)
        drawn[:, 0] = events.item[targets.index]
        _draw(
            drawn,
            np.argsort(time),
            (users, time, targets.key.astype(np.uint64) ^ np.uint64(seed)),
            (*events.histories(users, time, returns), events.item),
            (self._pool.item, self._pool.time, self._eligible_after),
            (self._by_first_seen, self._first_seen),
            self._interactions,
        )
        found = drawn >= 0
        label = np.broadcast_to(np.arange(1 + negatives) == 0, drawn.shape)[found].astype(np.int8)
        return replace(
            Requests.unlabelled(users, time, found.sum(axis=1), drawn[found], pa.table({})), label=label
        )


@njit(inline="always")
def _uniform(state: Array) -> float:
    """Returns the next number in [0, 1) from SplitMix64, which is cheap enough to seed for each request."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((z ^ (z >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@njit(cache=True, nogil=True)
def _draw(
    drawn: Array,
    in_time: Array,
    requests: tuple[Array, ...],
    histories: tuple[Array, ...],
    activity: tuple[Array, ...],
    catalogue: tuple[Array, ...],
    interactions: tuple[Array, ...],
) -> None:
    users, times, seeds = requests
    starts, lengths, history_item = histories
    activity_item, activity_time, eligible_after = activity
    by_first_seen, first_seen = catalogue
    seen_offsets, seen_item, seen_time = interactions
    state = np.zeros(1, np.uint64)
    for r in in_time:  # so that the searches stay in the cache
        state[0] = seeds[r]
        available = np.searchsorted(first_seen, times[r])
        reach = _uniform(state)
        lookback = LOOKBACK[0] * (LOOKBACK[1] / LOOKBACK[0]) ** reach
        earlier = np.searchsorted(activity_time, times[r])
        recent = earlier - np.searchsorted(activity_time, times[r] - int(lookback))
        least = int(LOOKBACK_EVENTS * max(LOOKBACK_SHARE * earlier / LOOKBACK_EVENTS, 1) ** reach)
        recent = min(max(recent, least), earlier)
        seen_start, seen_stop = seen_offsets[users[r]], seen_offsets[users[r] + 1]
        for slot in range(1, drawn.shape[1]):
            returning = _uniform(state) < RETURN_SHARE and lengths[r] > 0
            popular = _uniform(state) < POPULAR_SHARE and earlier > 0
            for attempt in range(TRIES):
                if returning and attempt == 0:
                    item = history_item[starts[r] + int(_uniform(state) * lengths[r])]
                    allowed = True
                else:
                    if popular and attempt < TRIES // 2:
                        item = activity_item[earlier - 1 - int(_uniform(state) * recent)]
                    else:
                        item = by_first_seen[int(_uniform(state) * available)]
                    at = seen_start + np.searchsorted(seen_item[seen_start:seen_stop], item)
                    allowed = at == seen_stop or seen_item[at] != item or seen_time[at] > times[r]
                for other in range(slot):
                    allowed = allowed and drawn[r, other] != item
                if allowed and eligible_after[item] < times[r]:
                    drawn[r, slot] = item
                    break
