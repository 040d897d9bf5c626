"""The rules that a request sets for its page of items: `filter`, `boost` and `max_per`."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from seqrank.features.data.arrays import Array
from seqrank.features.online.catalogue import Catalogue, Condition, Described, Filter, Value


class Boost(NamedTuple):
    where: Filter
    factor: float


class PageRules(NamedTuple):
    filter: Filter = ()
    boosts: Sequence[Boost] = ()
    max_per: Mapping[str, int] = {}


def boosted(
    scores: Array,
    item_ids: Sequence[str],
    boosts: Sequence[Boost],
    catalogue: Catalogue,
    described: Described,
) -> Array:
    """Multiplies each score by its boosts' factors. A negative one is divided, so that 2 still raises it."""
    for where, factor in boosts:
        changed = np.where(scores < 0, scores / factor, scores * factor)
        scores = np.where(catalogue.passes(where, item_ids, described), changed, scores)
    return scores


class Quotas:
    """Counts the values on a page as it fills, and turns away an item that would exceed `max_per`."""

    def __init__(self, max_per: Mapping[str, int], catalogue: Catalogue, described: Described) -> None:
        self._max_per, self._catalogue, self._described = max_per, catalogue, described
        self._values: dict[str, dict[str, Collection[Value]]] = {field: {} for field in max_per}  # by item id
        self._counts = {field: Counter[Value]() for field in max_per}
        self._full = {field: set[Value]() for field in max_per}

    def look_up(self, item_ids: Sequence[str]) -> None:
        """Reads the values of items that `admit` will be asked about."""
        for field, known in self._values.items():
            known.update(zip(item_ids, self._catalogue.values(field, item_ids, self._described), strict=True))

    def admit(self, item_id: str) -> bool:
        """Counts the item if there is room for all its values, and returns whether there was."""
        for field, full in self._full.items():
            if not full.isdisjoint(self._values[field][item_id]):
                return False
        for field, counts in self._counts.items():
            counts.update(values := self._values[field][item_id])
            self._full[field].update(each for each in values if counts[each] == self._max_per[field])
        return True

    @property
    def room(self) -> Filter:
        """Selects the items for which there is still room."""
        return [Condition(field, none_of=frozenset(full)) for field, full in self._full.items() if full]
