"""Turns a model's outputs into a prediction for each objective, and blends those into one score.

A model's main output is the logit of a click (with sampled negatives, of being the positive). Every other
behaviour is predicted by the law of total probability, so that a rare one builds on what clicks teach:

    P(like) = P(click) x P(like | click) + P(no click) x P(like | no click)

M candidates, K objectives, H outputs besides the main one.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from seqrank.core.errors import InputError
from seqrank.features.contract import CLICK, Contract
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Requests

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


def blend(contract: Contract, columns: Array, asked: Blend = None) -> Array:
    """Returns [M] the weighted sum of the [M, K] columns, by default with the model's own weights."""
    if asked is not None:
        weights = weights_for(contract, asked)
    elif contract.objectives:
        weights = [objective.weight for objective in contract.objectives]
    else:
        return columns[:, 0]
    return (columns * np.array(weights)).sum(axis=1)


def weights_for(contract: Contract, asked: str | Mapping[str, float]) -> list[float]:
    """Returns the weight of each column. Raises if the model does not predict what is asked for."""
    names, weights = objective_names(contract), {asked: 1.0} if isinstance(asked, str) else asked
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
