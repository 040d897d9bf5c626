"""Signals from the item counters: a candidate's events over all users."""

import numpy as np

from seqrank.core.clock import HOUR, MINUTE
from seqrank.features.contract import Contract
from seqrank.features.counters.decayed import BEHAVIOR_HALF_LIVES
from seqrank.features.data.arrays import Array
from seqrank.features.signals.raw_features import RawFeatures, shared
from seqrank.features.signals.registry import signal


def _half_lives(contract: Contract) -> int:
    return len(contract.state.half_lives_hours)


def _overall(contract: Contract) -> int:
    """How many counters count every behaviour: one for each half-life, and one that never decays."""
    return _half_lives(contract) + 1


@signal("item_events.count", "counters", _overall)
@shared
def log_counts(raw: RawFeatures) -> Array:
    return np.log(raw.candidates.activity.counts[:, : _overall(raw.contract)] + np.float32(0.02))


@signal("item_events.share", "counters", _overall)
@shared
def log_shares(raw: RawFeatures) -> Array:
    """The item's share of the site's events, which stays comparable when traffic grows or falls."""
    totals = raw.candidates.activity.totals[:, : _overall(raw.contract)]
    return log_counts(raw) - raw.per_candidate(np.log1p(totals))


@signal("item_events.trend", "counters", _half_lives)
def trends(raw: RawFeatures) -> Array:
    """The log ratio of each counter to the next slower one."""
    return log_counts(raw)[:, :-1] - log_counts(raw)[:, 1:]


@signal("item_events.share_for_age", "counters", _half_lives)
def age_corrected_shares(raw: RawFeatures) -> Array:
    """The share that the item is heading for. A young item has not had the time to fill a slow counter."""
    age = np.maximum(raw.candidates.activity.ages[:, :1], 0)
    hours = (age + np.float32(10 * MINUTE)) / np.float32(HOUR)
    half_lives = np.array(raw.contract.state.half_lives_hours, np.float32)
    return log_shares(raw)[:, :-1] - np.log(-np.expm1(-np.float32(np.log(2)) * hours / half_lives))


@signal("item_age", "counters", 2)
def ages(raw: RawFeatures) -> Array:
    """Log minutes since the item's first and last event, or -2 if it has none."""
    return log_ages(raw.candidates.activity.ages)


def log_ages(since: Array) -> Array:
    return np.where(since < 0, np.float32(-2), np.log1p(np.abs(since) / np.float32(MINUTE)))


@signal(
    "item_behaviors",
    "counters",
    lambda contract: len(contract.state.counted_behaviors) * len(BEHAVIOR_HALF_LIVES),
)
def behavior_mix(raw: RawFeatures) -> Array:
    """Each behaviour's count, relative to all the item's events."""
    counts, overall = raw.candidates.activity.counts, _overall(raw.contract)
    return np.sqrt(counts[:, overall:] / (counts[:, overall - 1 : overall] + np.float32(2)))
