"""Rows that one delivery repeats from another."""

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

_CLAIMS: dict[str, Array] = {
    "key": np.zeros(0, np.int64),
    "part": np.zeros(0, np.int32),
    "label": np.zeros(0, np.int8),
}
_KEYS = {"key": _CLAIMS["key"]}


class _KeyCollision(NamedTuple):
    """Rows of one partition whose keys an earlier one holds. Partitions are indices in `Duplicates`."""

    part: int
    holder: int
    better: bool  # they take the holder's place: a click can be logged after its impression was delivered
    rows: int


@dataclass(frozen=True)
class Duplicates:
    """Between some new deliveries and the draft's."""

    transaction: LogTransaction
    new: Sequence[IngestedFile]
    parts: list[tuple[IngestedFile, Partition]]  # those that could share a key, in order of delivery
    scratch: Folder
    meetings: list[_KeyCollision]

    def remove(self) -> list[int]:
        """Takes the repeats out, and returns how many rows each new delivery added at its turn."""
        held = {id(delivery): delivery.rows for delivery, _ in self.parts}
        by_delivery, lost, added = defaultdict(list), Counter[int](), []
        for each in self.meetings:
            by_delivery[id(self.parts[each.part][0])].append(each)
        for delivery in self.new:
            met, own = Counter[int](), by_delivery[id(delivery)]
            for each in own:
                met[id(self.parts[each.holder][0])] += each.rows
            if delivery.stats:
                earlier = (*self.transaction.manifest.deliveries, *self.new) if met else ()
                covered = (each for each in earlier if id(each) in met and met[id(each)] == held[id(each)])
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
                    (delivery, part, partial(_are_lost, self.scratch, place, IDENTITY[delivery.table]))
                )
        self.transaction.remove_rows(removals)
        return added


def find(
    transaction: LogTransaction, table: Table, new: Sequence[IngestedFile], anywhere: bool
) -> Duplicates:
    """Keys meet in buckets. With `anywhere`, a repeat may carry another time, as a retry with an id can."""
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
    loads = np.split(np.arange(len(parts)), even_edges(rows, executor.config.shard_rows)) if parts else []
    first_new = sum(all(delivery is not each for each in new) for delivery, _ in parts)
    job = _Search(
        transaction.workspace,
        transaction.into,
        table,
        scratch,
        executor.resources(len(loads)),
        len(loads),
        first_new,
    )
    executor.run(job.send, [(int(load[0]), [parts[place][1] for place in load]) for load in loads])
    meetings = [each for found in executor.map(job.meet, range(len(loads))) for each in found]
    return Duplicates(transaction, new, parts, scratch, meetings)


@dataclass(frozen=True)
class _Search:
    workspace: Workspace
    into: Workspace
    table: Table
    scratch: Folder
    resources: TaskResources
    buckets: int
    first_new: int  # the place of the first new partition

    def send(self, load: tuple[int, list[Partition]]) -> None:
        first, parts = load
        rows = scan(
            self.table, {}, [locate(part, self.workspace, self.into) for part in parts], numbered=True
        )
        label = "0" if self.table == "events" else "coalesce(label, -1)"
        with session(self.resources) as db:
            claims = db.table(f"""
                SELECT {IDENTITY[self.table]} AS key, (_file + {first})::INT AS part,
                    {label}::TINYINT AS label
                FROM {rows}""")
        _send(self.scratch / "claims", first, claims, claims["key"].to_numpy() % self.buckets)

    def meet(self, bucket: int) -> list[_KeyCollision]:
        with session(self.resources) as db:
            db.connection.register(
                "claims", pa.table(shuffle.receive(self.scratch / "claims", bucket, _CLAIMS))
            )
            db.make(
                "met",
                f"""SELECT key, part, -held.place AS holder, label > held.label AS better
                FROM (
                    SELECT *, max({{label: label, place: -part}}) OVER (
                        PARTITION BY key ORDER BY part ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                    ) AS held
                    FROM claims WHERE key IN (SELECT key FROM claims GROUP BY key HAVING count(*) > 1)
                ) WHERE held IS NOT NULL AND part >= {self.first_new}""",
            )
            rows = db.table("SELECT key, CASE WHEN better THEN holder ELSE part END AS receiver FROM met")
            _send(self.scratch / "lost", bucket, rows.drop_columns("receiver"), rows["receiver"].to_numpy())
            counted = db.rows("SELECT part, holder, better, count(*) FROM met GROUP BY ALL")
        return [_KeyCollision(*each) for each in counted]


def _send(exchange: Folder, sender: int, rows: pa.Table, receivers: Array) -> None:
    order, offsets = grouped(receivers.astype(np.int32), int(receivers.max(initial=0)) + 1)
    columns = {name: rows[name].to_numpy() for name in rows.column_names}
    pieces = ({name: each[own] for name, each in columns.items()} for own in np.split(order, offsets[1:-1]))
    shuffle.send(exchange, sender, enumerate(pieces))


def _are_lost(scratch: Folder, place: int, identity: str, db: Session) -> str:
    db.connection.register("lost", pa.table(shuffle.receive(scratch / "lost", place, _KEYS)))
    return f"({identity}) IN (FROM lost)"
