"""Point-in-time readings of the item counters, from a stream that is stored in stretches of time."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from seqrank.core.clock import MAX_TIME, MIN_TIME
from seqrank.features.counters.decayed import Counters, CounterValues
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Stream


@dataclass(frozen=True)
class CounterCheckpoint:
    time: int
    counters: Counters  # of all that happened before it


class CounterHistory:
    """It replays from the latest known state: a stored checkpoint, or where the last reading began.

    Training moves forward in time, so each block of requests replays little more than its own span.
    """

    def __init__(
        self,
        edges: Array,
        stretch: Callable[[int], Stream],
        checkpoints: list[CounterCheckpoint],
        visible: Callable[[Array], Array] = lambda cuts: cuts,
    ) -> None:
        """`edges` are the times between the stretches. One of the checkpoints must be at MIN_TIME.

        `visible` gives, for each request's cut, the time before which the counters have taken rows in.
        """
        self._visible = visible
        self._edges, self._stretch, self._checkpoints = edges, stretch, checkpoints
        self._cursor = checkpoints[0]

    def before(self, time: int) -> Counters:
        known = (each for each in (self._cursor, *self._checkpoints) if each.time <= max(time, MIN_TIME))
        start = max(known, key=lambda each: each.time)
        counters = deepcopy(start.counters)
        for _, stream in self._between(start.time, time):
            counters.add(stream)
        return counters

    def read(self, cuts: Array, offsets: Array, items: Array) -> CounterValues:
        """What each request's candidates had counted before its cut."""
        readings = CounterValues.blank(len(cuts), len(items), len(self._cursor.counters.kinds))
        if not len(cuts):
            return readings
        cuts = self._visible(cuts)
        order = np.argsort(cuts, kind="stable")
        first, last, stretch_of = cuts[order[0]], cuts[order[-1]], self._stretch_of(cuts[order])
        counters = self.before(first)
        self._cursor = CounterCheckpoint(first, deepcopy(counters))
        for number, stream in self._between(first, last):
            if len(own := order[slice(*np.searchsorted(stretch_of, [number, number + 1]))]):
                counters.fill(readings, stream, own, cuts, offsets, items)
                stream = stream.between(cuts[own[-1]], MAX_TIME)
            counters.add(stream)
        return readings

    def watermarks(self, cuts: Array) -> Array:
        """The newest time before each cut, or MIN_TIME."""
        cuts = self._visible(cuts)
        marks, stretch_of = np.full(len(cuts), MIN_TIME), self._stretch_of(cuts)
        for number in range(stretch_of.max(initial=0), -1, -1):
            if len(asked := np.flatnonzero((marks == MIN_TIME) & (stretch_of >= number))):
                times = self._stretch(number).time
                earlier = np.searchsorted(times, cuts[asked])
                marks[asked[earlier > 0]] = times[earlier[earlier > 0] - 1]
        return marks

    def _stretch_of(self, times: Array) -> Array:
        return np.searchsorted(self._edges, times, side="right")

    def _between(self, start: int, stop: int) -> Iterator[tuple[int, Stream]]:
        first, last = self._stretch_of(np.array([start, stop]))
        return ((number, self._stretch(number).between(start, stop)) for number in range(first, last + 1))
