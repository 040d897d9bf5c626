"""Live exposures: impressions and clicks paired as they arrive, in either order, as a run pairs them."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from seqrank.features.repeats import Seen
from seqrank.features.seam import Seam, Terms
from seqrank.features.timeline import CLICKED, SHOWN

Count = Callable[[str, int, int, int], None]  # an item id, a time, a kind, and +1 or -1
Pair = tuple[str, str]  # a user and an item


@dataclass(slots=True)
class _Slot:
    time: int
    key: int
    labelled: bool  # as clicked
    credited: bool = False  # with a click event
    counted_at: int | None = None


class Attributor:
    def __init__(self, terms: Terms, seam: Seam, count: Count) -> None:
        self._terms, self._seen = terms, Seen(seam.impressions)
        self._slots: dict[Pair, list[_Slot]] = defaultdict(list)
        self._orphans: dict[Pair, list[int]] = defaultdict(list)  # clicks that no impression explains yet
        self._newest, self._sweep_at = 0, 10_000

        # The log's last rows are in the counters already: they only set the scene.
        self._count: Count = lambda *counted: None
        self._awaits_events = False
        for row in seam.last_impressions.to_pylist():
            self._open(row)
        for row in seam.last_clicks.to_pylist():
            self.event(row)
        # A run dates a labelled click by its event, if there is one. Where there usually is, wait for it.
        credited = [slot.credited for slots in self._slots.values() for slot in slots if slot.labelled]
        self._count, self._awaits_events = count, 2 * sum(credited) >= len(credited)

    def impression(self, row: Mapping[str, Any]) -> None:
        if self._seen.add(row["key"], row["timestamp"]):
            self._count(row["item_id"], row["timestamp"], SHOWN, 1)
            self._open(row)
        elif row.get("label") == 1:  # reported again, now as clicked
            slots = self._slots.get((row["user_id"], row["item_id"]), ())
            for slot in (each for each in slots if each.key == row["key"] and each.counted_at is None):
                slot.labelled = True
                if not self._awaits_events:
                    self._date(row["item_id"], slot, slot.time)

    def event(self, row: Mapping[str, Any]) -> None:
        """For an event that is new."""
        if self._terms.clicks is not None and row["behavior"] not in self._terms.clicks:
            return
        pair, time = (row["user_id"], row["item_id"]), row["timestamp"]
        self._advance(time)
        earlier = [slot for slot in self._slots.get(pair, ()) if 0 <= time - slot.time <= self._terms.window]
        if earlier:
            self._credit(pair[1], max(earlier, key=lambda slot: slot.time), time)
        else:
            self._orphans[pair].append(time)

    def _open(self, row: Mapping[str, Any]) -> None:
        pair, time = (row["user_id"], row["item_id"]), row["timestamp"]
        if row.get("label") == 0:
            return
        self._advance(time)
        self._slots[pair].append(slot := _Slot(time, row["key"], row.get("label") == 1))
        window = self._terms.window
        for click in sorted(each for each in self._orphans.get(pair, ()) if 0 <= each - time <= window):
            self._orphans[pair].remove(click)
            self._credit(pair[1], slot, click)
        if slot.labelled and not slot.credited and not self._awaits_events:
            self._date(pair[1], slot, time)

    def _credit(self, item_id: str, slot: _Slot, time: int) -> None:
        if not slot.credited or slot.counted_at is None or time < slot.counted_at:
            slot.credited = True
            self._date(item_id, slot, time)

    def _date(self, item_id: str, slot: _Slot, time: int) -> None:
        """An impression has one click at most, so a better date replaces the one before."""
        if slot.counted_at is not None:
            self._count(item_id, slot.counted_at, CLICKED, -1)
        self._count(item_id, time, CLICKED, 1)
        slot.counted_at = time

    def _advance(self, time: int) -> None:
        """Forgets what is two windows old. A pair that arrives further apart is made by the next run."""
        self._newest = max(self._newest, time)
        if len(self._slots) + len(self._orphans) < self._sweep_at:
            return
        oldest = self._newest - 2 * self._terms.window
        slots = {pair: [s for s in each if s.time >= oldest] for pair, each in self._slots.items()}
        orphans = {pair: [t for t in each if t >= oldest] for pair, each in self._orphans.items()}
        self._slots = defaultdict(list, {pair: each for pair, each in slots.items() if each})
        self._orphans = defaultdict(list, {pair: each for pair, each in orphans.items() if each})
        self._sweep_at = max(10_000, 2 * (len(self._slots) + len(self._orphans)))
