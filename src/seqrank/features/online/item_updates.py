"""Applies live events, exposures and attribute changes to the published item states."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seqrank.core.clock import MIN_TIME
from seqrank.core.schema import user_key
from seqrank.features.contract import StateSpec
from seqrank.features.counters.decayed import RETRACTED, UNCOUNTED, Counters, behavior_kinds
from seqrank.features.counters.live_user_limits import (
    ITEM,
    KIND,
    TIME,
    USER,
    CountedRow,
    LiveUserLimits,
    StreamTail,
)
from seqrank.features.counters.recent_events import RecentEvents
from seqrank.features.counters.user_limits import EVENTS_PER_DAY, EXPOSURES_PER_DAY
from seqrank.features.data.arrays import Array
from seqrank.features.data.id_index import IdIndex
from seqrank.features.data.tables import SHOWN, Stream, exposure_key
from seqrank.features.online.click_attribution import Exposure
from seqrank.features.online.item_snapshot import ItemState
from seqrank.features.similarity.tastes import AudienceSums


class ItemChange(NamedTuple):
    item: int
    valid_from: int
    attributes: Mapping[str, Any]


class LiveItems:
    """The item states of one publication, which share their item numbers. It is not thread-safe."""

    def __init__(
        self,
        states: Sequence[tuple[StateSpec, ItemState]],
        behaviors: Sequence[str] = (),
        tails: tuple[StreamTail, StreamTail] | None = None,
    ) -> None:
        """`tails` are for the activity and the exposures. An activity row's kind indexes `behaviors`."""
        self._states, self.published = states, states[0][1].items
        self.ids = IdIndex(self.published.ids["id"])
        self.changes: list[ItemChange] = []  # in arrival order, for each `Ranker` to apply
        self._changes_of: dict[int, list[ItemChange]] = {}
        first = states[0][1]
        activity, exposures = tails or (
            StreamTail.empty(each.watermark) for each in (first.activity, first.exposures)
        )
        self._activity = LiveUserLimits(activity, EVENTS_PER_DAY)
        self.recent, logged = RecentEvents(), activity.counted
        self.recent.apply(*(logged[logged[:, TIME] <= activity.clock, each] for each in (TIME, USER, ITEM)))
        self._exposures = LiveUserLimits(exposures, EXPOSURES_PER_DAY, SHOWN)
        self.audiences = {spec.version: AudienceSums(state.similarity.tastes) for spec, state in states}
        self._behaviors, self._kinds = list(behaviors), {name: kind for kind, name in enumerate(behaviors)}

    @property
    def watermark(self) -> int:
        """The site's clock."""
        return self._activity.clock

    def state(self, spec: StateSpec) -> ItemState | None:
        return next((state for held, state in self._states if held == spec), None)

    def count_events(self, events: Sequence[Mapping[str, Any]]) -> None:
        items = self.ids.numbers([event["item_id"] for event in events], add_unknown=True).tolist()
        rows = [
            (
                user_key(event["user_id"]),
                event["timestamp"],
                event["key"],
                item,
                self._kind(event["behavior"]),
            )
            for event, item in zip(events, items, strict=True)
        ]
        released = self._activity.take(rows, [])
        item, time, _, weight, user = released.T
        self.recent.apply(time, user, item, weight)
        for spec, state in self._states:
            changes = released.copy() if spec.bounded else _all_at_once(rows, [])
            changes[:, 2] = behavior_kinds(spec, [self._behaviors[kind] for kind in changes[:, 2].tolist()])
            _apply(state.activity, changes)
            item, _, _, weight, user = released[released[:, 1] >= state.similarity.cut].T
            self.audiences[spec.version].add(item, user, weight)

    def count_exposures(self, exposures: Sequence[Exposure]) -> None:
        items = self.ids.numbers([each.item_id for each in exposures], add_unknown=True).tolist()
        rows: dict[int, list[CountedRow]] = {1: [], -1: []}
        for (user_id, _, time, kind, sign), item in zip(exposures, items, strict=True):
            rows[sign].append((user_key(user_id), time, exposure_key(item, kind), item, kind))
        released = self._exposures.take(rows[1], rows[-1])
        for spec, state in self._states:
            _apply(state.exposures, released if spec.bounded else _all_at_once(rows[1], rows[-1]))

    def _kind(self, behavior: str) -> int:
        if behavior not in self._kinds:
            self._kinds[behavior] = len(self._behaviors)
            self._behaviors.append(behavior)
        return self._kinds[behavior]

    def describe(self, versions: Sequence[tuple[str, int, Mapping[str, Any]]]) -> None:
        """Records (item id, valid from, attributes) changes. Attributes left out keep their values."""
        item_ids, times, _ = zip(*versions, strict=True)
        items, published = self.ids.numbers(item_ids, add_unknown=True), self.published
        rows = published.rows(items, np.array(times) + 1)
        logged = published.values.take(rows).to_pylist() if published.values.num_columns else [{}] * len(rows)
        since = np.where(rows > 0, published.valid_from[rows], MIN_TIME).tolist()
        for item, (_, valid_from, stated), before, dated in zip(
            items.tolist(), versions, logged, since, strict=True
        ):
            changes = self._changes_of.get(item, [])
            place = bisect_right(changes, valid_from, key=lambda change: change.valid_from)
            if place and changes[place - 1].valid_from >= dated:
                before = changes[place - 1].attributes
            if any(before.get(name) != value for name, value in stated.items()):
                self.changes.append(change := ItemChange(item, valid_from, {**before, **stated}))
                self._changes_of.setdefault(item, changes).insert(place, change)


def _all_at_once(added: list[CountedRow], removed: list[CountedRow]) -> Array:
    """Returns rows as `LiveUserLimits.take` does, for counters that have no per-user limits."""
    signed = [(*row, 1) for row in added] + [(*row, -1) for row in removed]
    return np.array(signed, np.int64).reshape(-1, 6)[:, [ITEM, TIME, KIND, -1, USER]]


def _apply(counters: Counters, changes: Array) -> None:
    item, time, kind, weight, _ = changes[np.argsort(changes[:, 3] < 0, kind="stable")].T  # retractions last
    kind = np.select([weight > 0, weight < 0], [kind, RETRACTED - kind], UNCOUNTED)
    counters.add(Stream(item.astype(np.int32), time.copy(), kind.astype(np.int32)))
