"""Platt scaling. It keeps the order of an output, and makes its sum equal the number of positives."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import brentq, minimize_scalar

from seqrank.features.contract import Contract
from seqrank.features.data.arrays import Array
from seqrank.scoring.objectives import outputs_of, probability

# An objective's head keeps the level that training gave it unless it has this many events to fit on.
MIN_POSITIVES = 20


def fit_slopes(contract: Contract, outputs: Array, targets: Array) -> list[float]:
    """Returns a slope for each column of a network's outputs. A target of NaN does not count."""
    return [
        1.0 if is_value else float(fit_slope(said, true))
        for is_value, said, true in _columns(contract, outputs, targets)
    ]


def fit_intercepts(
    contract: Contract, slopes: Sequence[float], outputs: Array, targets: Array
) -> list[float]:
    """Returns what to add to each column, after its slope, so that it is right on average."""
    return [
        (_log_ratio if is_value else fit_intercept)(slope * said, true)
        for slope, (is_value, said, true) in zip(slopes, _columns(contract, outputs, targets), strict=True)
    ]


def _columns(contract: Contract, outputs: Array, targets: Array) -> Iterator[tuple[bool, Array, Array]]:
    """Yields for each output whether it is a value, and the rows to fit it on."""
    for column, kind in enumerate(["click", *(output.kind for output in outputs_of(contract))]):
        rows = ~np.isnan(targets[:, column])
        rows &= kind == "click" or np.count_nonzero(targets[rows, column]) >= MIN_POSITIVES
        yield kind == "value", outputs[rows, column], targets[rows, column]


def _log_ratio(log_values: Array, values: Array) -> float:
    return float(np.log(values.sum() / np.exp(log_values).sum())) if len(values) else 0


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
