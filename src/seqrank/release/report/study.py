"""The DIN paper's case study: attention over one user's history, and a map of the item embeddings."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from safetensors import safe_open
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from seqrank.core.schema import SEPARATOR
from seqrank.features.contract import PADDING
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Attributes, Requests
from seqrank.features.encoding.vocabulary import ITEM_ID, kinds
from seqrank.features.offline.dataset import Dataset
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.model_card import WEIGHTS

ITEM_VECTORS = "item_ids.weight"
EVENTS = 15  # the newest of a history, which are shown
CONSIDERED = 200  # requests that the one is chosen from
MAPPED, FEWEST_MAPPED = 300, 10  # items
GROUPS = 8  # values of an attribute that get a colour


@dataclass(frozen=True)
class StudyItem:
    id: str | None  # None: an event that has attributes only
    group: str | None  # its value of the study's attribute


@dataclass(frozen=True)
class StudyCandidate:
    item: StudyItem
    positive: bool
    score: float


@dataclass(frozen=True)
class StudyEvent:
    item: StudyItem
    behavior: str
    age: int  # at the request
    weights: list[float]  # for each candidate


@dataclass(frozen=True)
class ItemMap:
    points: Array  # [items, 2]
    groups: list[str | None]
    scores: Array  # for the study's user
    touched: Array  # whether the item is in that user's history


@dataclass(frozen=True)
class CaseStudy:
    model: str
    user_id: str
    length: int  # of the history that the model saw
    attribute: str | None
    groups: list[str]  # its most common values
    candidates: list[StudyCandidate]
    events: list[StudyEvent]  # newest first
    map: ItemMap | None


def case_study(dataset: Dataset, bundle: Bundle) -> CaseStudy | None:
    """None when no request of the gate window has both a history and a positive."""
    if (request := _request(dataset)) is None:
        return None
    timeline, own = dataset.timeline, len(request.item)
    ids = bundle.vocabulary.values[ITEM_ID][:MAPPED]
    mapped = timeline.items.numbers(pa.chunked_array([ids], pa.string()))
    # The map's items join the request, in the context of its first candidate.
    rows = np.append(np.arange(own), np.zeros(len(mapped), int))
    asked = request.arranged(np.zeros(1, int), np.array([len(rows)]), rows)
    asked = replace(asked, item=np.append(request.item, mapped).astype(np.int32))
    inputs = next(dataset.replay().batches(asked)).inputs
    scores, attention = bundle.run(inputs)

    events, time = timeline.events, int(request.time[0])
    history = events.rows(
        *events.histories(request.user, request.time, dataset.contract.history), request.time
    )
    past, length = events.item[history], len(history)
    every = np.concatenate([past, asked.item])
    attribute, groups = _groups(timeline.items, every, time)
    names = timeline.items.ids["id"].take(every).to_pylist()
    items = [
        StudyItem(None if name.startswith(SEPARATOR) else name, group)
        for name, group in zip(names, groups, strict=True)
    ]

    item_map = None
    if len(mapped) >= FEWEST_MAPPED:
        points = _flattened(_embeddings(bundle, inputs.candidate_codes[own:]))
        item_map = ItemMap(points, groups[length + own :], scores[own:], np.isin(mapped, past))

    by_score = np.argsort(-scores[:own])
    positives, negatives = (by_score[(request.label[by_score] > 0) == side] for side in (True, False))
    shown = list(dict.fromkeys([positives[0], *negatives[:1], *negatives[-1:]]))
    behaviors = timeline.behaviors["name"].to_pylist()
    return CaseStudy(
        model=bundle.card.model,
        user_id=timeline.users.ids["id"][request.user[0]].as_py(),
        length=int(length),
        attribute=attribute,
        groups=[group for group, _ in Counter(filter(None, groups)).most_common(GROUPS)],
        candidates=[StudyCandidate(items[length + row], row == positives[0], scores[row]) for row in shown],
        events=[
            StudyEvent(
                items[place],
                behaviors[events.behavior[history[place]]],
                time - int(events.time[history[place]]),
                attention[place, shown].tolist(),
            )
            for place in range(length)[::-1][:EVENTS]
        ],
        map=item_map,
    )


def _request(dataset: Dataset) -> Requests | None:
    """The one whose newest events have the most different items. How well it is ranked plays no part."""
    requests, events = dataset.requests(dataset.windows.gate[-CONSIDERED:]), dataset.timeline.events
    starts, lengths = events.histories(requests.user, requests.time, min(EVENTS, dataset.contract.history))
    variety = np.array([len(set(events.item[at : at + n])) for at, n in zip(starts, lengths, strict=True)])
    variety *= np.add.reduceat(requests.label > 0, requests.offsets[:-1]) > 0
    if not variety.any():
        return None
    return requests.take(variety.argmax(0, keepdims=True))


def _groups(items: Attributes, numbers: Array, time: int) -> tuple[str | None, list[str | None]]:
    """By a category if there is one, or else the attribute whose commonest values cover most items."""
    table, columns = items.values.take(items.rows(numbers, np.full(len(numbers), time))), {}
    for name, kind in kinds(items.values).items():
        values = table[name].to_pylist()
        values = [next(iter(each or ()), None) for each in values] if kind == "multi" else values
        if kind in ("categorical", "multi") and len(set(values) - {None}) > 1:
            columns[name] = values

    def merit(name: str) -> tuple[bool, int]:
        common = Counter(filter(None, columns[name])).most_common(GROUPS)
        return "categ" in name, sum(count for _, count in common)

    best = max(columns, key=merit, default=None)
    return best, columns[best] if best else [None] * len(numbers)


def _embeddings(bundle: Bundle, codes: Array) -> Array:
    """As the model reads an item: its id's embedding beside those of its attributes."""
    contract = bundle.card.contract
    slots = [field.slots for field in contract.item_fields if field.slots]
    slots += [field.slots for field in contract.content_of("item") if field.slots]
    names = [ITEM_VECTORS, *(f"attributes.tables.{number}.weight" for number in range(len(slots)))]
    parts = []
    with safe_open(bundle.folder / WEIGHTS, "numpy") as weights:
        for name, own in zip(names, np.split(codes, np.cumsum([1, *slots])[:-1], axis=1), strict=True):
            real = (own != PADDING)[:, :, None]
            parts.append((weights.get_slice(name)[: int(own.max()) + 1][own] * real).sum(1) / real.sum(1))
    return np.hstack(parts)


def _flattened(vectors: Array) -> Array:
    perplexity = min(20, len(vectors) // 3)
    tsne = TSNE(
        perplexity=perplexity, metric="cosine", init="random", max_iter=400, angle=0.8, random_state=0
    )
    with threadpool_limits(1):  # so few points are not worth waking threads for
        return np.asarray(tsne.fit_transform(vectors))
