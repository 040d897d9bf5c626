"""Builds the next manifest, and writes the partitions that it adds to the staging folder."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from seqrank.core.clock import DAY, HOUR, to_datetime
from seqrank.core.documents import digest
from seqrank.core.executor import Executor, TaskResources
from seqrank.core.schema import ARRIVAL, FieldKind, StoredTable
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import TIMED, IngestedFile, IngestStats, Manifest, Partition, locate
from seqrank.ingest.duckdb_session import Session, column_types, literal, quoted, scan, session
from seqrank.ingest.log.backfills import measure_arrivals
from seqrank.ingest.log.time_span import log_span

# Days share a partition until it holds the first number of rows, and a day is cut by hours at the second.
PARTITION_ROWS = (100_000, 2_000_000)

# Returns an SQL condition for the rows to remove. In the session, the view `stored` is one partition.
Condition = Callable[[Session], str]


class LogTransaction:
    """A change to the log that is not yet committed. Reads from `workspace`; writes only to `into`."""

    def __init__(
        self,
        db: Session,
        executor: Executor,
        scratch: Folder,
        base: Manifest,
        workspace: Workspace,
        into: Workspace,
    ) -> None:
        self.db, self.executor, self.scratch = db, executor, scratch
        self.base, self.workspace, self.into = base, workspace, into
        self.manifest = base.model_copy(deep=True)
        self._measured = {table: base.partitions(table) for table in TIMED}
        committed = workspace.log.load(Manifest)
        # Several stagings can build on each other before one commit. They are one batch.
        extends_log = base == (committed or Manifest())
        self.batch = (
            base.batch + 1 if extends_log or base.batch == (committed or Manifest()).batch else base.batch
        )
        self.follows = (committed.fingerprint if committed else None) if extends_log else base.follows

    def measure(self) -> None:
        """Updates the manifest's time spans and arrivals from its partitions."""
        for table in TIMED:
            if (parts := self.manifest.partitions(table)) != self._measured[table]:
                self._measured[table] = parts
                self.manifest.spans.pop(table, None)
                span, crowded = log_span(self.db, parts, partial(self.scan, table))
                if span:
                    self.manifest.spans[table] = span
                if table == "events":
                    self.manifest.has_crowd = crowded
                self.manifest.arrivals.pop(table, None)
                if any(part.has_arrivals for part in parts):
                    self.manifest.arrivals[table] = measure_arrivals(self.db, self.scan(table, parts))
        self.manifest.arrivals = dict(sorted(self.manifest.arrivals.items()))
        self.manifest.spans = dict(sorted(self.manifest.spans.items()))

    def finish(self) -> Manifest:
        """Returns the new manifest, or the base if nothing changed, so that a rerun has the same output."""
        self.measure()
        if self.manifest == self.base:
            return self.base
        batch = max([self.manifest.batch, *(delivery.batch for delivery in self.manifest.deliveries)])
        return self.manifest.model_copy(update={"batch": batch, "follows": self.follows})

    def record(
        self,
        table: StoredTable,
        name: str,
        stats: IngestStats | None,
        parts: Sequence[Partition] = (),
        fields: Mapping[str, FieldKind] | None = None,
    ) -> IngestedFile:
        """Adds a delivery to the manifest, and returns it."""
        content = {"partitions": list(parts), "fields": dict(fields or {})}
        given = {"table": table, "source": name, "batch": self.batch, "stats": stats}
        self.manifest.deliveries.append(delivery := IngestedFile.model_validate(given | content))
        return delivery

    def scan(self, table: StoredTable, parts: Sequence[Partition], numbered: bool = False) -> str:
        paths = [locate(part, self.workspace, self.into) for part in parts]
        return scan(table, self.manifest.fields(table), paths, numbered)

    def remove_rows(self, removals: Sequence[tuple[IngestedFile, Partition, Condition]]) -> int:
        """Stages replacements for the partitions that have rows to remove. Returns the rows removed."""
        task = partial(_rewrite, self.workspace, self.into, self.executor.resources(len(removals)))
        jobs = [(delivery.table, delivery.fields, part, to_remove) for delivery, part, to_remove in removals]
        removed = 0
        for (delivery, part, _), kept in zip(removals, self.executor.map(task, jobs), strict=True):
            place = delivery.partitions.index(part)
            delivery.partitions[place : place + 1] = kept
            removed += part.rows - sum(each.rows for each in kept)
        return removed


@contextmanager
def open_transaction(
    base: Manifest, workspace: Workspace, into: Workspace, executor: Executor | None
) -> Iterator[LogTransaction]:
    executor = executor or Executor()
    with session(executor.resources(1)) as db, executor.scratch() as scratch:
        yield LogTransaction(db, executor, scratch, base, workspace, into)


def write_partitions(
    db: Session, staging: Folder, table: StoredTable, rows: str, fields: Mapping[str, FieldKind]
) -> list[Partition]:
    """Writes a DuckDB table to `staging` as sorted Parquet partitions, each named by its content."""
    types = column_types(table, fields)
    if table in TIMED and not db.value(f"SELECT count({ARRIVAL}) FROM {rows}"):
        del types[ARRIVAL]
    typed = ", ".join(f"{quoted(name)}::{kind} AS {quoted(name)}" for name, kind in types.items())
    time = "timestamp" if table in TIMED else "valid_from"
    order = "timestamp, key" if table in TIMED else f"{next(iter(types))}, valid_from NULLS FIRST"
    behaviors = "list(DISTINCT behavior)" if table == "events" else "[]"
    parts, path = [], db.scratch / "partition.parquet"
    for condition in _time_ranges(db, rows) if table in TIMED else ["true"]:
        chosen = f"(SELECT {typed} FROM {rows} WHERE {condition})"
        count, first, last, checksum, names = db.row(f"""
            SELECT count(*), epoch_ms(min({time})), epoch_ms(max({time})), sum(hash(_each)), {behaviors}
            FROM {chosen} _each""")
        if count:
            day = "always" if first is None else to_datetime(first).date().isoformat()
            name = f"{table}/{day}-{digest(str(types), f'{count} {checksum}')}.parquet"
            packing = "COMPRESSION zstd, COMPRESSION_LEVEL 1"
            db.run(f"COPY (FROM {chosen} ORDER BY {order}) TO {literal(path)} ({packing})")
            staging.upload(path, name)
            parts.append(
                Partition(
                    name=name,
                    rows=count,
                    first=first,
                    last=last,
                    behaviors=sorted(names),
                    has_arrivals=ARRIVAL in types,
                )
            )
    return parts


def _time_ranges(db: Session, rows: str) -> Iterator[str]:
    """Yields an SQL condition for the rows of each partition."""
    hours = db.rows(
        f"SELECT epoch_ms(date_trunc('hour', timestamp)), count(*) FROM {rows} GROUP BY 1 ORDER BY 1"
    )
    start, held = None, 0
    for (hour, count), following in zip(hours, [*hours[1:], None], strict=False):
        start, held = hour if start is None else start, held + count
        if not following or held >= PARTITION_ROWS[following[0] // DAY == hour // DAY]:
            yield f"timestamp >= epoch_ms({start}) AND timestamp < epoch_ms({hour + HOUR})"
            start, held = None, 0


def _rewrite(
    workspace: Workspace,
    into: Workspace,
    resources: TaskResources,
    job: tuple[StoredTable, Mapping[str, FieldKind], Partition, Condition],
) -> list[Partition]:
    """Returns the partitions that replace one partition once the matching rows are removed."""
    table, fields, part, condition = job
    with session(resources) as db:
        db.run(f"CREATE VIEW stored AS FROM {scan(table, fields, [locate(part, workspace, into)])}")
        to_remove = condition(db)
        if not db.rows(f"SELECT 1 FROM stored WHERE {to_remove} LIMIT 1"):
            return [part]
        db.make("kept", f"FROM stored WHERE ({to_remove}) IS NOT TRUE")
        return write_partitions(db, into.staging, table, "kept", fields)
