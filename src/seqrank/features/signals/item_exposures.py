"""Signals from the counters of impressions: how often all users were shown a candidate, and clicked it."""

from collections.abc import Callable

import numpy as np

from seqrank.core.clock import MINUTE
from seqrank.features.contract import Contract
from seqrank.features.counters.decayed import MAX_EXPOSURE_LAG, CounterValues
from seqrank.features.data.arrays import Array
from seqrank.features.signals.popularity import log_ages
from seqrank.features.signals.raw_features import RawFeatures
from seqrank.features.signals.registry import signal


def _width(for_each_half_life: int = 0, fixed: int = 0) -> Callable[[Contract], int]:
    """Without impressions, these signals have no columns."""

    def width(contract: Contract) -> int:
        half_lives = len(contract.state.exposure_half_lives_hours)
        return (for_each_half_life * half_lives + fixed) * contract.state.exposures

    return width


def _counters(raw: RawFeatures) -> CounterValues:
    """The first half of the channels counts impressions, and the second half their clicks."""
    assert raw.candidates.exposures
    return raw.candidates.exposures


@signal("item_exposures", "counters", _width(1))
def exposure_counts(raw: RawFeatures) -> Array:
    return np.log1p(np.hsplit(_counters(raw).counts, 2)[0])


@signal("item_exposures.share", "counters", _width(2))
def exposure_shares(raw: RawFeatures) -> Array:
    """The item's share of the site's impressions and of their clicks."""
    counters = _counters(raw)
    return np.log(counters.counts + np.float32(0.02)) - raw.per_candidate(np.log1p(counters.totals))


@signal("item_exposures.age", "counters", _width(fixed=2))
def exposure_ages(raw: RawFeatures) -> Array:
    """Log minutes since the item was first and last shown, or -2 if it never was."""
    return log_ages(_counters(raw).ages)


@signal("item_click_rate", "counters", _width(1))
def click_lift(raw: RawFeatures) -> Array:
    """The log of clicks over those expected at the site's rate. One click on each side smooths it."""
    shown, clicked = np.hsplit(_counters(raw).counts, 2)
    all_shown, all_clicked = np.hsplit(raw.per_candidate(_counters(raw).totals), 2)
    return np.log((clicked + 1) / (shown * ((all_clicked + 1) / (all_shown + 10)) + 1))


@signal("freshness.exposures", "counters", _width(fixed=1))
def exposure_lag(raw: RawFeatures) -> Array:
    lag = np.minimum(np.maximum(raw.site_time - _counters(raw).watermark, 0), MAX_EXPOSURE_LAG)
    return raw.per_candidate(np.log1p(lag / MINUTE))
