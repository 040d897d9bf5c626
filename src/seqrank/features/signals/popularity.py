"""What a model reads from the item counters."""

import numpy as np

from seqrank.core.clock import HOUR, MINUTE
from seqrank.features.contract import StateSpec
from seqrank.features.counters.decayed import (
    EXPOSURE_HALF_LIVES,
    MAX_EXPOSURE_LAG,
    CounterValues,
    activity_channels,
    exposure_channels,
)
from seqrank.features.data.arrays import Array


def activity_signals(spec: StateSpec, seen: CounterValues, sizes: Array) -> list[Array]:
    overall = len(spec.half_lives_hours) + 1
    logs = np.log(seen.counts + np.float32(0.02))
    # Shares of the site's activity stay comparable when traffic grows or falls.
    shares = logs[:, :overall] - np.repeat(np.log1p(seen.totals[:, :overall]), sizes, axis=0)
    trend = logs[:, : overall - 1] - logs[:, 1:overall]
    ages = np.where(seen.ages < 0, np.float32(-2), np.log1p(np.abs(seen.ages) / np.float32(MINUTE)))
    mix = seen.counts[:, overall:] / (seen.counts[:, overall - 1 : overall] + np.float32(2))
    # A young item has not had the time to fill a slow counter. This is the share that it is heading for.
    lived = (np.maximum(seen.ages[:, :1], 0) + np.float32(10 * MINUTE)) / np.float32(HOUR)
    filled = -np.expm1(-np.float32(np.log(2)) * lived / np.array(spec.half_lives_hours, np.float32))
    return [logs[:, :overall], shares, trend, shares[:, :-1] - np.log(filled), ages, np.sqrt(mix)]


def exposure_signals(seen: CounterValues, now: Array, sizes: Array) -> list[Array]:
    scales = len(EXPOSURE_HALF_LIVES)
    totals = seen.totals.repeat(sizes, axis=0)
    site_rate = (totals[:, scales:] + 1) / (totals[:, :scales] + 10)
    shown, clicked = seen.counts[:, :scales], seen.counts[:, scales:]
    # Clicks over those expected at the site's rate, shrunk towards 1 as if by one click of each.
    lift = np.log((clicked + 1) / (shown * site_rate + 1))
    lag = np.minimum(np.maximum(now - seen.watermark, 0), MAX_EXPOSURE_LAG).repeat(sizes)[:, None]
    return [np.log1p(shown), lift, np.log1p(lag / MINUTE)]


def signal_count(spec: StateSpec) -> int:
    channels = len(activity_channels(spec))
    return channels + 3 * len(spec.half_lives_hours) + 3 + spec.exposures * (len(exposure_channels()) + 1)
