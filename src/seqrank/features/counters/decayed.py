"""Exponentially decayed item counters.

A channel is one counter per item, for one kind of row and one half-life.

They hold constant state per item and do not depend on the order of arrival, so one update serves both a
replay of the log and live events.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from seqrank.core.clock import DAY, HOUR, MAX_TIME, MIN_TIME
from seqrank.features.contract import StateSpec
from seqrank.features.data.arrays import Array, grown
from seqrank.features.data.tables import CLICKED, SHOWN, SLATE_UNIT, Stream

ANY = -1  # a channel that counts every kind
SLATE_SHARE = -4  # a channel in which a SHOWN row counts as 1 / the size of its slate
MIN_SLATE = 5  # a shorter one counts as this long, so that one row never weighs as much as many
UNCOUNTED = -2  # the kind of a row past its user's quota, which updates only the item's first and last times
RETRACTED = -3  # a row of kind `RETRACTED - k` takes back one of kind k
FOREVER = float("inf")
BEHAVIOR_HALF_LIVES = (24, FOREVER)
MAX_EXPOSURE_LAG = 7 * DAY
EMPTY_STREAM = Stream(np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros(0, np.int32))


class CounterValues(NamedTuple):
    """The counters' values for R requests with M candidates in all, decayed to each request's watermark."""

    counts: Array  # [M, channels]
    ages: Array  # [M, 2] ms since the item's first and last event; -1 when it has none
    totals: Array  # [R, channels] over the whole site
    watermark: Array  # [R]

    @classmethod
    def blank(cls, requests: int, candidates: int, channels: int) -> CounterValues:
        return cls(
            np.zeros((candidates, channels), np.float32),
            np.full((candidates, 2), -1, np.float32),
            np.zeros((requests, channels), np.float32),
            np.zeros(requests, np.int64),
        )


@dataclass
class Counters:
    """The counters of all items.

    Row 0 is for the whole site, and row i + 1 for item i. A row's counts are decayed to its `last` time.
    """

    kinds: Array  # [channels]
    rates: Array  # [distinct half-lives] decay per ms
    rate_of: Array  # [channels] an index into `rates`
    counts: Array  # [rows, channels]
    first: Array  # [rows]
    last: Array  # [rows]

    @classmethod
    def empty(cls, channels: Sequence[tuple[int, float]]) -> Self:
        """Returns counters with no items. Each channel is a kind and a half-life in hours."""
        rates, rate_of = np.unique([np.log(2) / (hours * HOUR) for _, hours in channels], return_inverse=True)
        kinds = np.array([kind for kind, _ in channels], np.int32)
        return cls(
            kinds, rates, rate_of, np.zeros((1, len(channels))), np.full(1, MAX_TIME), np.full(1, MIN_TIME)
        )

    @property
    def watermark(self) -> int:
        return int(self.last[0])

    def add(self, stream: Stream) -> None:
        self.replay(stream, np.full(1, MAX_TIME), np.zeros(2, np.int64), EMPTY_STREAM.item)

    def read(self, items: Array) -> CounterValues:
        """Returns the items' current values."""
        return self.replay(EMPTY_STREAM, np.full(1, MAX_TIME), np.array([0, len(items)]), items)

    def replay(self, stream: Stream, cuts: Array, offsets: Array, items: Array) -> CounterValues:
        """Adds the stream up to the last cut-off time, and reads each request's candidates at its own."""
        values = CounterValues.blank(len(cuts), len(items), len(self.kinds))
        self.fill(values, stream, np.argsort(cuts, kind="stable"), cuts, offsets, items)
        return values

    def fill(
        self,
        values: CounterValues,
        stream: Stream,
        order: Array,
        cuts: Array,
        offsets: Array,
        items: Array,
        due: Array | None = None,
    ) -> None:
        """Like `replay`, but writes only the requests in `order`, which must be sorted by cut-off time.

        If the rows are sorted by `due`, that is compared with the cut-offs in place of their times.
        """
        if len(stream.item):
            self._grow(int(stream.item.max()) + 2)
        state = (self.kinds, self.rates, self.rate_of, self.counts, self.first, self.last)
        rows = (stream.item, stream.time, stream.kind, stream.time if due is None else due)
        _replay(state, rows, order, cuts, offsets, items, tuple(values))

    def merge(self, other: Counters) -> Counters:
        """Adds what other counters with the same channels have counted."""
        self._grow(len(other.last))
        rows = np.flatnonzero(other.last > MIN_TIME)
        last, rates = np.maximum(self.last[rows], other.last[rows]), self.rates[self.rate_of]
        self.counts[rows] = sum(
            each.counts[rows] * np.exp((each.last[rows] - last)[:, None] * rates) for each in (self, other)
        )
        self.first[rows], self.last[rows] = np.minimum(self.first[rows], other.first[rows]), last
        return self

    def _grow(self, rows: int) -> None:
        self.counts = grown(self.counts, rows)
        self.first, self.last = grown(self.first, rows, MAX_TIME), grown(self.last, rows, MIN_TIME)


def activity_channels(spec: StateSpec) -> list[tuple[int, float]]:
    """Returns the channels for events. A behaviour's kind is its index in `counted_behaviors`."""
    overall = [(ANY, hours) for hours in (*spec.half_lives_hours, FOREVER)]
    kinds = range(len(spec.counted_behaviors))
    return overall + [(kind, hours) for kind in kinds for hours in BEHAVIOR_HALF_LIVES]


def exposure_channels(spec: StateSpec) -> list[tuple[int, float]]:
    kinds = (SHOWN, CLICKED, SLATE_SHARE) if spec.bounded else (SHOWN, CLICKED)  # format 1 has two
    return [(kind, hours) for kind in kinds for hours in spec.exposure_half_lives_hours]


def behavior_kinds(spec: StateSpec, names: Sequence[str]) -> Array:
    """Returns each behaviour's kind. Those without their own counters share one extra kind."""
    counted = spec.counted_behaviors
    return np.array([counted.index(name) if name in counted else len(counted) for name in names], np.int32)


@njit(cache=True, nogil=True)
def _replay(
    state: tuple[Array, ...],
    stream: tuple[Array, ...],
    order: Array,
    cuts: Array,
    offsets: Array,
    items: Array,
    values: tuple[Array, ...],
) -> None:
    kinds, rates, rate_of, counts, first, last = state
    event_item, event_time, event_kind, event_due = stream
    out_counts, out_ages, out_totals, out_watermark = values
    decay = np.empty(len(rates))
    done = 0
    for request in order:
        while done < len(event_time) and event_due[done] < cuts[request]:
            time, kind, weight = event_time[done], event_kind[done], 1.0
            if kind <= RETRACTED:
                kind, weight = RETRACTED - kind, -1.0
            slate = max(kind, 0) // SLATE_UNIT
            kind -= slate * SLATE_UNIT
            for row in (0, event_item[done] + 1):
                late = time < last[row]
                for k in range(len(rates)):
                    decay[k] = np.exp(-rates[k] * abs(time - last[row]))
                for c in range(len(kinds)):
                    hit = weight if kinds[c] == kind or (kinds[c] == ANY and kind != UNCOUNTED) else 0.0
                    hit = weight / max(slate, MIN_SLATE) if slate and kinds[c] == SLATE_SHARE else hit
                    factor = decay[rate_of[c]]
                    counts[row, c] = counts[row, c] + hit * factor if late else counts[row, c] * factor + hit
                if weight < 0:  # rounding must leave no negative count
                    for c in range(len(kinds)):
                        counts[row, c] = max(counts[row, c], 0.0)
                first[row], last[row] = min(first[row], time), max(last[row], time)
            done += 1

        watermark = out_watermark[request] = last[0]
        for c in range(len(kinds)):
            out_totals[request, c] = counts[0, c]
        for m in range(offsets[request], offsets[request + 1]):
            row = items[m] + 1
            if row < len(last) and last[row] > MIN_TIME:
                for k in range(len(rates)):
                    decay[k] = np.exp(-min(rates[k] * (watermark - last[row]), 50.0))
                for c in range(len(kinds)):
                    out_counts[m, c] = counts[row, c] * decay[rate_of[c]]
                out_ages[m, 0], out_ages[m, 1] = watermark - first[row], watermark - last[row]
