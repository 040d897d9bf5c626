"""The whole log, sorted twice: in shards of users, and in stretches of time. It can always be rebuilt."""

from collections.abc import Iterator, Sequence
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
from seqrank.features.contract import StateSpec
from seqrank.features.counters.decayed import (
    UNCOUNTED,
    Counters,
    activity_channels,
    behavior_kinds,
    exposure_channels,
)
from seqrank.features.counters.live_user_limits import TIME, USER, StreamTail
from seqrank.features.counters.point_in_time import CounterCheckpoint, CounterHistory
from seqrank.features.counters.user_limits import QUORUM, QuorumClock
from seqrank.features.data import arrays
from seqrank.features.data.arrays import Array
from seqrank.features.data.shard_slices import excerpt, join
from seqrank.features.data.tables import (
    SHOWN,
    FirstInteractions,
    GlobalTables,
    Shard,
    Stream,
    StreamUsers,
    Timeline,
)
from seqrank.features.similarity.snapshot import Similarity, build_snapshots

# The kind of an activity is its behaviour, and that of an exposure SHOWN or CLICKED.
StreamName = Literal["activity", "exposures"]
STREAMS: tuple[StreamName, ...] = ("activity", "exposures")
# A service can tell that a late row repeats one of the log's if that is among so many of the newest.
TAIL_ROWS, TAIL_STRETCHES = 2_000_000, 2
KEPT = "kept"  # the folder of checkpoints and snapshots


class SortedLogInfo(Document):
    FILE: ClassVar[str] = "extent.json"

    shards: int
    edges: list[int]  # the times between the stretches
    has_exposures: bool
    clocks: dict[StreamName, int]  # where the crowd's rows end in each stream
    # Past that, how many users it takes to move the clock.
    quorums: dict[StreamName, int] = dict.fromkeys(STREAMS, QUORUM)

    @property
    def watermark(self) -> int:
        return self.clocks["activity"]

    @property
    def end(self) -> int:
        """The first moment after all that the crowd did."""
        return max(self.clocks.values()) + 1


@dataclass(frozen=True)
class SortedLog:
    """It opens only what is asked for, and travels to a task as no more than its address."""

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
    def stretches(self) -> range:
        return range(len(self.extent.edges) + 1)

    def shard(self, shard: int) -> Shard:
        return arrays.load(Shard, self.folder / f"shards/{shard}")

    def timeline(self, shard: int) -> Timeline:
        return self.beside_site(self.shard(shard))

    def beside_site(self, shard: Shard) -> Timeline:
        return Timeline(**vars(self.site), **vars(shard), end=self.extent.end)

    def timeline_of(self, user_ids: pa.ChunkedArray, since: int, history: int) -> Timeline:
        """All that these users' requests from `since` on can see."""
        if self.extent.shards == 1:
            return self.timeline(0)
        asked, parts = pc.unique(user_ids), []
        for whole in map(self.shard, self.shards):
            users = np.flatnonzero(pc.is_in(whole.users.ids["id"], asked))
            parts.append(excerpt(whole, users, np.full(len(users), since), history, users[:0]).shard)
        return self.beside_site(join(parts))

    def touches(self, shard: int) -> FirstInteractions:
        return arrays.load(FirstInteractions, self.folder / f"shards/{shard}", "touches.")

    def stream(self, name: StreamName, stretch: int) -> Stream:
        return arrays.load(Stream, self.folder / f"{name}/{stretch}")

    def counter_history(self, name: StreamName, spec: StateSpec) -> CounterHistory:
        checkpoints, stored = [CounterCheckpoint(MIN_TIME, _no_counts(name, spec))], f"{name}-{spec.version}"
        if stored in self._kept:
            checkpoints.append(arrays.load(CounterCheckpoint, self.folder / f"{KEPT}/{stored}"))
        edges = np.array(self.extent.edges, np.int64)
        stretch = partial(self._counted, name, spec)
        if not spec.bounded:
            return CounterHistory(edges, stretch, checkpoints)
        return CounterHistory(edges, stretch, checkpoints, lambda cuts: self._clock(name, cuts) + 1)

    def tail(self, name: StreamName) -> StreamTail:
        columns: list[Array] = []
        for stretch in self.stretches[-TAIL_STRETCHES:]:
            stream, actors = self.stream(name, stretch), self._actors(name, stretch)
            parts = (actors.user, stream.time, actors.key, stream.item, stream.kind, actors.counted)
            columns.append(np.column_stack([each[-TAIL_ROWS:] for each in parts]))
        rows, clock = np.concatenate(columns)[-TAIL_ROWS:], self.extent.clocks[name]
        counted = rows[rows[:, -1] > 0, :-1]
        by_user = counted[np.argsort(counted[:, USER], kind="stable")]
        return StreamTail(clock, by_user, rows[rows[:, TIME] > clock, :-1])

    def _clock(self, name: StreamName, cuts: Array) -> Array:
        """The site's clock just before each cut. At the log's end it jumps to where the crowd's rows end."""
        end, readings = self.extent.clocks[name], np.empty(len(cuts), np.int64)
        for chosen, quorum in ((cuts <= end, QUORUM), (cuts > end, self.extent.quorums[name])):
            if len(order := np.flatnonzero(chosen)):
                order = order[np.argsort(cuts[order], kind="stable")]
                readings[order] = self._follow(name, QuorumClock(quorum), cuts[order])
        return np.where(cuts > end, np.maximum(readings, end), readings)

    def _follow(self, name: StreamName, clock: QuorumClock, cuts: Array) -> Array:
        """The stretch before the first cut's is enough to set the clock."""
        stretch_of, readings = np.searchsorted(self.extent.edges, cuts, side="right"), []
        for stretch in range(max(stretch_of[0] - 1, 0), stretch_of[-1] + 1):
            stream, user = self.stream(name, stretch), self._actors(name, stretch).user
            moving = stream.kind == SHOWN if name == "exposures" else slice(None)
            own = np.append(cuts[stretch_of == stretch], MAX_TIME)
            readings.append(clock.follow(user[moving], stream.time[moving], own)[:-1])
        return np.concatenate(readings)

    def _actors(self, name: StreamName, stretch: int) -> StreamUsers:
        return arrays.load(StreamUsers, self.folder / f"{name}-actors/{stretch}")

    def keep_checkpoint(self, executor: Executor, name: StreamName, spec: StateSpec, time: int) -> None:
        """Folds the stretches that end by `time` into per-item state, which spares replaying them."""

        def count(stretch: int) -> Counters:
            counters = _no_counts(name, spec)
            counters.add(self._counted(name, spec, stretch))
            return counters

        if edges := [edge for edge in self.extent.edges if edge <= time]:
            folded = reduce(Counters.merge, executor.map(count, range(len(edges))))
            arrays.store(CounterCheckpoint(edges[-1], folded), self.folder / f"{KEPT}/{name}-{spec.version}")

    def similarity(self, cut: int, config: SimilarityConfig) -> Similarity:
        """One that was not kept is built here, from every shard."""
        if (stored := f"similarity-{digest(config)}-{cut}") in self._kept:
            return arrays.load(Similarity, self.folder / f"{KEPT}/{stored}")
        (built,) = build_snapshots(Executor(), self.touches, self.shards, self.site.first_seen, [cut], config)
        return built

    def keep_snapshots(
        self, executor: Executor, cuts: Sequence[int], config: SimilarityConfig
    ) -> Iterator[int]:
        """Yields each cut as it is done."""
        for built in build_snapshots(executor, self.touches, self.shards, self.site.first_seen, cuts, config):
            arrays.store(built, self.folder / f"{KEPT}/similarity-{digest(config)}-{built.cut}")
            yield built.cut

    @property
    def _kept(self) -> list[str]:
        return (self.folder / KEPT).names()

    def _counted(self, name: StreamName, spec: StateSpec, stretch: int) -> Stream:
        stream = self.stream(name, stretch)
        kind = stream.kind
        if name == "activity":
            kind = behavior_kinds(spec, self.site.behaviors["name"].to_pylist())[kind]
        if spec.bounded:
            kind = np.where(self._actors(name, stretch).counted, kind, np.int32(UNCOUNTED))
        return replace(stream, kind=kind)


def _no_counts(name: StreamName, spec: StateSpec) -> Counters:
    return Counters.empty(activity_channels(spec) if name == "activity" else exposure_channels())
