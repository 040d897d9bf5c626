"""How often the user has visited the site since the candidate appeared, and so has passed it over."""

import numpy as np
from numba import njit

from seqrank.core.clock import HOUR, MINUTE
from seqrank.features.data.arrays import Array
from seqrank.features.signals.raw_features import RawFeatures
from seqrank.features.signals.registry import signal

PAUSE = 30 * MINUTE  # without an event ends a session
FRESH_FOR = 3 * HOUR  # an item is shown most while it is new
# The columns: finished sessions, the same weighted by the item's freshness at the time, and their events.
SESSIONS, EARLY_SESSIONS, EVENTS, COLUMNS = range(4)


@signal("missed_sessions", "affinity", COLUMNS)
def missed_sessions(raw: RawFeatures) -> Array:
    age = raw.candidates.activity.ages[:, 0]  # at the watermark
    since_watermark = raw.per_candidate(raw.lag + raw.user_time - raw.site_time)
    age = np.where(age < 0, 0, age + since_watermark)
    return np.log1p(count_sessions(raw.event_offsets, raw.gap, raw.offsets, age))


@njit(cache=True, nogil=True, fastmath=True)
def count_sessions(event_offsets: Array, event_gap: Array, offsets: Array, age: Array) -> Array:
    """Returns [candidates, COLUMNS]. Gaps and ages are in ms before the request."""
    out = np.zeros((len(age), COLUMNS), np.float32)
    for request in range(len(offsets) - 1):
        gap, finished = 0, False
        for event in range(event_offsets[request + 1] - 1, event_offsets[request] - 1, -1):
            ends_session, gap = event_gap[event] - gap > PAUSE, event_gap[event]
            finished |= ends_session
            for m in range(offsets[request], offsets[request + 1] if finished else 0):
                out[m, EVENTS] += age[m] > gap
                if ends_session and age[m] > gap:
                    out[m, SESSIONS] += 1
                    out[m, EARLY_SESSIONS] += 1 / (1 + (age[m] - gap) / FRESH_FOR)
    return out
