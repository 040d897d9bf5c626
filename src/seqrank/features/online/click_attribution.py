"""Attributes live clicks to impressions as they arrive, in any order.

The result equals that of the query in ingest/labels/attribution.py, which a property test checks.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from seqrank.core.clock import MAX_TIME
from seqrank.features.data.tables import CLICKED, MAX_SLATE, SHOWN, SLATE_UNIT
from seqrank.features.online.seen_keys import SeenKeys
from seqrank.features.online.stream_bootstrap import ParsingRules, StreamBootstrap

_TIME = attrgetter("time")
type Slate = tuple[str, int, str | None, int]  # the user, the time, the request id and the arrival


class Exposure(NamedTuple):
    user_id: str
    item_id: str
    time: int
    kind: int
    sign: int  # 1 adds it, and -1 retracts an earlier one


@dataclass(slots=True)
class _Impression:
    """An impression that may have been clicked. Of several at one time, a click goes to the first."""

    time: int
    position: int
    key: int
    labelled: bool  # whether its label says that it was clicked
    clicked_at: int | None = None  # the click time that the counters hold


_ORDER = attrgetter("time", "position", "key")


@dataclass(slots=True)
class _UserItem:
    """The impressions and click times of one user and one item, each sorted by time."""

    user_id: str
    item_id: str
    impressions: list[_Impression] = field(default_factory=list)
    clicks: list[int] = field(default_factory=list)


class ClickAttributor:
    """Matches clicks to impressions, and calls `count` with each change to the exposures."""

    def __init__(
        self, rules: ParsingRules, bootstrap: StreamBootstrap, count: Callable[[Exposure], None]
    ) -> None:
        self._clicks, self._window, self._seen = rules.clicks, rules.window, SeenKeys(bootstrap.impressions)
        self._pairs: dict[tuple[str, str], _UserItem] = {}
        self._slates: dict[Slate, list[str]] = {}  # the items that were counted
        self._arrived: dict[Slate, list[str]] = {}  # and those that wait for `count_slates`
        self._remembered_from, self._sweep_at = bootstrap.activity.clock - 2 * rules.window, 10_000

        # The log's last rows are in the counters already: they only initialise the matching.
        self._count: Callable[[Exposure], None] = lambda exposure: None
        self._awaits_events = True
        for row in bootstrap.last_impressions.to_pylist():
            self._insert(row)
        for row in bootstrap.last_clicks.to_pylist():
            self.event(row)
        # A labelled click takes its time from the click event, if there is one. Wait for those events if
        # most labelled clicks in the log have one.
        labelled = [
            impression
            for pair in self._pairs.values()
            for impression in pair.impressions
            if impression.labelled
        ]
        without_event = [impression for impression in labelled if impression.clicked_at is None]
        for impression in without_event:
            impression.clicked_at = impression.time
        self._count, self._awaits_events = count, 2 * len(without_event) <= len(labelled)

    def impression(self, row: Mapping[str, Any]) -> None:
        if self._seen.add(row["key"], row["timestamp"]):
            arrival = max(row.get("received_at") or row["timestamp"], row["timestamp"])
            slate = row["user_id"], row["timestamp"], row.get("request_id"), arrival
            self._arrived.setdefault(slate, []).append(row["item_id"])
            self._insert(row)
        elif row.get("label") is not None and row["timestamp"] >= self._remembered_from:
            self._relabel(row)

    def count_slates(self) -> None:
        """Counts the impressions since the last call. A slate that has grown is counted again."""
        for slate, new in self._arrived.items():
            (user_id, time, *_), items = slate, self._slates.setdefault(slate, [])
            if len(items) < MAX_SLATE:
                for item_id in items:
                    self._count(Exposure(user_id, item_id, time, SHOWN + SLATE_UNIT * len(items), -1))
                items += new
                new = items
            for item_id in new:
                self._count(
                    Exposure(user_id, item_id, time, SHOWN + SLATE_UNIT * min(len(items), MAX_SLATE), 1)
                )
        self._arrived.clear()

    def event(self, row: Mapping[str, Any]) -> None:
        """Records an event, which must not be a duplicate."""
        if self._clicks is None or row["behavior"] in self._clicks:
            insort((pair := self._pair(row)).clicks, row["timestamp"])
            if place := bisect_right(pair.impressions, row["timestamp"], key=_TIME):
                self._attribute(
                    pair, bisect_left(pair.impressions, pair.impressions[place - 1].time, key=_TIME)
                )

    def forget_before(self, clock: int) -> None:
        """Drops rows older than two attribution windows. The next run matches any that arrive later."""
        if len(self._pairs) + len(self._slates) < self._sweep_at:
            return
        self._remembered_from = oldest = clock - 2 * self._window
        for pair in self._pairs.values():
            del pair.impressions[: bisect_left(pair.impressions, oldest, key=_TIME)]
            del pair.clicks[: bisect_left(pair.clicks, oldest)]
        self._pairs = {ids: pair for ids, pair in self._pairs.items() if pair.impressions or pair.clicks}
        self._slates = {slate: items for slate, items in self._slates.items() if slate[1] >= oldest}
        self._sweep_at = max(10_000, 2 * (len(self._pairs) + len(self._slates)))

    def _pair(self, row: Mapping[str, Any]) -> _UserItem:
        ids = row["user_id"], row["item_id"]
        return self._pairs.get(ids) or self._pairs.setdefault(ids, _UserItem(*ids))

    def _insert(self, row: Mapping[str, Any]) -> None:
        if row.get("label") != 0:
            pair, impression = self._pair(row), _impression_of(row)
            pair.impressions.insert(
                place := bisect_left(pair.impressions, _ORDER(impression), key=_ORDER), impression
            )
            self._attribute_around(pair, place)

    def _relabel(self, row: Mapping[str, Any]) -> None:
        """Updates a repeated impression's label. A 1 overrides a 0, and a 0 overrides no label."""
        pair, order = self._pair(row), _ORDER(_impression_of(row))
        place = bisect_left(pair.impressions, order, key=_ORDER)
        if place == len(pair.impressions) or _ORDER(impression := pair.impressions[place]) != order:
            self._insert(row)
        elif row["label"]:
            impression.labelled = True
            self._attribute(pair, place)
        elif not impression.labelled:
            self._set_click_time(pair, pair.impressions.pop(place), None)
            self._attribute_around(pair, place)

    def _attribute_around(self, pair: _UserItem, place: int) -> None:
        """Re-attributes the neighbours of an impression that was inserted or removed at `place`."""
        before = [bisect_left(pair.impressions, pair.impressions[place - 1].time, key=_TIME)] if place else []
        for each in (*before, *range(place, min(place + 2, len(pair.impressions)))):
            self._attribute(pair, each)

    def _attribute(self, pair: _UserItem, place: int) -> None:
        """Gives an impression the first click before the next impression and within the window."""
        impressions, impression = pair.impressions, pair.impressions[place]
        following, first = (
            bisect_right(impressions, impression.time, key=_TIME),
            bisect_left(pair.clicks, impression.time),
        )
        until = min(
            impressions[following].time if following < len(impressions) else MAX_TIME,
            impression.time + self._window + 1,
        )
        is_first = not place or impressions[place - 1].time < impression.time
        if is_first and first < len(pair.clicks) and pair.clicks[first] < until:
            self._set_click_time(pair, impression, pair.clicks[first])
        elif impression.labelled and (impression.clicked_at is not None or not self._awaits_events):
            self._set_click_time(pair, impression, impression.time)
        else:
            self._set_click_time(pair, impression, None)

    def _set_click_time(self, pair: _UserItem, impression: _Impression, time: int | None) -> None:
        """Sets an impression's click time, and retracts the one that was counted before."""
        for moment, sign in ((impression.clicked_at, -1), (time, 1)) if time != impression.clicked_at else ():
            if moment is not None:
                self._count(Exposure(pair.user_id, pair.item_id, moment, CLICKED, sign))
        impression.clicked_at = time


def _impression_of(row: Mapping[str, Any]) -> _Impression:
    position = MAX_TIME if row.get("position") is None else row["position"]
    return _Impression(row["timestamp"], position, row["key"], row.get("label") == 1)
