"""Live exposures: impressions and clicks paired as they arrive, in any order.

It gives the result of the query in ingest/labels/attribution.py, which a property test holds it to.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from seqrank.core.clock import MAX_TIME
from seqrank.features.data.tables import CLICKED, SHOWN
from seqrank.features.online.seen_keys import SeenKeys
from seqrank.features.online.stream_bootstrap import ParsingRules, StreamBootstrap

_TIME = attrgetter("time")


class Exposure(NamedTuple):
    user_id: str
    item_id: str
    time: int
    kind: int
    sign: int  # -1 takes an earlier one back


@dataclass(slots=True)
class _Slot:
    """An impression that may have been clicked. Of several at one time, a click goes to the first."""

    time: int
    position: int
    key: int
    labelled: bool  # as clicked
    clicked_at: int | None = None  # as the counters have it


_ORDER = attrgetter("time", "position", "key")


@dataclass(slots=True)
class _Pair:
    """Of one user and one item, each list in order."""

    user_id: str
    item_id: str
    slots: list[_Slot] = field(default_factory=list)
    clicks: list[int] = field(default_factory=list)


class ClickAttributor:
    def __init__(
        self, terms: ParsingRules, bootstrap: StreamBootstrap, count: Callable[[Exposure], None]
    ) -> None:
        self._clicks, self._window, self._seen = terms.clicks, terms.window, SeenKeys(bootstrap.impressions)
        self._pairs: dict[tuple[str, str], _Pair] = {}
        self._remembered_from, self._sweep_at = bootstrap.activity.clock - 2 * terms.window, 10_000

        # The log's last rows are in the counters already: they only set the scene.
        self._count: Callable[[Exposure], None] = lambda exposure: None
        self._awaits_events = True
        for row in bootstrap.last_impressions.to_pylist():
            self._open(row)
        for row in bootstrap.last_clicks.to_pylist():
            self.event(row)
        # A run dates a labelled click by its event, if there is one. Where there usually is, wait for it.
        labelled = [slot for pair in self._pairs.values() for slot in pair.slots if slot.labelled]
        undated = [slot for slot in labelled if slot.clicked_at is None]
        for slot in undated:
            slot.clicked_at = slot.time
        self._count, self._awaits_events = count, 2 * len(undated) <= len(labelled)

    def impression(self, row: Mapping[str, Any]) -> None:
        if self._seen.add(row["key"], row["timestamp"]):
            self._count(Exposure(row["user_id"], row["item_id"], row["timestamp"], SHOWN, 1))
            self._open(row)
        elif row.get("label") is not None and row["timestamp"] >= self._remembered_from:
            self._relabel(row)

    def event(self, row: Mapping[str, Any]) -> None:
        """For an event that is new."""
        if self._clicks is None or row["behavior"] in self._clicks:
            insort((pair := self._pair(row)).clicks, row["timestamp"])
            if place := bisect_right(pair.slots, row["timestamp"], key=_TIME):
                self._settle(pair, bisect_left(pair.slots, pair.slots[place - 1].time, key=_TIME))

    def forget_before(self, clock: int) -> None:
        """Forgets what is two windows old. A pair that arrives further apart is made by the next run."""
        if len(self._pairs) < self._sweep_at:
            return
        self._remembered_from = oldest = clock - 2 * self._window
        for pair in self._pairs.values():
            del pair.slots[: bisect_left(pair.slots, oldest, key=_TIME)]
            del pair.clicks[: bisect_left(pair.clicks, oldest)]
        self._pairs = {ids: pair for ids, pair in self._pairs.items() if pair.slots or pair.clicks}
        self._sweep_at = max(10_000, 2 * len(self._pairs))

    def _pair(self, row: Mapping[str, Any]) -> _Pair:
        ids = row["user_id"], row["item_id"]
        return self._pairs.get(ids) or self._pairs.setdefault(ids, _Pair(*ids))

    def _open(self, row: Mapping[str, Any]) -> None:
        if row.get("label") != 0:
            pair, slot = self._pair(row), _slot_of(row)
            pair.slots.insert(place := bisect_left(pair.slots, _ORDER(slot), key=_ORDER), slot)
            self._settle_around(pair, place)

    def _relabel(self, row: Mapping[str, Any]) -> None:
        """Of an impression that is reported again, a click replaces no click, which replaces no label."""
        pair, order = self._pair(row), _ORDER(_slot_of(row))
        place = bisect_left(pair.slots, order, key=_ORDER)
        if place == len(pair.slots) or _ORDER(slot := pair.slots[place]) != order:
            self._open(row)
        elif row["label"]:
            slot.labelled = True
            self._settle(pair, place)
        elif not slot.labelled:
            self._date(pair, pair.slots.pop(place), None)
            self._settle_around(pair, place)

    def _settle_around(self, pair: _Pair, place: int) -> None:
        """A slot that came or went can take clicks from the one before it, or from one at its own time."""
        before = [bisect_left(pair.slots, pair.slots[place - 1].time, key=_TIME)] if place else []
        for each in (*before, *range(place, min(place + 2, len(pair.slots)))):
            self._settle(pair, each)

    def _settle(self, pair: _Pair, place: int) -> None:
        """Dates a slot by the first click between it and the next, within the window."""
        slots, slot = pair.slots, pair.slots[place]
        following, first = bisect_right(slots, slot.time, key=_TIME), bisect_left(pair.clicks, slot.time)
        until = min(
            slots[following].time if following < len(slots) else MAX_TIME, slot.time + self._window + 1
        )
        is_first = not place or slots[place - 1].time < slot.time
        if is_first and first < len(pair.clicks) and pair.clicks[first] < until:
            self._date(pair, slot, pair.clicks[first])
        elif slot.labelled and (slot.clicked_at is not None or not self._awaits_events):
            self._date(pair, slot, slot.time)
        else:
            self._date(pair, slot, None)

    def _date(self, pair: _Pair, slot: _Slot, time: int | None) -> None:
        for moment, sign in ((slot.clicked_at, -1), (time, 1)) if time != slot.clicked_at else ():
            if moment is not None:
                self._count(Exposure(pair.user_id, pair.item_id, moment, CLICKED, sign))
        slot.clicked_at = time


def _slot_of(row: Mapping[str, Any]) -> _Slot:
    position = MAX_TIME if row.get("position") is None else row["position"]
    return _Slot(row["timestamp"], position, row["key"], row.get("label") == 1)
