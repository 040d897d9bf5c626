"""Reads the item counters as they were at past times, by replaying a stream's time partitions."""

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
    """Computes past values of the counters.

    It replays from the nearest earlier state: a stored checkpoint, or the start of the previous read.
    Training moves forward in time, so each block of requests replays little more than its own time span.
    """

    def __init__(
        self,
        edges: Array,
        partition: Callable[[int], Stream],
        checkpoints: list[CounterCheckpoint],
        visible: Callable[[Array], Array] = lambda cuts: cuts,
    ) -> None:
        """`edges` are the times between the partitions. One of the checkpoints must be at MIN_TIME.

        `visible` maps each request's cut-off time to the time before which rows have reached the counters.
        """
        self._visible = visible
        self._edges, self._partition, self._checkpoints = edges, partition, checkpoints
        self._cursor = checkpoints[0]

    def before(self, time: int) -> Counters:
        """Returns counters that hold every row strictly before `time`."""
        known = (each for each in (self._cursor, *self._checkpoints) if each.time <= max(time, MIN_TIME))
        start = max(known, key=lambda each: each.time)
        counters = deepcopy(start.counters)
        for _, stream in self._between(start.time, time):
            counters.add(stream)
        return counters

    def read(self, cuts: Array, offsets: Array, items: Array) -> CounterValues:
        """Returns the values of each request's candidates, from the rows before its cut-off time."""
        values = CounterValues.blank(len(cuts), len(items), len(self._cursor.counters.kinds))
        if not len(cuts):
            return values
        cuts = self._visible(cuts)
        order = np.argsort(cuts, kind="stable")
        first, last, partition_of = cuts[order[0]], cuts[order[-1]], self._partition_of(cuts[order])
        counters = self.before(first)
        self._cursor = CounterCheckpoint(first, deepcopy(counters))
        for number, stream in self._between(first, last):
            if len(own := order[slice(*np.searchsorted(partition_of, [number, number + 1]))]):
                counters.fill(values, stream, own, cuts, offsets, items)
                stream = stream.between(cuts[own[-1]], MAX_TIME)
            counters.add(stream)
        return values

    def watermarks(self, cuts: Array) -> Array:
        """Returns the time of the newest row before each cut-off time, or MIN_TIME if there is none."""
        cuts = self._visible(cuts)
        marks, partition_of = np.full(len(cuts), MIN_TIME), self._partition_of(cuts)
        for number in range(partition_of.max(initial=0), -1, -1):
            if len(unresolved := np.flatnonzero((marks == MIN_TIME) & (partition_of >= number))):
                times = self._partition(number).time
                earlier = np.searchsorted(times, cuts[unresolved])
                marks[unresolved[earlier > 0]] = times[earlier[earlier > 0] - 1]
        return marks

    def _partition_of(self, times: Array) -> Array:
        return np.searchsorted(self._edges, times, side="right")

    def _between(self, start: int, stop: int) -> Iterator[tuple[int, Stream]]:
        first, last = self._partition_of(np.array([start, stop]))
        return ((number, self._partition(number).between(start, stop)) for number in range(first, last + 1))
