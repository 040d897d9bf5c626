"""What the report works out from the gate window's scores, beyond the verdict's own figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from seqrank.features.data.arrays import Array
from seqrank.release.evaluation import ScoredRows
from seqrank.scoring.gauc import group_aucs

HISTORY_FROM = (0, 1, 5, 20)  # events at which a slice starts
BINS = 10


@dataclass(frozen=True)
class Slice:
    title: str
    users: int  # with both a positive and a negative
    gaucs: dict[str, float | None]


@dataclass(frozen=True)
class Reliability:
    """Rows in bins of equal size, by score."""

    predicted: Array
    observed: Array


def slices(rows: ScoredRows, models: Sequence[str]) -> list[Slice]:
    found = []
    for title, chosen in _selections(rows):
        user, label = rows.user[chosen], rows.label[chosen]
        aucs = {name: group_aucs(user, label, rows.of(name)[chosen]) for name in models}
        found.append(Slice(title, aucs[models[0]].users, {name: each.gauc for name, each in aucs.items()}))
    return found


def reliability(rows: ScoredRows, model: str) -> Reliability:
    scores = rows.of(model)
    bins = [each for each in np.array_split(np.argsort(scores), BINS) if len(each)]
    return Reliability(*(np.array([values[each].mean() for each in bins]) for values in (scores, rows.label)))


def _selections(rows: ScoredRows) -> Iterator[tuple[str, Array]]:
    yield "New users", rows.new_user
    yield "New items", rows.new_item
    part = np.digitize(rows.history, HISTORY_FROM[1:])
    for number, (low, high) in enumerate(zip(HISTORY_FROM, [*HISTORY_FROM[1:], None], strict=True)):
        span = f"{low} or more" if high is None else f"{low} to {high - 1}"
        if (chosen := part == number).any():
            yield f"History of {span} events" if low else "No history", chosen
