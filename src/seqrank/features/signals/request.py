"""Signals that are the same for all of a request's candidates: how fresh and how long its inputs are."""

import numpy as np

from seqrank.core.clock import DAY, HOUR, MINUTE
from seqrank.features.data.arrays import Array
from seqrank.features.signals.raw_features import RawFeatures
from seqrank.features.signals.registry import signal

MAX_STALENESS = 3650 * DAY  # the age given to the empty snapshot, which comes before all others


@signal("freshness.counters", "counters")
def counter_lag(raw: RawFeatures) -> Array:
    return raw.per_candidate(np.log1p(raw.lag / MINUTE))


@signal("freshness.similarity", "similarity")
def snapshot_age(raw: RawFeatures) -> Array:
    age = np.zeros(len(raw.lag))
    for snapshot, requests in raw.snapshots:
        age[requests] = np.minimum(np.maximum(raw.site_time[requests] - snapshot.cut, 0), MAX_STALENESS)
    return raw.per_candidate(np.log1p(age / HOUR))


@signal("user_activity.idle", "affinity")
def time_since_newest_event(raw: RawFeatures) -> Array:
    return raw.per_candidate(np.log1p(raw.of_newest_event(raw.gap, 0) / MINUTE))


@signal("user_activity.events", "affinity")
def history_length(raw: RawFeatures) -> Array:
    return raw.per_candidate(np.log1p(raw.histories.lengths))
