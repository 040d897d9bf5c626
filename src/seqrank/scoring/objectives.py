"""Turns a model's outputs into a prediction for each objective, and blends those into one score.

A model's main output is the logit of a click (with sampled negatives, of being the positive). Every other
behaviour is predicted by the law of total probability, so that a rare one builds on what clicks teach:

    P(like) = P(click) x P(like | click) + P(no click) x P(like | no click)

M candidates, K objectives, H outputs besides the main one.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from seqrank.core.config.objectives import MAX_OBJECTIVES, MAX_WEIGHT
from seqrank.core.errors import InputError
from seqrank.features.contract import CLICK, Contract, ObjectiveSpec
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Requests

# As a logit. Below it, what happens without a click would outweigh all else in `per_click`.
RAREST_CLICK = -4.0

# What a caller asks for: one objective, weights by objective, or None for the model's own blend.
type Blend = str | Mapping[str, float] | None


class Output(NamedTuple):
    """One more output of a model: the logit of a conditional probability, or the log of a mean value."""

    objective: int  # its place in the contract
    kind: Literal["after_click", "without_click", "value"]


def outputs_of(contract: Contract) -> list[Output]:
    """Returns the outputs that follow the main one, in their order."""
    outputs = []
    for place, objective in enumerate(contract.objectives):
        if not objective.is_label:
            outputs.append(Output(place, "after_click"))
        if not objective.is_label and contract.state.exposures:  # a sampled negative leads to nothing
            outputs.append(Output(place, "without_click"))
        if objective.valued:
            outputs.append(Output(place, "value"))
    return outputs


def output_targets(contract: Contract, requests: Requests) -> Array:
    """Returns [M, H] what each output should have said, or NaN where its condition did not hold."""
    outputs, clicked = outputs_of(contract), requests.label > 0
    targets = np.full((len(clicked), len(outputs)), np.nan, np.float32)
    for column, (place, kind) in enumerate(outputs if requests.outcomes.size else ()):
        happened = requests.outcomes[:, place]
        if kind == "value":
            targets[:, column] = np.where(happened, _capped_values(contract, requests, place), np.nan)
        else:
            targets[:, column] = np.where(clicked == (kind == "after_click"), happened, np.nan)
    return targets


def expected(contract: Contract, outputs: Array) -> Array:
    """Returns [M, K] each objective's probability, or its expected value, from the [M, 1 + H] outputs.

    A model without objectives has one column.
    """
    click, objectives = probability(outputs[:, 0]), contract.objectives
    if not objectives:
        return click[:, None]
    predictions = click[:, None] * [objective.is_label for objective in objectives]
    for column, (place, kind) in zip(outputs.T[1:], outputs_of(contract), strict=True):
        if kind == "value":
            predictions[:, place] *= np.exp(np.minimum(column, np.log(objectives[place].max_value)))
        else:
            predictions[:, place] += (click if kind == "after_click" else 1 - click) * probability(column)
    return predictions


def per_click(contract: Contract, outputs: Array) -> Array:
    """Returns [M, K] what `expected` predicts, for each click that it predicts."""
    floored = np.column_stack([np.maximum(outputs[:, 0], RAREST_CLICK), outputs[:, 1:]])
    return expected(contract, floored) / probability(floored[:, :1])


def observed(contract: Contract, requests: Requests) -> Array:
    """Returns [M, K] what `expected` predicts. An event without a value counts as one of the mean value."""
    if not contract.objectives:
        return requests.label[:, None]
    gains = requests.outcomes.astype(np.float64)
    for place, objective in enumerate(contract.objectives):
        if objective.valued:
            values = _capped_values(contract, requests, place)
            gains[:, place] *= np.where(np.isnan(values), objective.mean_value, values)
    return gains


def objective_names(contract: Contract) -> list[str]:
    """Returns the names by which a caller can ask for the columns of `expected`."""
    return [each.name for each in contract.objectives] or [CLICK] * contract.state.exposures


def shared_columns(ours: Contract, theirs: Contract) -> dict[str, int]:
    """Returns, for each of our objectives that another model predicts too, its column in that model."""

    def key(objective: ObjectiveSpec) -> tuple[str, bool]:
        return CLICK if objective.is_label else objective.name, objective.valued

    keys = list(map(key, theirs.objectives)) or [(CLICK, False)] * theirs.state.exposures
    return {each.name: keys.index(key(each)) for each in ours.objectives if key(each) in keys}


def blend(contract: Contract, columns: Array, asked: Blend = None) -> Array:
    """Returns [M] the weighted sum of the [M, K] columns, by default with the model's own weights."""
    if asked is not None:
        weights = weights_for(contract, asked)
    elif contract.objectives:
        weights = [objective.weight for objective in contract.objectives]
    else:
        return columns[:, 0]
    return (columns * np.array(weights)).sum(axis=1)


def as_weights(asked: object) -> Mapping[str, float]:
    """Returns a caller's objective as weights by name. Raises if it is neither a name nor such weights."""
    weights = {asked: 1.0} if isinstance(asked, str) else asked
    if not isinstance(weights, Mapping) or not 0 < len(weights) <= MAX_OBJECTIVES:
        raise InputError(
            f'Give one name, or up to {MAX_OBJECTIVES} weights such as {{"click": 1, "like": 5}}.'
        )
    for name, weight in weights.items():
        if (
            isinstance(weight, bool)
            or not isinstance(weight, int | float)
            or not -MAX_WEIGHT <= weight <= MAX_WEIGHT
        ):
            raise InputError(
                f'The weight of "{name}" must be a number from -{MAX_WEIGHT:,} to {MAX_WEIGHT:,}.'
            )
    if not any(weights.values()):
        raise InputError("The weights are all 0, so every item would score the same.")
    return weights


def weights_for(contract: Contract, asked: str | Mapping[str, float]) -> list[float]:
    """Returns the weight of each column. Raises if the model does not predict what is asked for."""
    names, weights = objective_names(contract), as_weights(asked)
    if unknown := [name for name in weights if name not in names]:
        has = f"It predicts {', '.join(names)}" if names else "It was trained without objectives"
        raise InputError(f'The model does not predict "{unknown[0]}". {has}.')
    return [weights.get(name, 0.0) for name in names]


def score_gap(ours: Array, theirs: Array) -> float:
    """Returns the largest difference between two sets of scores. Above 1, as amounts are, it is relative."""
    return float((np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1)).max())


def probability(logits: Array) -> Array:
    """Returns the sigmoid in double precision, so that confident scores do not round into ties."""
    return 1 / (1 + np.exp(np.minimum(-logits, 700, dtype=np.float64)))


def _capped_values(contract: Contract, requests: Requests, place: int) -> Array:
    column = sum(each.valued for each in contract.objectives[:place])
    return requests.values[:, column].clip(0, contract.objectives[place].max_value)
