"""Compares the two arms of a trial: their rates of an outcome, and their value per user."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Self

import numpy as np

from seqrank.core.documents import Record

MIN_USERS = 30  # in each arm, for an interval
Z_95 = NormalDist().inv_cdf(0.975)


class Arm(Record):
    version: str
    users: int
    impressions: int
    clicks: int
    click_rate: float | None
    variance: float | None  # of the click rate

    @classmethod
    def of(cls, version: str, users: Sequence[tuple[int, int]]) -> Arm:
        """Summarises one arm from each user's impressions and clicks.

        The variance uses the delta method, since users are the unit of randomisation.
        """
        count, shown, clicks = len(users), sum(each[0] for each in users), sum(each[1] for each in users)
        rate, variance = clicks / shown if shown else None, None
        if rate is not None and count >= MIN_USERS:
            variance = sum((hits - rate * seen) ** 2 for seen, hits in users) * count / (count - 1) / shown**2
        return cls(
            version=version, users=count, impressions=shown, clicks=clicks, click_rate=rate, variance=variance
        )

    @property
    def estimate(self) -> tuple[float | None, float | None]:
        return self.click_rate, self.variance


class ValueArm(Record):
    users: int  # with an event or an impression
    value: float
    value_per_user: float | None
    variance: float | None  # of the value per user

    @classmethod
    def of(cls, sums: Sequence[float]) -> ValueArm:
        return cls(
            users=len(sums),
            value=math.fsum(sums),
            value_per_user=fmean(sums) if sums else None,
            variance=float(np.var(sums, ddof=1)) / len(sums) if len(sums) >= MIN_USERS else None,
        )

    @property
    def estimate(self) -> tuple[float | None, float | None]:
        return self.value_per_user, self.variance


class _Difference[A: (Arm, ValueArm)](Record):
    champion: A
    trial: A
    difference: float | None  # the trial's mean less the champion's
    interval: tuple[float, float] | None  # 95%
    more_is_better: bool = True  # false for an objective with a negative weight

    @classmethod
    def of(cls, champion: A, tried: A, more_is_better: bool) -> Self:
        difference, interval = _difference(champion.estimate, tried.estimate)
        return cls(
            champion=champion,
            trial=tried,
            difference=difference,
            interval=interval,
            more_is_better=more_is_better,
        )


class Comparison(_Difference[Arm]):
    """How often an impression led to one outcome, in each arm. An arm's `clicks` count that outcome."""

    @property
    def finding(self) -> str | None:
        if self.difference is None or self.interval is None:
            return None
        low, high = self.interval
        points = f"{100 * self.difference:+.2f} points (95% interval {100 * low:+.2f} to {100 * high:+.2f})"
        return f"{points}: {_who_leads(self.interval, self.more_is_better)}"


class ValueComparison(_Difference[ValueArm]):
    """The sum of one behaviour's `value` for each user, in each arm."""

    def __str__(self) -> str:
        ours, theirs = (_amount(arm.value_per_user) for arm in (self.champion, self.trial))
        means = f"{ours} under the champion and {theirs} in the trial"
        if self.interval is None:
            return means
        change, low, high = (_amount(each, "+") for each in (self.difference, *self.interval))
        leader = _who_leads(self.interval, self.more_is_better)
        return f"{means}; {change} (95% interval {low} to {high}): {leader}"


def _difference(
    champion: tuple[float | None, float | None], trial: tuple[float | None, float | None]
) -> tuple[float | None, tuple[float, float] | None]:
    """Returns the trial's mean less the champion's, and its interval, from each arm's mean and variance."""
    if champion[0] is None or trial[0] is None:
        return None, None
    difference = trial[0] - champion[0]
    if champion[1] is None or trial[1] is None or not (champion[0] or trial[0]):
        return difference, None
    margin = Z_95 * math.sqrt(champion[1] + trial[1])
    return difference, (difference - margin, difference + margin)


def _who_leads(interval: tuple[float, float], more_is_better: bool) -> str:
    if interval[0] <= 0 <= interval[1]:
        return "no clear difference"
    return "the trial is ahead" if (interval[0] > 0) == more_is_better else "the champion is ahead"


def _amount(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign},.4f}"
