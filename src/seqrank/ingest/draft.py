"""The next manifest while it is being put together, and the partitions that it stages."""

from collections.abc import Iterator, Mapping, Sequence

from seqrank.core.clock import DAY, to_datetime
from seqrank.core.documents import digest
from seqrank.core.log import Delivery, Manifest, Partition, locate
from seqrank.core.schema import FieldKind, Table
from seqrank.core.workspace import Workspace
from seqrank.ingest.sql import Session, column_types, literal, quoted, scan

TIMED: tuple[Table, ...] = ("events", "impressions")
# Days share a partition until it holds this many rows.
PARTITION_ROWS = 100_000


class Draft:
    """Reads the log from `workspace`, and writes only to `into`."""

    def __init__(self, db: Session, base: Manifest, workspace: Workspace, into: Workspace) -> None:
        self.db, self.base, self.workspace, self.into = db, base, workspace, into
        self.manifest = base.model_copy(deep=True)
        committed = workspace.log.load(Manifest)
        # Several stagings can build on each other before one commit. They are one batch.
        extends_log = base == (committed or Manifest())
        self.batch = (
            base.batch + 1 if extends_log or base.batch == (committed or Manifest()).batch else base.batch
        )
        self.follows = (committed.fingerprint if committed else None) if extends_log else base.follows

    def finish(self) -> Manifest:
        """The base itself if nothing changed, so that repeating a step repeats its output."""
        if self.manifest == self.base:
            return self.base
        batch = max([self.base.batch, *(delivery.batch for delivery in self.manifest.deliveries)])
        return self.manifest.model_copy(update={"batch": batch, "follows": self.follows})

    def span(self) -> tuple[int, int] | None:
        """The earliest and latest time of any event or impression."""
        parts = (part for table in TIMED for part in self.manifest.partitions(table))
        moments = [moment for part in parts for moment in (part.first, part.last) if moment is not None]
        return (min(moments), max(moments)) if moments else None

    def scan(self, table: Table, parts: Sequence[Partition], numbered: bool = False) -> str:
        paths = [locate(part, self.workspace, self.into) for part in parts]
        return scan(table, self.manifest.fields(table), paths, numbered)

    def write(self, table: Table, rows: str, fields: Mapping[str, FieldKind]) -> list[Partition]:
        """Stages the rows of a DuckDB table."""
        types = column_types(table, fields)
        typed = ", ".join(f"{quoted(name)}::{kind} AS {quoted(name)}" for name, kind in types.items())
        time = "timestamp" if table in TIMED else "valid_from"
        order = "timestamp, key" if table in TIMED else f"{next(iter(types))}, valid_from NULLS FIRST"
        parts, path = [], self.db.scratch / "partition.parquet"
        for condition in self._day_ranges(rows) if table in TIMED else ["true"]:
            chosen = f"(SELECT {typed} FROM {rows} WHERE {condition})"
            count, first, last, checksum = self.db.row(f"""
                SELECT count(*), epoch_ms(min({time})), epoch_ms(max({time})), sum(hash(_each))
                FROM {chosen} _each""")
            if count:
                day = "always" if first is None else to_datetime(first).date().isoformat()
                name = f"{table}/{day}-{digest(str(types), f'{count} {checksum}')}.parquet"
                self.db.run(f"COPY (FROM {chosen} ORDER BY {order}) TO {literal(path)} (COMPRESSION zstd)")
                self.into.staging.upload(path, name)
                parts.append(Partition(name=name, rows=count, first=first, last=last))
        return parts

    def remove_rows(self, delivery: Delivery, parts: Sequence[Partition], condition: str) -> int:
        """Stages new partitions in place of those among `parts` that have rows to remove."""
        before = delivery.rows
        for part in parts:
            self.db.make("_kept", f"FROM {self.scan(delivery.table, [part])} WHERE ({condition}) IS NOT TRUE")
            if self.db.value("SELECT count(*) FROM _kept") < part.rows:
                place = delivery.partitions.index(part)
                delivery.partitions[place : place + 1] = self.write(delivery.table, "_kept", delivery.fields)
        return before - delivery.rows

    def _day_ranges(self, rows: str) -> Iterator[str]:
        days = self.db.rows(f"SELECT epoch_ms(timestamp::DATE), count(*) FROM {rows} GROUP BY 1 ORDER BY 1")
        start, held = None, 0
        for midnight, count in days:
            start, held = midnight if start is None else start, held + count
            if held >= PARTITION_ROWS or midnight == days[-1][0]:
                yield f"timestamp >= epoch_ms({start}) AND timestamp < epoch_ms({midnight + DAY})"
                start, held = None, 0
