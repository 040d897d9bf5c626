"""Computes GAUC (the weighted mean of per-user AUCs), and its interval by a bootstrap over users."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numba import njit

from seqrank.features.data.arrays import Array

RESAMPLES = 2000
# Past this many users the bootstrap's distribution is normal, and its spread has a closed form.
LARGE = 20_000


@dataclass(frozen=True)
class GroupAucs:
    """A weighted AUC for each user; users with one class only have weight 0."""

    weighted: Array  # AUC x weight
    weight: Array
    left_out: int

    @property
    def users(self) -> int:
        return int(np.count_nonzero(self.weight))

    @property
    def gauc(self) -> float | None:
        return float(self.weighted.sum() / self.weight.sum()) if self.users else None

    def __sub__(self, other: GroupAucs) -> GroupAucs:
        """The paired difference between two models on the same rows."""
        return GroupAucs(self.weighted - other.weighted, self.weight, self.left_out)

    def interval(self, tail: float) -> tuple[float, float] | None:
        """Returns the GAUC's confidence interval, with probability `tail` beyond each bound."""
        return ratio_interval(self.weighted, self.weight, tail)


def group_aucs(users: Array, labels: Array, scores: Array, groups: Array | None = None) -> GroupAucs:
    """Returns the AUC within each user, or within each of `groups` (such as requests) that nest in users.

    Users and groups are small non-negative integers. A group weighs as many rows as it has; ties count half.

    Labels that are floats are gains. A pair of rows then counts by the difference between its gains, which
    for gains of 0 and 1 is the usual AUC.
    """
    if not np.isfinite(scores).all():
        raise ValueError("GAUC is undefined for scores that are not finite.")
    groups, scores = users if groups is None else groups, scores.astype(np.float64, copy=False)
    if labels.dtype.kind == "f" and len(labels):
        return _graded_aucs(groups, users, labels, scores)
    # Numba would compile the kernel again for each width of integer, and for arrays that are read-only.
    groups, users = (np.require(each, np.int64, ["C", "W"]) for each in (groups, users))
    return GroupAucs(*_aucs(groups, users, labels > 0, np.require(scores, requirements=["C", "W"])))


def _graded_aucs(groups: Array, users: Array, gains: Array, scores: Array) -> GroupAucs:
    sizes, owner = np.bincount(groups), np.zeros(groups.max() + 1, np.int64)
    owner[groups], lowest = users, np.full(len(sizes), np.inf)
    np.minimum.at(lowest, groups, gains)
    # Summed over pairs: the difference in gain, with the sign of the difference in score or in gain.
    ordered, best = (
        np.bincount(groups, (gains - lowest[groups]) * _wins_less_losses(groups, sizes, by))
        for by in (scores, gains)
    )
    weight = sizes * (best > 0)
    aucs = 0.5 + 0.5 * ordered / np.where(best > 0, best, 1)
    left_out = int(np.count_nonzero(sizes) - np.count_nonzero(weight))
    return GroupAucs(np.bincount(owner, aucs * weight), np.bincount(owner, weight), left_out)


def _wins_less_losses(groups: Array, sizes: Array, values: Array) -> Array:
    """Returns for each row how many rows of its group have a lower value, less how many have a higher."""
    rank = np.unique(values, return_inverse=True)[1]
    _, run, tied = np.unique(
        groups.astype(np.int64) * len(rank) + rank, return_inverse=True, return_counts=True
    )
    lower = (np.cumsum(tied) - tied)[run] - (np.cumsum(sizes) - sizes)[groups]
    return 2 * lower + tied[run] - sizes[groups]


def ratio_interval(numerators: Array, denominators: Array, tail: float) -> tuple[float, float] | None:
    """Returns a bootstrap interval for sum(numerators) / sum(denominators), resampling their rows."""
    used = (denominators != 0) | (numerators != 0)
    top, bottom, count = numerators[used], denominators[used], int(used.sum())
    if count < 2 or not bottom.sum():
        return None
    ratio = top.sum() / bottom.sum()
    residuals = top - ratio * bottom
    error = np.sqrt(residuals @ residuals) / bottom.sum()
    if count > LARGE or error < 1e-12:
        low = high = NormalDist().inv_cdf(1 - tail)
    else:
        # Studentised: a percentile interval is too narrow when a few heavy users carry the figure.
        pivots = _pivots(residuals, bottom.astype(np.float64), RESAMPLES)
        least = _few_users_bound(residuals, bottom, tail) / error
        low, high = max(np.quantile(pivots, 1 - tail), least), max(-np.quantile(pivots, tail), least)
    return float(ratio - low * error), float(ratio + high * error)


def _few_users_bound(residuals: Array, weights: Array, tail: float) -> float:
    """Returns a minimum half-width: Student's t on the jackknife error and the effective number of users.

    The bootstrap alone is too narrow when a few dozen users agree by chance.
    """
    from scipy.special import stdtrit

    total = weights.sum()
    left_out = residuals / np.maximum(total - weights, 1e-9 * total)
    return float(stdtrit(max(total**2 / (weights @ weights) - 1, 1), 1 - tail) * np.sqrt(left_out @ left_out))


def relative_improvement(gauc: float, base: float) -> float | None:
    """Returns the DIN paper's RelaImpr, in percent."""
    return ((gauc - 0.5) / (base - 0.5) - 1) * 100 if base > 0.5 else None


@njit(cache=True, nogil=True)
def _pivots(residuals: Array, bottom: Array, resamples: int) -> Array:
    """Returns the t-statistic of the ratio in each bootstrap resample."""
    np.random.seed(0)
    pivots = np.empty(resamples)
    for each in range(resamples):
        r = b = rr = rb = bb = 0.0
        for _ in range(len(bottom)):
            i = int(np.random.random() * len(bottom))
            r, b = r + residuals[i], b + bottom[i]
            rr, rb, bb = rr + residuals[i] ** 2, rb + residuals[i] * bottom[i], bb + bottom[i] ** 2
        shift = r / b if b else 0.0
        pivots[each] = r / np.sqrt(max(rr - 2 * shift * rb + shift**2 * bb, 1e-24))
    return pivots


@njit(cache=True, nogil=True)
def _aucs(groups: Array, users: Array, positive: Array, scores: Array) -> tuple[Array, Array, int]:
    if len(groups) == 0:
        return np.zeros(0), np.zeros(0), 0
    # A counting sort lays each group's scores out as its positives, then its negatives.
    count = groups.max() + 1
    offsets, owner = np.zeros(2 * count + 1, np.int64), np.zeros(count, np.int64)
    for i in range(len(groups)):
        offsets[2 * groups[i] + (1 if positive[i] else 2)] += 1
        owner[groups[i]] = users[i]
    offsets = np.cumsum(offsets)
    free, sorted_scores = offsets.copy(), np.empty(len(scores))
    for i in range(len(groups)):
        side = 2 * groups[i] + (0 if positive[i] else 1)
        sorted_scores[free[side]] = scores[i]
        free[side] += 1

    weighted, weight, left_out = np.zeros(users.max() + 1), np.zeros(users.max() + 1), 0
    for group in range(count):
        positives = sorted_scores[offsets[2 * group] : offsets[2 * group + 1]]
        negatives = sorted_scores[offsets[2 * group + 1] : offsets[2 * group + 2]]
        rows, wins = len(positives) + len(negatives), 0
        if len(positives) == 0 or len(negatives) == 0:
            left_out += rows > 0
            continue
        if len(positives) <= 64:
            for score in positives:
                for other in negatives:
                    wins += (score > other) + (score >= other)
        else:
            negatives.sort()
            wins = (
                np.searchsorted(negatives, positives) + np.searchsorted(negatives, positives, side="right")
            ).sum()
        weighted[owner[group]] += rows * wins / (2 * len(positives) * len(negatives))
        weight[owner[group]] += rows
    return weighted, weight, left_out
