"""What a user's earlier visits say of a candidate: one that was already there has been passed over."""

import numpy as np
from numba import njit

from seqrank.core.clock import HOUR, MINUTE
from seqrank.features.data.arrays import Array

PAUSE = 30 * MINUTE  # ends a visit
YOUTH = 3 * HOUR  # an item is shown most while it is new
# Of the finished visits since the candidate appeared: how many, the same by its youth then, and their events.
VISITS, EARLY_VISITS, EVENTS, CHANCES = range(4)


@njit(cache=True, nogil=True, fastmath=True)
def chances(event_offsets: Array, event_gap: Array, offsets: Array, age: Array) -> Array:
    """[candidates, CHANCES]. Gaps and ages are in ms before the request."""
    out = np.zeros((len(age), CHANCES), np.float32)
    for request in range(len(offsets) - 1):
        gap, finished = 0, False
        for event in range(event_offsets[request + 1] - 1, event_offsets[request] - 1, -1):
            ends_a_visit, gap = event_gap[event] - gap > PAUSE, event_gap[event]
            finished |= ends_a_visit
            for m in range(offsets[request], offsets[request + 1] if finished else 0):
                out[m, EVENTS] += age[m] > gap
                if ends_a_visit and age[m] > gap:
                    out[m, VISITS] += 1
                    out[m, EARLY_VISITS] += 1 / (1 + (age[m] - gap) / YOUTH)
    return out
