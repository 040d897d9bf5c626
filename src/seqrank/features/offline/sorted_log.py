"""Reads the sorted copy of the log, which is stored twice: in shards of users and in time partitions.

It is derived data, and can always be rebuilt from the log.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrank.core.clock import MAX_TIME, MIN_TIME
from seqrank.core.config.features import SimilarityConfig
from seqrank.core.documents import Document, digest
from seqrank.core.executor import Executor
from seqrank.core.storage.folder import Folder
from seqrank.features.contract import Contract, ObjectiveSpec, StateSpec
from seqrank.features.counters.decayed import (
    UNCOUNTED,
    Counters,
    activity_channels,
    behavior_kinds,
    exposure_channels,
)
from seqrank.features.counters.late_rows import LateCounterHistory, StreamArrivals, late_clock
from seqrank.features.counters.live_user_limits import TIME, USER, StreamTail
from seqrank.features.counters.point_in_time import CounterCheckpoint, CounterHistory
from seqrank.features.counters.user_limits import QUORUM, QuorumClock
from seqrank.features.data import arrays
from seqrank.features.data.arrays import Array
from seqrank.features.data.shard_slices import Reach, join, slice_shard
from seqrank.features.data.tables import (
    CLICKED,
    Events,
    FirstInteractions,
    GlobalTables,
    Shard,
    Stream,
    StreamUsers,
    Timeline,
    UserKeys,
)
from seqrank.features.similarity.snapshot import Similarity, build_snapshots
from seqrank.features.similarity.tastes import Tastes

# The kind of an activity is its behaviour, and that of an exposure SHOWN or CLICKED.
StreamName = Literal["activity", "exposures"]
STREAMS: tuple[StreamName, ...] = ("activity", "exposures")
# How many of the newest rows and time partitions a service gets, to recognise late rows that repeat them.
TAIL_ROWS, TAIL_PARTITIONS = 2_000_000, 2
KEPT = "kept"  # the folder of checkpoints and snapshots


class SortedLogInfo(Document):
    FILE: ClassVar[str] = "extent.json"

    shards: int
    edges: list[int]  # the times between the time partitions
    has_exposures: bool
    has_links: bool = False  # whether users have copies of visitors' rows
    history_only: list[str] = []  # the behaviours that are no targets by default
    clocks: dict[StreamName, int]  # where each stream ends, by `user_limits.crowd_end`
    # How many users it takes to advance each clock after that time.
    quorums: dict[StreamName, int] = dict.fromkeys(STREAMS, QUORUM)
    objectives: tuple[ObjectiveSpec, ...] = ()
    # Only in a log with late rows: for each time partition, when it and all earlier ones had arrived in full.
    complete_at: list[int] = []

    @property
    def watermark(self) -> int:
        return self.clocks["activity"]

    @property
    def labelled_until(self) -> int:
        """The time of the newest event for which the window of every objective has passed."""
        return min((self.watermark - each.window for each in self.objectives), default=MAX_TIME)

    @property
    def end(self) -> int:
        """The first moment after both streams' clocks. Only outlying rows of a few users are later."""
        return max(self.clocks.values()) + 1


@dataclass(frozen=True)
class SortedLog:
    """A handle on a sorted log. It loads files on demand, and pickles as its location and summary."""

    folder: Folder
    extent: SortedLogInfo

    @classmethod
    def open(cls, folder: Folder) -> SortedLog:
        return cls(folder, SortedLogInfo.load(folder.local(SortedLogInfo.FILE).parent))

    def __reduce__(self) -> tuple[Any, ...]:
        return SortedLog, (self.folder, self.extent)

    @cached_property
    def site(self) -> GlobalTables:
        return arrays.load(GlobalTables, self.folder / "site")

    @property
    def shards(self) -> range:
        return range(self.extent.shards)

    @property
    def time_partitions(self) -> range:
        return range(len(self.extent.edges) + 1)

    def shard(self, shard: int) -> Shard:
        return arrays.load(Shard, self.folder / f"shards/{shard}")

    def timeline(self, shard: int) -> Timeline:
        return self.with_global_tables(self.shard(shard))

    def with_global_tables(self, shard: Shard) -> Timeline:
        """Returns the shard together with the global tables."""
        return Timeline(**vars(self.site), **vars(shard), end=self.extent.end)

    def timeline_of(self, user_ids: pa.ChunkedArray, since: int, contract: Contract) -> Timeline:
        """Returns the data that these users' requests need, for requests from `since` on."""
        if self.extent.shards == 1:
            return self.timeline(0)
        wanted, parts = pc.unique(user_ids), []
        history, exposures = Reach(since, contract.events_read), Reach(since, contract.user_exposures)
        for whole in map(self.shard, self.shards):
            users = np.flatnonzero(pc.is_in(whole.users.ids["id"], wanted))
            parts.append(slice_shard(whole, users, history, exposures, users[:0]).shard)
        return self.with_global_tables(join(parts))

    def first_interactions(self, shard: int) -> FirstInteractions:
        return arrays.load(FirstInteractions, self.folder / f"shards/{shard}", "touches.")

    def stream(self, name: StreamName, partition: int) -> Stream:
        return arrays.load(Stream, self.folder / f"{name}/{partition}")

    def arrived_before(self, name: StreamName, partition: int, cut: int) -> Stream:
        """Returns the rows that arrived before a time, each with its time of arrival, in any order."""
        stream = self.stream(name, partition)
        if not self.extent.complete_at:
            return stream.between(MIN_TIME, cut)
        rows = np.flatnonzero((known := self._arrivals(name, partition).known) < cut)
        return Stream(stream.item[rows], known[rows], stream.kind[rows])

    def counter_history(self, name: StreamName, spec: StateSpec) -> CounterHistory:
        checkpoints, stored = [CounterCheckpoint(MIN_TIME, _no_counts(name, spec))], f"{name}-{spec.version}"
        if stored in self._kept:
            checkpoints.append(arrays.load(CounterCheckpoint, self.folder / f"{KEPT}/{stored}"))
        edges = np.array(self.extent.edges, np.int64)
        partition = partial(self._counted, name, spec)

        def visible(cuts: Array) -> Array:
            return self._clock(name, cuts) + 1 if spec.bounded else cuts

        if not self.extent.complete_at:
            return CounterHistory(edges, partition, checkpoints, visible)
        changes = partial(self._late_changes, name, spec)
        return LateCounterHistory(edges, partition, checkpoints, visible, changes, self.extent.complete_at)

    def counted_events(self, start: int, stop: int) -> Iterator[Array]:
        """Yields the events of a time range that count, as [5, rows] arrays.

        A column is an item, a time, a time of arrival, a weight and a user's key. An event that lost its
        place in its user's quota comes again, with the weight -1.
        """
        first, last = np.searchsorted(self.extent.edges, [start, stop], side="right")
        for partition in range(first, last + 1):
            stream, users = self.stream("activity", partition), self._stream_users("activity", partition)
            rows = np.arange(*np.searchsorted(stream.time, [start, stop]))
            changes = [(rows[users.counted[rows]], stream.time, 1)]
            if self.extent.complete_at:
                known, displaced = vars(self._arrivals("activity", partition)).values()
                changes = [(rows, known, 1), (rows[displaced[rows] < MAX_TIME], displaced, -1)]
            for own, known, weight in changes:
                weights = np.full(len(own), weight)
                yield np.stack([stream.item[own], stream.time[own], known[own], weights, users.user[own]])

    def tail(self, name: StreamName) -> StreamTail:
        """Returns the stream's newest rows, from which a service continues."""
        columns: list[Array] = []
        for partition in self.time_partitions[-TAIL_PARTITIONS:]:
            stream, users = self.stream(name, partition), self._stream_users(name, partition)
            parts = (users.user, stream.time, users.key, stream.item, stream.kind, users.counted)
            columns.append(np.column_stack([each[-TAIL_ROWS:] for each in parts]))
        rows, clock = np.concatenate(columns)[-TAIL_ROWS:], self.extent.clocks[name]
        counted = rows[rows[:, -1] > 0, :-1]
        by_user = counted[np.argsort(counted[:, USER], kind="stable")]
        return StreamTail(clock, by_user, rows[rows[:, TIME] > clock, :-1])

    def _clock(self, name: StreamName, cuts: Array) -> Array:
        """Returns the site's clock just before each cut-off time. After the log's end it is at least that
        end.
        """
        end, clock_times = self.extent.clocks[name], np.empty(len(cuts), np.int64)
        for chosen, quorum in ((cuts <= end, QUORUM), (cuts > end, self.extent.quorums[name])):
            if len(order := np.flatnonzero(chosen)):
                order = order[np.argsort(cuts[order], kind="stable")]
                clock_times[order] = self._advance(name, quorum, cuts[order])
        return np.where(cuts > end, np.maximum(clock_times, end), clock_times)

    def _advance(self, name: StreamName, quorum: int, cuts: Array) -> Array:
        """Advances the clock to each sorted cut-off. One earlier partition is enough to initialise it."""
        if self.extent.complete_at:
            return late_clock(
                np.array(self.extent.edges, np.int64), partial(self._late_ticks, name), quorum, cuts
            )
        clock = QuorumClock(quorum)
        partition_of, clock_times = np.searchsorted(self.extent.edges, cuts, side="right"), []
        for partition in range(max(partition_of[0] - 1, 0), partition_of[-1] + 1):
            stream, user = self.stream(name, partition), self._stream_users(name, partition).user
            moving = stream.kind != CLICKED if name == "exposures" else slice(None)
            own = np.append(cuts[partition_of == partition], MAX_TIME)
            clock_times.append(clock.advance(user[moving], stream.time[moving], own)[:-1])
        return np.concatenate(clock_times)

    def _late_ticks(self, name: StreamName, partition: int) -> Array:
        """Returns the user, time and time of arrival of each row that moves the clock."""
        stream, user = self.stream(name, partition), self._stream_users(name, partition).user
        ticks = np.stack([user, stream.time, self._arrivals(name, partition).known])
        return ticks[:, stream.kind != CLICKED] if name == "exposures" else ticks

    def _late_changes(self, name: StreamName, spec: StateSpec, partition: int) -> Array:
        arrivals = self._arrivals(name, partition)
        if not spec.bounded:
            arrivals = replace(arrivals, displaced=np.full_like(arrivals.known, MAX_TIME))
        return arrivals.changes(self._counted(name, spec.model_copy(update={"bounded": False}), partition))

    def _arrivals(self, name: StreamName, partition: int) -> StreamArrivals:
        return arrays.load(StreamArrivals, self.folder / f"{name}-arrivals/{partition}")

    def _stream_users(self, name: StreamName, partition: int) -> StreamUsers:
        return arrays.load(StreamUsers, self.folder / f"{name}-actors/{partition}")

    def keep_checkpoint(self, executor: Executor, name: StreamName, spec: StateSpec, time: int) -> None:
        """Stores the counters of the partitions that end by `time`, so that no reader replays them."""

        def count(partition: int) -> Counters:
            counters = _no_counts(name, spec)
            counters.add(self._counted(name, spec, partition))
            return counters

        complete = zip(self.extent.edges, self.extent.complete_at or self.extent.edges, strict=False)
        if edges := [edge for edge, arrived in complete if max(edge, arrived) <= time]:
            merged = reduce(Counters.merge, executor.map(count, range(len(edges))))
            arrays.store(CounterCheckpoint(edges[-1], merged), self.folder / f"{KEPT}/{name}-{spec.version}")

    def similarity(self, cut: int, config: SimilarityConfig) -> Similarity:
        """Loads the snapshot for this cut-off time, or builds it from every shard if it was not stored."""
        if (stored := f"similarity-{digest(config)}-{cut}") in self._kept:
            return arrays.load(Similarity, self.folder / f"{KEPT}/{stored}")
        (built,) = self._build_snapshots(Executor(), [cut], config)
        return built

    def keep_snapshots(
        self, executor: Executor, cuts: Sequence[int], config: SimilarityConfig
    ) -> Iterator[int]:
        """Builds and stores a snapshot for each cut-off time, and yields each time as it is done."""
        for built in self._build_snapshots(executor, cuts, config):
            arrays.store(built, self.folder / f"{KEPT}/similarity-{digest(config)}-{built.cut}")
            yield built.cut

    def _build_snapshots(
        self, executor: Executor, cuts: Sequence[int], config: SimilarityConfig
    ) -> Iterator[Similarity]:
        passes: list[tuple[Callable[[int], FirstInteractions], Sequence[int]]] = [
            (self.first_interactions, cuts)
        ]
        if self.extent.complete_at:
            # A late row lands in the middle of its user's sequence, so the cuts cannot share the sequences.
            passes = [
                (partial(self._arrived_interactions, cut, len(self.site.first_seen)), [cut]) for cut in cuts
            ]
        for interactions, together in passes:
            for built in build_snapshots(executor, interactions, self.shards, self.site, together, config):
                if self.extent.has_exposures:
                    own = partial(self._tastes, interactions, built.coarse, built.cut)
                    built = replace(
                        built, tastes=executor.map_reduce(own, self.shards, Tastes.joined).centred()
                    )
                yield built

    def _tastes(
        self, interactions: Callable[[int], FirstInteractions], vectors: Array, cut: int, shard: int
    ) -> Tastes:
        keys = arrays.load(UserKeys, self.folder / f"shards/{shard}", "user_keys.").key
        if self.extent.has_links:
            interactions = partial(self._arrived_interactions, cut, len(self.site.first_seen), linked=True)
        return Tastes.of(interactions(shard), keys, vectors, cut)

    def _arrived_interactions(
        self, cut: int, items: int, shard: int, linked: bool = False
    ) -> FirstInteractions:
        return FirstInteractions.arrived_before(
            arrays.load(Events, self.folder / f"shards/{shard}", "events."), items, cut, linked
        )

    @property
    def _kept(self) -> list[str]:
        return (self.folder / KEPT).names()

    def _counted(self, name: StreamName, spec: StateSpec, partition: int) -> Stream:
        stream = self.stream(name, partition)
        kind = stream.kind
        if name == "activity":
            kind = behavior_kinds(spec, self.site.behaviors["name"].to_pylist())[kind]
        if spec.bounded:
            kind = np.where(self._stream_users(name, partition).counted, kind, np.int32(UNCOUNTED))
        return replace(stream, kind=kind)


def _no_counts(name: StreamName, spec: StateSpec) -> Counters:
    return Counters.empty(activity_channels(spec) if name == "activity" else exposure_channels(spec))
