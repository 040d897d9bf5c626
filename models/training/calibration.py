"""Platt scaling. It keeps the order of the scores, and makes their sum equal the number of clicks."""

import numpy as np
from scipy.optimize import brentq, minimize_scalar

from seqrank.features.data.arrays import Array
from seqrank.scoring.bundle import probability


def fit_intercept(logits: Array, labels: Array) -> float:
    """Returns the constant to add to the logits so that the probabilities sum to the number of positives."""
    if not 0 < labels.sum() < len(labels):
        return 0
    logits64, bound = logits.astype(np.float64), float(np.abs(logits).max()) + 30
    return brentq(lambda shift: probability(logits64 + shift).sum() - labels.sum(), -bound, bound)


def fit_slope(logits: Array, labels: Array) -> float:
    """Returns the factor on the logits that minimises the log loss, with the intercept fitted to it."""

    def log_loss(slope: float) -> float:
        scaled = slope * logits.astype(np.float64) + fit_intercept(slope * logits, labels)
        return float(np.logaddexp(0, np.where(labels > 0, -scaled, scaled)).sum())

    if not 0 < labels.sum() < len(labels):
        return 1
    return minimize_scalar(log_loss, bounds=(0.25, 1.25), options={"xatol": 0.01}).x
