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

USUAL_SLATES = 5  # that are added to an item's, so that one odd slate says little


def _width(for_each_half_life: int = 0, fixed: int = 0) -> Callable[[Contract], int]:
    """Without impressions, these signals have no columns."""

    def width(contract: Contract) -> int:
        half_lives = len(contract.state.exposure_half_lives_hours)
        return (for_each_half_life * half_lives + fixed) * contract.state.exposures

    return width


def _counters(raw: RawFeatures) -> CounterValues:
    assert raw.candidates.exposures
    return raw.candidates.exposures


def _channels(raw: RawFeatures, counts: Array) -> list[Array]:
    """Splits counts into those of impressions, of their clicks, and of the impressions' shares of slates."""
    return np.hsplit(counts, counts.shape[1] // len(raw.contract.state.exposure_half_lives_hours))


@signal("item_exposures", "counters", _width(1))
def exposure_counts(raw: RawFeatures) -> Array:
    return np.log1p(_channels(raw, _counters(raw).counts)[0])


@signal("item_exposures.share", "counters", _width(2))
def exposure_shares(raw: RawFeatures) -> Array:
    """The item's share of the site's impressions and of their clicks."""
    counters = _counters(raw)
    shares = np.log1p(counters.counts) - raw.per_candidate(np.log1p(counters.totals))
    return np.hstack(_channels(raw, shares)[:2])


@signal("item_exposures.age", "counters", _width(fixed=1))
def exposure_age(raw: RawFeatures) -> Array:
    """Log minutes since the item was first shown, or -2 if it never was."""
    return log_ages(_counters(raw).ages[:, 0])


@signal("item_click_rate", "counters", _width(1))
def click_lift(raw: RawFeatures) -> Array:
    """The log of clicks over those expected at the site's rate. One click on each side smooths it."""
    shown, clicked, *_ = _channels(raw, _counters(raw).counts)
    all_shown, all_clicked, *_ = _channels(raw, raw.per_candidate(_counters(raw).totals))
    return np.log((clicked + 1) / (shown * ((all_clicked + 1) / (all_shown + 10)) + 1))


@signal("item_slates", "counters", _width(2))
def slates(raw: RawFeatures) -> Array:
    """How long the item's slates are, and its clicks over those expected in slates of that length.

    An item that is shown in short lists has a high click rate without beating the items beside it.
    """
    shown, clicked, shares = _channels(raw, _counters(raw).counts)
    all_shown, all_clicked, all_shares = _channels(raw, raw.per_candidate(_counters(raw).totals))
    usual = (all_shares + 1) / (all_shown + 1)
    expected = shares * (all_clicked + 1) / (all_shares + 1)
    shortness = (shares / usual + USUAL_SLATES) / (shown + USUAL_SLATES)
    return np.log(np.hstack([shortness, (clicked + 1) / (expected + 1)]))


@signal("freshness.exposures", "counters", _width(fixed=1))
def exposure_lag(raw: RawFeatures) -> Array:
    lag = np.minimum(np.maximum(raw.site_time - _counters(raw).watermark, 0), MAX_EXPOSURE_LAG)
    return raw.per_candidate(np.log1p(lag / MINUTE))
