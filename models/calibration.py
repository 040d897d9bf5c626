"""Platt scaling. It keeps the order of the scores, and makes them add up to the number of clicks."""

import numpy as np
from scipy.optimize import brentq, minimize_scalar

from seqrank.features.arrays import Array
from seqrank.scoring.bundle import probability


def calibration(logits: Array, labels: Array) -> tuple[float, float]:
    """The slope and the shift to apply to the logits."""
    logits = logits.astype(np.float64)
    if not 0 < labels.sum() < len(labels):
        return 1, 0

    def shift_for(slope: float) -> float:
        reach = float(np.abs(slope * logits).max()) + 30
        return brentq(lambda shift: probability(slope * logits + shift).sum() - labels.sum(), -reach, reach)

    def log_loss(slope: float) -> float:
        scaled = slope * logits + shift_for(slope)
        return float(np.logaddexp(0, np.where(labels > 0, -scaled, scaled)).sum())

    slope = minimize_scalar(log_loss, bounds=(0.25, 1.25), options={"xatol": 0.01}).x
    return slope, shift_for(slope)
