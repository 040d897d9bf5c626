"""Finds and removes the rows that occur in more than one delivery."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqrank.core.clock import MAX_TIME, MIN_TIME
from seqrank.core.executor import TaskResources
from seqrank.core.schema import Table
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import IngestedFile, Partition, locate, span_of
from seqrank.features.data import shuffle
from seqrank.features.data.arrays import Array, even_edges, grouped
from seqrank.ingest.duckdb_session import Session, scan, session
from seqrank.ingest.event_keys import IDENTITY
from seqrank.ingest.log.transaction import LogTransaction

_KEY_ROWS: dict[str, Array] = {
    "key": np.zeros(0, np.int64),
    "part": np.zeros(0, np.int32),
    "label": np.zeros(0, np.int8),
}
_KEYS = {"key": _KEY_ROWS["key"]}


class _KeyCollision(NamedTuple):
    """A count of the rows in the partition `part` whose keys the earlier partition `holder` has.

    Both are indices into `Duplicates.parts`.
    """

    part: int
    holder: int
    better: bool  # whether they replace the holder's rows: a click can be logged after its impression
    rows: int


@dataclass(frozen=True)
class Duplicates:
    """The duplicates among new deliveries, and between them and those already in the transaction."""

    transaction: LogTransaction
    new: Sequence[IngestedFile]
    parts: list[tuple[IngestedFile, Partition]]  # those that could share a key, in order of delivery
    scratch: Folder
    collisions: list[_KeyCollision]

    def remove(self) -> list[int]:
        """Removes the duplicates, and returns how many rows each new delivery added when it came."""
        held = {id(delivery): delivery.rows for delivery, _ in self.parts}
        by_delivery, lost, added = defaultdict(list), Counter[int](), []
        for each in self.collisions:
            by_delivery[id(self.parts[each.part][0])].append(each)
        for delivery in self.new:
            shared, own = Counter[int](), by_delivery[id(delivery)]
            for each in own:
                shared[id(self.parts[each.holder][0])] += each.rows
            if delivery.stats:
                earlier = (*self.transaction.manifest.deliveries, *self.new) if shared else ()
                covered = (
                    each for each in earlier if id(each) in shared and shared[id(each)] == held[id(each)]
                )
                delivery.stats.covers = [each.stats.content for each in covered if each.stats]
            for each in own:
                lost[loser := each.holder if each.better else each.part] += each.rows
                held[id(self.parts[loser][0])] -= each.rows
            added.append(held.get(id(delivery), delivery.rows))
        removals = []
        for place, rows in sorted(lost.items()):
            delivery, part = self.parts[place]
            if rows == part.rows:
                delivery.partitions.remove(part)
            else:
                removals.append(
                    (delivery, part, partial(_duplicates_in, self.scratch, place, IDENTITY[delivery.table]))
                )
        self.transaction.remove_rows(removals)
        return added


def find(
    transaction: LogTransaction, table: Table, new: Sequence[IngestedFile], anywhere: bool
) -> Duplicates:
    """Finds duplicate keys, in parallel over hash buckets.

    Only partitions that overlap in time are compared, unless `anywhere` is set. That is for events with an
    id, whose retry can have another time.
    """
    old = [each for each in transaction.manifest.deliveries if each.table == table]
    every = [*old, *new]
    first, last = np.array([span_of(each.partitions) or (MAX_TIME, MIN_TIME) for each in every]).T
    parts = []
    for place, delivery in enumerate(every):
        others = (np.arange(len(every)) != place) & (np.arange(len(every)) >= len(old) * (place < len(old)))
        for part in delivery.partitions:
            start, stop = (MIN_TIME + 1, MAX_TIME - 1) if anywhere else (part.first, part.last)
            if (others & (first <= stop) & (last >= start)).any():
                parts.append((delivery, part))

    executor, scratch = transaction.executor, transaction.scratch / uuid.uuid4().hex
    rows = np.array([part.rows for _, part in parts], np.int64)
    groups = np.split(np.arange(len(parts)), even_edges(rows, executor.config.shard_rows)) if parts else []
    first_new = sum(all(delivery is not each for each in new) for delivery, _ in parts)
    job = _DuplicateSearch(
        transaction.workspace,
        transaction.into,
        table,
        scratch,
        executor.resources(len(groups)),
        len(groups),
        first_new,
    )
    executor.run(job.send, [(int(group[0]), [parts[place][1] for place in group]) for group in groups])
    collisions = [each for found in executor.map(job.find_collisions, range(len(groups))) for each in found]
    return Duplicates(transaction, new, parts, scratch, collisions)


@dataclass(frozen=True)
class _DuplicateSearch:
    workspace: Workspace
    into: Workspace
    table: Table
    scratch: Folder
    resources: TaskResources
    buckets: int
    first_new: int  # the index of the first new partition

    def send(self, group: tuple[int, list[Partition]]) -> None:
        """Sends the keys of some partitions to their buckets."""
        first, parts = group
        rows = scan(
            self.table, {}, [locate(part, self.workspace, self.into) for part in parts], numbered=True
        )
        label = "0" if self.table == "events" else "coalesce(label, -1)"
        with session(self.resources) as db:
            keys = db.table(f"""
                SELECT {IDENTITY[self.table]} AS key, (_file + {first})::INT AS part,
                    {label}::TINYINT AS label
                FROM {rows}""")
        _send(self.scratch / "key_rows", first, keys, keys["key"].to_numpy() % self.buckets)

    def find_collisions(self, bucket: int) -> list[_KeyCollision]:
        """Finds one bucket's duplicates, and sends each partition the keys that it loses."""
        with session(self.resources) as db:
            db.connection.register(
                "key_rows", pa.table(shuffle.receive(self.scratch / "key_rows", bucket, _KEY_ROWS))
            )
            db.make(
                "collisions",
                f"""SELECT key, part, -held.place AS holder, label > held.label AS better
                FROM (
                    SELECT *, max({{label: label, place: -part}}) OVER (
                        PARTITION BY key ORDER BY part ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                    ) AS held
                    FROM key_rows WHERE key IN (SELECT key FROM key_rows GROUP BY key HAVING count(*) > 1)
                ) WHERE held IS NOT NULL AND part >= {self.first_new}""",
            )
            rows = db.table(
                "SELECT key, CASE WHEN better THEN holder ELSE part END AS receiver FROM collisions"
            )
            _send(self.scratch / "lost", bucket, rows.drop_columns("receiver"), rows["receiver"].to_numpy())
            counted = db.rows("SELECT part, holder, better, count(*) FROM collisions GROUP BY ALL")
        return [_KeyCollision(*each) for each in counted]


def _send(exchange: Folder, sender: int, rows: pa.Table, receivers: Array) -> None:
    order, offsets = grouped(receivers.astype(np.int32), int(receivers.max(initial=0)) + 1)
    columns = {name: rows[name].to_numpy() for name in rows.column_names}
    pieces = ({name: each[own] for name, each in columns.items()} for own in np.split(order, offsets[1:-1]))
    shuffle.send(exchange, sender, enumerate(pieces))


def _duplicates_in(scratch: Folder, place: int, identity: str, db: Session) -> str:
    """Returns an SQL condition for the rows that a partition loses."""
    db.connection.register("lost", pa.table(shuffle.receive(scratch / "lost", place, _KEYS)))
    return f"({identity}) IN (FROM lost)"
