"""Published item states, carried forward by live rows."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seqrank.core.clock import DAWN
from seqrank.features.contract import StateSpec
from seqrank.features.counters import Counters, behavior_kinds
from seqrank.features.ids import Ids
from seqrank.features.state import ItemState
from seqrank.features.timeline import Stream


class Change(NamedTuple):
    item: int
    valid_from: int
    attributes: Mapping[str, Any]


class LiveItems:
    """The states of one publication, which number their items alike. Not safe to share between threads."""

    def __init__(self, states: Sequence[tuple[StateSpec, ItemState]]) -> None:
        self._states, self._published = states, states[0][1].items
        self.ids = Ids(self._published.ids["id"])
        self.changes: list[Change] = []  # in the order of arrival, for each model's catalogue to follow
        self._changes_of: dict[int, list[Change]] = {}

    @property
    def watermark(self) -> int:
        return self._states[0][1].activity.watermark

    def state(self, spec: StateSpec) -> ItemState | None:
        return next((state for held, state in self._states if held == spec), None)

    def count_events(self, events: Sequence[Mapping[str, Any]]) -> None:
        items = self.ids.numbers([event["item_id"] for event in events], admit=True)
        times = np.array([event["timestamp"] for event in events], np.int64)
        for spec, state in self._states:
            state.activity.add(
                Stream(items, times, behavior_kinds(spec, [each["behavior"] for each in events]))
            )

    def count_exposures(self, counted: Sequence[tuple[str, int, int, int]]) -> None:
        """Each is an item id, a time, a kind, and -1 if it takes back an earlier one."""
        item_ids, *rest = zip(*counted, strict=True)
        rows = np.column_stack([self.ids.numbers(item_ids, admit=True), *rest])
        item, time, kind = (rows[rows[:, 3] > 0, column] for column in range(3))
        for _, state in self._states:
            state.exposures.add(Stream(item.astype(np.int32), time, kind.astype(np.int32)))
            for taken_back in rows[rows[:, 3] < 0]:
                _take_back(state.exposures, *taken_back[:3])

    def _attributes(self, item: int, at: int) -> Mapping[str, Any]:
        """The version in force just after a moment; empty when there is none."""
        published = self._published
        row = int(published.rows(np.array([item], np.int32), np.array([at + 1]))[0])
        changes = self._changes_of.get(item, [])
        place = bisect_right(changes, at, key=lambda change: change.valid_from)
        if place and changes[place - 1].valid_from >= (published.valid_from[row] if row else DAWN):
            return changes[place - 1].attributes
        return {name: published.values[name][row].as_py() for name in published.values.column_names if row}

    def describe(self, item_id: str, valid_from: int, stated: Mapping[str, Any]) -> None:
        """Attributes that are not stated stay as they were."""
        item = int(self.ids.numbers([item_id], admit=True)[0])
        before = self._attributes(item, valid_from)
        if any(before.get(name) != value for name, value in stated.items()):
            self.changes.append(change := Change(item, valid_from, {**before, **stated}))
            changes = self._changes_of.setdefault(item, [])
            changes.insert(bisect_right(changes, valid_from, key=lambda each: each.valid_from), change)


def _take_back(counters: Counters, item: int, time: int, kind: int) -> None:
    for row in (0, item + 1):
        left = np.exp(-counters.rates[counters.rate_of] * (counters.last[row] - time))
        counters.counts[row] = np.maximum(counters.counts[row] - left * (counters.kinds == kind), 0)
