"""Platt scaling. It keeps the order of the scores, and makes them add up to the number of clicks."""

import numpy as np
from scipy.optimize import brentq, minimize_scalar

from seqrank.features.data.arrays import Array
from seqrank.scoring.bundle import probability


def shift_for(logits: Array, labels: Array) -> float:
    if not 0 < labels.sum() < len(labels):
        return 0
    wide, reach = logits.astype(np.float64), float(np.abs(logits).max()) + 30
    return brentq(lambda shift: probability(wide + shift).sum() - labels.sum(), -reach, reach)


def slope_for(logits: Array, labels: Array) -> float:
    def log_loss(slope: float) -> float:
        scaled = slope * logits.astype(np.float64) + shift_for(slope * logits, labels)
        return float(np.logaddexp(0, np.where(labels > 0, -scaled, scaled)).sum())

    if not 0 < labels.sum() < len(labels):
        return 1
    return minimize_scalar(log_loss, bounds=(0.25, 1.25), options={"xatol": 0.01}).x
