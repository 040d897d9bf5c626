"""The whole log, sorted twice: in shards of users, and in stretches of time. It can always be rebuilt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrank.core.clock import DAWN
from seqrank.core.config.features import SimilarityConfig
from seqrank.core.documents import Document, digest
from seqrank.core.engine import Engine
from seqrank.core.storage import Folder
from seqrank.features import arrays
from seqrank.features.contract import StateSpec
from seqrank.features.counters import Counters, activity_channels, behavior_kinds, exposure_channels
from seqrank.features.excerpts import excerpt, join
from seqrank.features.similarity import Similarity, build_snapshots
from seqrank.features.tape import Checkpoint, Tape
from seqrank.features.timeline import Shard, Site, Stream, Timeline, Touches

# The kind of an activity is its behaviour, and that of an exposure SHOWN or CLICKED.
StreamName = Literal["activity", "exposures"]
STREAMS: tuple[StreamName, ...] = ("activity", "exposures")
KEPT = "kept"  # the folder of checkpoints and snapshots


class Extent(Document):
    FILE: ClassVar[str] = "extent.json"

    shards: int
    edges: list[int]  # the times between the stretches
    has_exposures: bool
    watermark: int  # the time of the newest event
    end: int  # the first moment after everything that happened


@dataclass(frozen=True)
class SortedLog:
    """It opens only what is asked for, and travels to a task as no more than its address."""

    folder: Folder
    extent: Extent

    @classmethod
    def open(cls, folder: Folder) -> SortedLog:
        return cls(folder, Extent.load(folder.local(Extent.FILE).parent))

    def __reduce__(self) -> tuple[Any, ...]:
        return SortedLog, (self.folder, self.extent)

    @cached_property
    def site(self) -> Site:
        return arrays.load(Site, self.folder / "site")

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

    def touches(self, shard: int) -> Touches:
        return arrays.load(Touches, self.folder / f"shards/{shard}", "touches.")

    def stream(self, name: StreamName, stretch: int) -> Stream:
        return arrays.load(Stream, self.folder / f"{name}/{stretch}")

    def tape(self, name: StreamName, spec: StateSpec) -> Tape:
        checkpoints, stored = [Checkpoint(DAWN, _no_counts(name, spec))], f"{name}-{spec.version}"
        if stored in self._kept:
            checkpoints.append(arrays.load(Checkpoint, self.folder / f"{KEPT}/{stored}"))
        edges = np.array(self.extent.edges, np.int64)
        return Tape(edges, lambda stretch: self._counted(name, spec, stretch), checkpoints)

    def keep_checkpoint(self, engine: Engine, name: StreamName, spec: StateSpec, time: int) -> None:
        """Folds the stretches that end by `time` into per-item state, which spares replaying them."""

        def count(stretch: int) -> Counters:
            counters = _no_counts(name, spec)
            counters.add(self._counted(name, spec, stretch))
            return counters

        if edges := [edge for edge in self.extent.edges if edge <= time]:
            folded = reduce(Counters.merge, engine.map(count, range(len(edges))))
            arrays.store(Checkpoint(edges[-1], folded), self.folder / f"{KEPT}/{name}-{spec.version}")

    def similarity(self, cut: int, config: SimilarityConfig) -> Similarity:
        """One that was not kept is built here, from every shard."""
        if (stored := f"similarity-{digest(config)}-{cut}") in self._kept:
            return arrays.load(Similarity, self.folder / f"{KEPT}/{stored}")
        (built,) = build_snapshots(Engine(), self.touches, self.shards, self.site.debuts, [cut], config)
        return built

    def keep_snapshots(self, engine: Engine, cuts: Sequence[int], config: SimilarityConfig) -> Iterator[int]:
        """Yields each cut as it is done."""
        for built in build_snapshots(engine, self.touches, self.shards, self.site.debuts, cuts, config):
            arrays.store(built, self.folder / f"{KEPT}/similarity-{digest(config)}-{built.cut}")
            yield built.cut

    @property
    def _kept(self) -> list[str]:
        return (self.folder / KEPT).names()

    def _counted(self, name: StreamName, spec: StateSpec, stretch: int) -> Stream:
        stream = self.stream(name, stretch)
        if name == "exposures":
            return stream
        kinds = behavior_kinds(spec, self.site.behaviors["name"].to_pylist())
        return stream if (kinds == np.arange(len(kinds))).all() else replace(stream, kind=kinds[stream.kind])


def _no_counts(name: StreamName, spec: StateSpec) -> Counters:
    return Counters.empty(activity_channels(spec) if name == "activity" else exposure_channels())
