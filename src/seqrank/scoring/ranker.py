"""Ranks live requests: a bundle, and the item state that it reads, in memory."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seqrank.features.arrays import Array
from seqrank.features.catalogue import Catalogue
from seqrank.features.inputs import Candidates, Histories, assemble
from seqrank.features.state import ItemState
from seqrank.features.user import History, User
from seqrank.features.vocabulary import BEHAVIOR
from seqrank.scoring.bundle import Bundle

_ONLY_REQUEST = np.zeros(1, np.int64)


class Ranking(NamedTuple):
    scores: Array  # [C] in the order asked
    history: History  # the events that the model saw
    attention: Array  # [T, C]


class Ranker:
    def __init__(self, bundle: Bundle, state: ItemState) -> None:
        self.bundle, self.state = bundle, state
        self._contract, self._vocabulary = bundle.card.contract, bundle.vocabulary
        self._catalogue = Catalogue(self._contract, self._vocabulary, state.items)
        self._numbers = {item_id: number for number, item_id in enumerate(state.items.ids["id"].to_pylist())}

    def rank(self, user: User, item_ids: Sequence[str], context: Mapping[str, Any], time: int) -> Ranking:
        """Counters cannot rewind, so a time that they have passed is read as just after their newest event."""
        contract, state, encode = self._contract, self.state, self._vocabulary.encode
        time = max(time, state.activity.watermark + 1)
        stop = bisect_left(user.history.times, time)
        seen = History(*(column[max(stop - contract.history, 0) : stop] for column in user.history))
        numbers = self._number([*seen.item_ids, *item_ids])
        past, items = numbers[: len(seen.times)], numbers[len(seen.times) :]
        times = np.array(seen.times, np.int64)
        histories = Histories(
            np.array([len(past)]),
            past,
            times,
            self._vocabulary.codes(BEHAVIOR, seen.behaviors),
            np.array(seen.dwells, np.float32),
            self._catalogue.lookup(past, times + 1),
        )
        shared = encode("context", contract.context_fields, _one_row(context), 1)
        candidates = Candidates(
            np.array([len(items)]),
            items,
            self._catalogue.lookup(items, np.full(len(items), time)),
            shared.take(np.zeros(len(items), np.int64)),
            state.activity.read(items),
            state.exposures.read(items) if contract.state.exposures else None,
        )
        profile = encode("user", contract.user_fields, _one_row(user.profile), 1)
        snapshots = [(state.similarity, _ONLY_REQUEST)]
        batch = assemble(contract, np.array([time]), histories, candidates, profile, snapshots)
        scores, attention = self.bundle.run(batch.inputs)
        return Ranking(scores, seen, attention)

    def _number(self, item_ids: Sequence[str]) -> Array:
        """Strangers get numbers past the end, which last for this request."""
        known, strangers = self._numbers, dict[str, int]()
        numbers = [
            known[each] if each in known else strangers.setdefault(each, len(known) + len(strangers))
            for each in item_ids
        ]
        return np.array(numbers, np.int32)


def _one_row(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: [value] for name, value in values.items()}
