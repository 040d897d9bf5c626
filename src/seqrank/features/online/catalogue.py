"""The items' attributes as they are now, and the conditions that select items by them."""

import heapq
import math
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrank.core import clock
from seqrank.features.data.arrays import Array, grown, offsets_of
from seqrank.features.encoding.vocabulary import ITEM_ID
from seqrank.features.online.item_updates import ItemChange, LiveItems

type Value = str | float


class Condition(NamedTuple):
    """What one field of an item must be. An item that lacks the field passes only `none_of`."""

    field: str  # an attribute, or "item_id"
    any_of: frozenset[Value] | None = None
    none_of: frozenset[Value] = frozenset()
    bounds: tuple[float, float] | None = None  # both are included

    def accepts(self, values: Collection[Value]) -> bool:
        """Returns whether an item with these values passes. `Catalogue.select` does it for all items."""
        if self.any_of is not None and self.any_of.isdisjoint(values):
            return False
        if self.bounds and not self.bounds[0] <= _number(values) <= self.bounds[1]:
            return False
        return self.none_of.isdisjoint(values)


type Filter = Sequence[Condition]  # an item must pass all of them
type Described = Mapping[str, Mapping[str, Any]]  # a request's own attributes, by item id


class Catalogue:
    """Looks up and selects items by their current attributes.

    A field is indexed when a filter first names it, so a site without filters pays nothing.
    """

    def __init__(self, items: LiveItems) -> None:
        self._items, published, now = items, items.published, clock.now()
        self._table, every = published.values, np.arange(len(published))
        self._rows = published.rows(every, np.full(len(every), now + 1))  # those in force at the start
        self._applied: list[ItemChange] = []  # the later versions, as they came into force
        self._newest = np.full(len(every), -1, np.int32)  # each item's place in `_applied`
        self._waiting: list[tuple[int, int, ItemChange]] = []  # a heap by time, then by arrival
        self._arrivals = self._followed = 0
        self._numbers: dict[str, Array] = {}  # [items] by field; NaN where there is none
        self._indexes: dict[str, _InvertedIndex] = {}
        for item in np.flatnonzero(self._rows != published.newest[: len(every)]).tolist():
            ahead = [int(published.newest[item])]  # a file may date a version in the future
            while (row := int(published.previous[ahead[-1]])) != self._rows[item]:
                ahead.append(row)
            for row in reversed(ahead):
                attributes = {name: self._table[name][row].as_py() for name in self._table.column_names}
                self._wait(ItemChange(item, int(published.valid_from[row]), attributes))

    def follow(self, now: int) -> None:
        """Brings into force the versions that are valid by now. Call it before reading."""
        for change in self._items.changes[self._followed :]:
            self._wait(change)
        self._followed = len(self._items.changes)
        self._newest = grown(self._newest, len(self._items.ids), -1)
        for field, numbers in self._numbers.items():
            self._numbers[field] = grown(numbers, len(self._items.ids), math.nan)
        while self._waiting and self._waiting[0][0] <= now:
            item, valid_from, attributes = change = heapq.heappop(self._waiting)[2]
            if valid_from >= self._valid_from(item):
                self._newest[item] = len(self._applied)
                for field, index in self._indexes.items():
                    index.add(item, len(self._applied), _values(attributes.get(field)))
                for field, numbers in self._numbers.items():
                    numbers[item] = _number(_values(attributes.get(field)))
                self._applied.append(change)

    def values(
        self, field: str, item_ids: Sequence[str], described: Described | None = None
    ) -> list[Collection[Value]]:
        """Returns each item's values of a field. `described` stands in for items that have no attributes."""
        if field == ITEM_ID:
            return [(item_id,) for item_id in item_ids]
        items = self._items.ids.numbers(item_ids)
        rows, places = _take(self._rows, items, 0), _take(self._newest, items, -1)
        found = self._column(field, rows).to_pylist()
        for at in np.flatnonzero(places >= 0).tolist():
            found[at] = self._applied[places[at]].attributes.get(field)
        if described:
            for at in np.flatnonzero((rows == 0) & (places < 0)).tolist():
                found[at] = described.get(item_ids[at], {}).get(field)
        return list(map(_values, found))

    def passes(
        self, conditions: Filter, item_ids: Sequence[str], described: Described | None = None
    ) -> Array:
        """Returns whether each of these items passes."""
        passed = np.ones(len(item_ids), bool)
        for each in conditions:
            passed &= np.fromiter(map(each.accepts, self.values(each.field, item_ids, described)), bool)
        return passed

    def select(self, conditions: Filter, among: Array) -> Array:
        """Returns a new [items] mask: those of the mask `among` that pass."""
        selected = among.copy()
        for field, any_of, none_of, bounds in conditions:
            if any_of is not None:
                selected &= self._holding(field, any_of)
            if none_of:
                selected &= ~self._holding(field, none_of)
            if bounds:
                numbers = self._numbers_of(field)[: len(selected)]
                if bounds[0] > -math.inf:
                    selected &= numbers >= bounds[0]
                if bounds[1] < math.inf:
                    selected &= numbers <= bounds[1]
        return selected

    def _holding(self, field: str, values: Collection[Value]) -> Array:
        """Returns [items] whether each has any of the values."""
        ids = self._items.ids
        held = np.zeros(len(ids), bool)
        if field == ITEM_ID:
            items = ids.numbers(list(map(str, values)))
            held[items[items < len(ids)]] = True
            return held
        if (index := self._indexes.get(field)) is None:
            index = _InvertedIndex(self._column(field, self._rows))
            for place, (item, _, attributes) in enumerate(self._applied):
                index.add(item, place, _values(attributes.get(field)))
            self._indexes[field] = index
        for items in index.published(values):
            held[items] = True
        if self._applied:
            held &= self._newest[: len(ids)] < 0
            for items, places in index.added(values):
                held[items[self._newest[items] == places]] = True
        return held

    def _numbers_of(self, field: str) -> Array:
        if (numbers := self._numbers.get(field)) is None:
            numbers = np.full(len(self._newest), math.nan)
            numbers[: len(self._rows)] = self._column(field, self._rows).cast(pa.float64())
            for item, _, attributes in self._applied:
                numbers[item] = _number(_values(attributes.get(field)))
            self._numbers[field] = numbers
        return numbers

    def _column(self, field: str, rows: Array) -> pa.Array:
        if field not in self._table.column_names:
            return pa.nulls(len(rows), pa.string())
        return self._table[field].take(rows).combine_chunks()

    def _valid_from(self, item: int) -> int:
        if self._newest[item] >= 0:
            return self._applied[self._newest[item]].valid_from
        return int(self._items.published.valid_from[self._rows[item] if item < len(self._rows) else 0])

    def _wait(self, change: ItemChange) -> None:
        self._arrivals += 1
        heapq.heappush(self._waiting, (change.valid_from, self._arrivals, change))


class _InvertedIndex:
    """For each value of one field, the published items that have it, and the later versions that do."""

    def __init__(self, column: pa.Array) -> None:
        items = np.arange(len(column))
        if pa.types.is_nested(column.type):
            items, column = pc.list_parent_indices(column).to_numpy(), pc.list_flatten(column)
        encoded = column.dictionary_encode(null_encoding="encode")
        # NumPy sorts 16-bit integers by radix, which is ten times as fast.
        codes = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
        self._codes = {value: code for code, value in enumerate(encoded.dictionary.to_pylist())}
        self._items, self._offsets = items[codes.argsort(kind="stable")], offsets_of(np.bincount(codes))
        self._added: dict[Value, array[int]] = defaultdict(lambda: array("q"))

    def add(self, item: int, place: int, values: Iterable[Value]) -> None:
        for value in values:
            self._added[value].extend((item, place))

    def published(self, values: Iterable[Value]) -> list[Array]:
        codes = (self._codes[value] for value in values if value in self._codes)
        return [self._items[self._offsets[code] : self._offsets[code + 1]] for code in codes]

    def added(self, values: Iterable[Value]) -> list[Array]:
        """Returns, for each value, a row of items and a row with their versions' places."""
        return [np.array(self._added[value]).reshape(-1, 2).T for value in values if value in self._added]


def _values(stored: Any) -> Collection[Value]:
    """Returns the distinct values in a cell: none, one, or those of a multi-valued field."""
    if isinstance(stored, list):
        return {*stored} - {None}
    return () if stored is None else (stored,)


def _number(values: Collection[Value]) -> float:
    return next((each for each in values if not isinstance(each, str)), math.nan)


def _take(column: Array, items: Array, default: int) -> Array:
    taken, known = np.full(len(items), default), items < len(column)
    taken[known] = column[items[known]]
    return taken
