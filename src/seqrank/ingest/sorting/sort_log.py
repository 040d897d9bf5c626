"""Sorts the log into shards of users and partitions of time.

There are three stages of parallel tasks. `scatter` sends rows to their user's shard. `gather` sorts each
shard and sends its rows to the time partitions. `order` sorts each time partition.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqrank.core.clock import HOUR, MAX_TIME, MIN_TIME
from seqrank.core.executor import Executor, TaskResources
from seqrank.core.schema import OF_USERS, SEPARATOR, FieldKind, Table
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import TIMED, Manifest, Partition, locate
from seqrank.features.contract import ObjectiveSpec
from seqrank.features.counters.late_rows import StreamArrivals
from seqrank.features.data import arrays, shuffle
from seqrank.features.data.arrays import even_edges, ordered
from seqrank.features.data.tables import GlobalTables, Stream, StreamUsers
from seqrank.features.offline.sorted_log import (
    KEPT,
    STREAMS,
    TAIL_PARTITIONS,
    SortedLog,
    SortedLogInfo,
    StreamName,
)
from seqrank.ingest.duckdb_session import Session, literal, scan, session
from seqrank.ingest.labels.attribution import ClickRule, labelled_impressions
from seqrank.ingest.labels.objectives import with_outcomes
from seqrank.ingest.log.backfills import KNOWN, without_backfills
from seqrank.ingest.sorting.user_shards import (
    ARRIVAL_COLUMNS,
    STREAM_COLUMNS,
    StreamColumns,
    attributes_of,
    sort_shard,
)
from seqrank.ingest.visitor_links import linked_rows, logged_logins

# This is not a setting: counters are merged across time partitions, so it affects their rounding.
TIME_PARTITION_ROWS = 4_000_000


class _PartitionGroup(NamedTuple):
    """Consecutive partitions of one table. `first` is the index of the first within the table."""

    table: Table
    first: int
    parts: list[Partition]


class _LogSummary(NamedTuple):
    """The items, the rows in each hour, and the behaviours of some partitions."""

    items: pa.Table  # id, first_seen_at: when its first event arrived, seen: the same with impressions
    hours: pa.Table  # hour, rows
    behaviors: pa.Table  # name, rows

    def add(self, other: _LogSummary) -> _LogSummary:
        def merged(name: str, **how: str) -> pa.Table:
            both = pa.concat_tables([getattr(self, name), getattr(other, name)])
            return (
                both.group_by(both.column_names[0])
                .aggregate([*how.items()])
                .rename_columns(both.column_names)
            )

        return _LogSummary(
            merged("items", first_seen_at="min", seen="min"),
            merged("hours", rows="sum"),
            merged("behaviors", rows="sum"),
        )


def sort_log(
    workspace: Workspace,
    manifest: Manifest,
    into: Workspace | None = None,
    first_items: pa.Table | None = None,
    executor: Executor | None = None,
    folder: Folder | None = None,
    objectives: tuple[ObjectiveSpec, ...] = (),
) -> SortedLog:
    """Sorts the log, and stores the result in `folder`.

    Items are numbered by first appearance, so later data does not change earlier numbers. Those in
    `first_items` (a column "id") keep their numbers, to match a published item snapshot. Without a `folder`,
    the files are temporary and last as long as the returned object. Impressions get a label for each of the
    `objectives`.
    """
    executor, folder = executor or Executor(), folder or Folder.temporary()
    folder.remove(KEPT)
    size = executor.config.shard_rows
    groups = [group for table in OF_USERS for group in _partition_groups(manifest, table, size)]
    rows = sum(part.rows for group in groups if group.table != "users" for part in group.parts)
    shards = max(math.ceil(rows / size), 1)
    with executor.scratch() as scratch:
        job = _SortJob(workspace, into, manifest, scratch, folder, shards, objectives)
        timed = [group for group in groups if shards > 1 or group.table != "users"]
        summary = executor.map_reduce(
            partial(job.scatter, executor.resources(len(timed))), timed, _LogSummary.add
        )
        global_tables = job.number_items(summary, first_items, executor.resources(1))
        arrays.store(global_tables, folder / "site")

        hours = summary.hours.sort_by("hour")
        edges = (
            hours["hour"].to_numpy()[even_edges(hours["rows"].to_numpy(), TIME_PARTITION_ROWS)] * HOUR
        ).tolist()
        gather = partial(job.gather, executor.resources(shards), edges)
        executor.run(gather, range(shards))
        arrived = list(
            executor.map(partial(job.order, len(edges) + 1 - TAIL_PARTITIONS), range(len(edges) + 1))
        )
    shown = any(group.table == "impressions" for group in groups)
    clocks: dict[StreamName, int] = {
        "activity": manifest.spans["events"][1] if "events" in manifest.spans else MIN_TIME,
        "exposures": manifest.spans["impressions"][1] if shown else MIN_TIME,
    }
    info = SortedLogInfo(
        shards=shards, edges=edges, has_exposures=shown, clocks=clocks, objectives=objectives
    )
    info.history_only, info.has_links = manifest.history_only, job.has_links
    if manifest.has_late_rows:
        info.complete_at = (np.maximum.accumulate(arrived) + 1).tolist()
    folder.save(info)
    return SortedLog(folder, info)


def _partitions(manifest: Manifest, table: Table) -> list[Partition]:
    return manifest.partitions(table) if manifest.learns_from(table) else []


def _partition_groups(manifest: Manifest, table: Table, size: int) -> list[_PartitionGroup]:
    parts = _partitions(manifest, table)
    starts = [0, *even_edges(np.array([part.rows for part in parts]), size).tolist()] if parts else []
    return [
        _PartitionGroup(table, start, parts[start:stop])
        for start, stop in zip(starts, [*starts[1:], None], strict=False)
    ]


@dataclass(frozen=True)
class _SortJob:
    workspace: Workspace
    into: Workspace | None
    manifest: Manifest
    scratch: Folder
    folder: Folder
    shards: int
    objectives: tuple[ObjectiveSpec, ...]

    def scatter(self, resources: TaskResources, group: _PartitionGroup) -> _LogSummary:
        """Sends each row to its user's shard, and sums the rows up. A single shard reads the log itself."""
        with session(resources) as db:
            for table in OF_USERS:
                self._view(db, table, self._paths(group.parts) if table == group.table else [], group.first)
            if self.shards > 1:
                # One file for each shard, so that a task that is run again replaces all that it wrote.
                db.run(f"SET partitioned_write_max_open_files = {self.shards}")
                sent: dict[str, str] = {group.table: group.table}
                if self.has_links and group.table in TIMED:
                    sent[f"linked_{group.table}"] = self._linked_rows(group.table)
                for name, rows in sent.items():
                    with (self.scratch / name).writable_dir() as target:
                        db.run(f"""
                            COPY (SELECT *, hash(user_id) % {self.shards} AS _shard FROM {rows})
                            TO {literal(target)} (FORMAT parquet, PARTITION_BY _shard,
                                FILENAME_PATTERN '{group.first:06}-', OVERWRITE_OR_IGNORE)""")
            timed = f"""(
                SELECT item_id AS id, epoch_ms(timestamp) AS time, {KNOWN} AS known, known AS event
                FROM events
                UNION ALL SELECT item_id, epoch_ms(timestamp), {KNOWN}, NULL FROM impressions)"""
            return _LogSummary(
                db.table(
                    f"SELECT id, min(event) AS first_seen_at, min(known) AS seen FROM {timed} GROUP BY 1"
                ),
                db.table(f"SELECT time // {HOUR} AS hour, count(*) AS rows FROM {timed} GROUP BY 1"),
                db.table("SELECT behavior AS name, count(*) AS rows FROM events GROUP BY 1"),
            )

    def number_items(
        self, summary: _LogSummary, first_items: pa.Table | None, resources: TaskResources
    ) -> GlobalTables:
        """Assigns each item its number, and returns the tables that all shards share."""
        first = first_items["id"] if first_items else pa.array([], pa.string())
        with session(resources) as db:
            self._view(db, "items", self._paths(self.manifest.partitions("items")))
            db.connection.register("seen", summary.items)
            db.connection.register("fixed", pa.table({"id": first, "place": np.arange(len(first))}))
            known = db.table(f"""
                SELECT id, coalesce(min(first_seen_at), {MAX_TIME}) AS first_seen_at,
                    starts_with(id, {literal(SEPARATOR)}) AS anonymous
                FROM (FROM seen UNION ALL BY NAME FROM fixed
                    UNION ALL BY NAME SELECT item_id AS id FROM items)
                GROUP BY id ORDER BY min(place), min(seen), id""")
            return GlobalTables(
                summary.behaviors.select(["name"]).sort_by("name"),
                attributes_of(db, "item", known.select(["id"]), self._fields("items")),
                known["anonymous"].to_numpy(),
                known["first_seen_at"].to_numpy(),
            )

    def gather(self, resources: TaskResources, edges: list[int], shard: int) -> None:
        """Sorts and stores a shard, and sends its events and exposures to the time partitions."""
        with session(resources) as db:
            for table in OF_USERS:
                if self.shards == 1:
                    self._view(db, table, self._paths(_partitions(self.manifest, table)))
                else:
                    self._view(db, table, self._inbox(table, shard), None)
            for table in TIMED if self.has_links else ():
                if self.shards == 1:
                    copies = self._linked_rows(table)
                else:
                    copies = scan(table, self._fields(table), self._inbox(f"linked_{table}", shard))
                db.run(f"CREATE VIEW linked_{table} AS FROM {copies}")
            clicks = ClickRule.of(self.manifest)
            db.make("shown", with_outcomes(labelled_impressions(clicks), self.objectives, clicks))
            global_tables = arrays.load(GlobalTables, self.folder / "site")
            context, profile = self._fields("impressions"), self._fields("users")
            own, streams = sort_shard(
                db,
                global_tables,
                context,
                profile,
                self.objectives,
                self.manifest.has_late_rows,
                self.has_links,
            )
        arrays.store(own, self.folder / f"shards/{shard}")
        for name, columns in zip(STREAMS, streams, strict=True):
            columns, cuts = (
                {each: columns[each] for each in self._stream_columns},
                np.searchsorted(columns["time"], edges),
            )
            pieces = zip(*(np.split(column, cuts) for column in columns.values()), strict=True)
            shuffle.send(
                self.scratch / name, shard, enumerate(dict(zip(columns, p, strict=True)) for p in pieces)
            )

    def order(self, keyed_from: int, time_partition: int) -> int:
        """Sorts and stores a time partition. Only those from `keyed_from` on keep their rows' keys.

        In a log with late rows, it returns when the partition's last row arrived.
        """
        arrived = MIN_TIME
        for name in STREAMS:
            received = shuffle.receive(self.scratch / name, time_partition, self._stream_columns)
            item, time, kind, key, user, counted, *arrivals = received.values()
            order = ordered(time, key ^ user if name == "exposures" else key)
            arrays.store(
                Stream(item[order], time[order], kind[order]), self.folder / f"{name}/{time_partition}"
            )
            users = StreamUsers(
                user[order], counted[order], key[order] if time_partition >= keyed_from else key[:0]
            )
            arrays.store(users, self.folder / f"{name}-actors/{time_partition}")
            if arrivals:
                late = StreamArrivals(*(column[order] for column in arrivals))
                arrays.store(late, self.folder / f"{name}-arrivals/{time_partition}")
                arrived = int(late.known.max(initial=arrived))
        return arrived

    @property
    def _stream_columns(self) -> StreamColumns:
        return STREAM_COLUMNS | (ARRIVAL_COLUMNS if self.manifest.has_late_rows else {})

    @property
    def has_links(self) -> bool:
        return bool(self.manifest.partitions("links"))

    def _linked_rows(self, table: Table) -> str:
        """Returns SQL for users' copies of the visitors' rows in the table's view."""
        return linked_rows(table, table, logged_logins(self.manifest, self.workspace, self.into))

    def _inbox(self, name: str, shard: int) -> list[Path]:
        """Returns the files that `scatter` has sent to a shard."""
        inbox = self.scratch / f"{name}/_shard={shard}"
        return [inbox.local(each) for each in inbox.names()]

    def _fields(self, table: Table) -> dict[str, FieldKind]:
        return self.manifest.fields(table) if self.manifest.learns_from(table) else {}

    def _paths(self, parts: Sequence[Partition]) -> list[Path]:
        return [locate(part, self.workspace, self.into) for part in parts]

    def _view(self, db: Session, table: Table, paths: Sequence[Path], first: int | None = 0) -> None:
        """Creates a view of these files under the table's name.

        Items and users get `_file`, their partition's index in the table. With `first` None, the files
        already have it.
        """
        fields = self._fields(table)
        numbering = table in ("items", "users") and (first is not None or not paths)
        columns = f"* REPLACE (_file + {first or 0} AS _file)" if numbering else "*"
        rows = without_backfills(scan(table, fields, paths, numbering), self.manifest.arrivals.get(table))
        db.run(f"CREATE VIEW {table} AS SELECT {columns} FROM {rows}")
