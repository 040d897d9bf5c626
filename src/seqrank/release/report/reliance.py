"""Which signals and fields a model relies on, by permutation importance."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from seqrank.features.contract import Contract
from seqrank.features.data.arrays import Array
from seqrank.features.offline.dataset import Dataset
from seqrank.features.signals.assemble import Batch
from seqrank.features.signals.pairwise import RELATIONS
from seqrank.features.signals.registry import signal_columns
from seqrank.scoring.bundle import Bundle

REQUESTS = 100  # sampled evenly from the gate window


class Reliance(NamedTuple):
    name: str
    kind: str  # "signal", or whose field it is
    effect: float  # the mean change of a logit when the input is shuffled


def reliance(dataset: Dataset, bundle: Bundle) -> list[Reliance]:
    """The inputs that move the bundle's scores, strongest first."""
    gate = dataset.windows.gate
    batch = next(dataset.replay().batches(dataset.requests(gate[:: -(-len(gate) // REQUESTS)])))
    random, before, found = np.random.default_rng(0), _logits(bundle, batch), []
    for (name, kind), places in _places(bundle.card.contract).items():
        shuffled = {}
        for array, columns in places.items():
            values = shuffled[array] = getattr(batch.inputs, array).copy()
            values[:, columns] = random.permutation(values[:, columns])
        after = _logits(bundle, Batch(batch.inputs._replace(**shuffled), batch.lengths, batch.sizes))
        found.append(Reliance(name, kind, float(np.abs(after - before).mean())))
    return sorted((each for each in found if each.effect > 1e-6), key=lambda each: -each.effect)


def _logits(bundle: Bundle, batch: Batch) -> Array:
    """Less their request's mean, since a shift of all candidates reorders none. A lone one keeps its own."""
    # A blend is no probability, so its logarithm stands in. A behaviour to avoid counts like any other.
    weights = {each.name: abs(each.weight) for each in bundle.card.contract.objectives}
    scores, sizes = bundle.score(batch, weights or None).clip(1e-12), batch.sizes
    logits = np.log(scores) if weights else logit(scores.clip(max=1 - 1e-12))
    means = np.add.reduceat(logits, np.cumsum(sizes) - sizes) / sizes
    return logits - (means * (sizes > 1)).repeat(sizes)


def _places(contract: Contract) -> dict[tuple[str, str], dict[str, list[int]]]:
    """For each signal family and each field, its columns in the arrays of `Inputs`."""
    places: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for each, at in signal_columns(contract):
        places[each.family, "signal"]["signals"] += range(at.start, at.stop)
    for family in RELATIONS:
        at = family.columns(contract)
        places[family.name, "signal"]["relations"] += range(at.start, at.stop)
    places["item_id", "item field"]["candidate_codes"].append(0)
    for owner, array, fields, code in (
        ("item", "candidate", contract.item_fields, 1),
        ("user", "profile", contract.user_fields, 0),
        ("context", "context", contract.context_fields, 0),
    ):
        number = 0
        for field in fields:
            own = places[field.name, f"{owner} field"]
            if field.slots:
                own[f"{array}_codes"] += range(code, code := code + field.slots)
            else:  # its value, and whether it has one
                own[f"{array}_numbers"] += range(number, number := number + 2)
        for content in (spec for spec in contract.content if spec.owner == owner):
            own = places[content.name, f"{owner} field"]
            own[f"{array}_codes"] += range(code, code := code + content.slots)
            own[f"{array}_numbers"] += range(number, number := number + content.numbers)
    return places
