"""The log: immutable Parquet partitions, and the manifest that says which of them count."""

from datetime import date
from pathlib import Path
from typing import ClassVar

from seqrank.core.config.data import Attribution
from seqrank.core.documents import Document, Record, digest
from seqrank.core.schema import FieldKind, Table
from seqrank.core.workspace import Workspace

LIVE_IMPRESSIONS = 100_000


class Partition(Record):
    """A stretch of one table. Quiet days share a file, so that a sparse decade is not 4,000 files."""

    name: str  # relative to the log's folder, and derived from the content
    rows: int
    first: int | None = None  # the earliest and latest timestamp
    last: int | None = None
    behaviors: list[str] = []


class Receipt(Record):
    """How an input file was read, and what became of its rows."""

    table: Table  # the source it came from: a file of events can also add to the items table
    content: str  # a digest of its bytes
    reading: str  # a digest of the settings it was read with
    rows: int = 0
    repeated: int = 0
    rejected: int = 0
    erased: int = 0
    last: int | None = None  # its latest timestamp, repeated rows included
    excluded: list[date] = []  # days of it that were left out
    ignored: list[str] = []  # columns that do not behave like fields
    covers: list[str] = []  # the content of earlier files that it repeats in full
    since: int | None = None  # when its undated changes to items or users took effect


class Delivery(Record):
    """What one input file added to one table."""

    table: Table
    source: str
    partitions: list[Partition]
    batch: int = 0  # deliveries of one run share a number
    receipt: Receipt | None = None  # None for rows that came from no file
    fields: dict[str, FieldKind] = {}

    @property
    def behaviors(self) -> list[str]:
        return sorted({name for part in self.partitions for name in part.behaviors})

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.partitions)

    @property
    def label(self) -> str:
        """Tells apart the deliveries of a file name that is reused."""
        return f"{self.source}@{self.receipt.content[:8]}" if self.receipt else self.source


class Manifest(Document):
    """Everything that a run reads. Cached steps are pure functions of it and their config."""

    FILE: ClassVar[str] = "manifest.json"

    deliveries: list[Delivery] = []
    simulated: bool = False
    # The champion when the newest data arrived: where a warm start begins.
    parent: str | None = None
    # How far the live journal has been taken in.
    journal_offset: str | None = None
    attribution: Attribution = Attribution()
    excluded_days: list[date] = []
    erasures: int = 0  # how many erased users have been taken out
    # The number of the newest batch, and the fingerprint of the committed manifest that it was added to.
    batch: int = 0
    follows: str | None = None

    @property
    def fingerprint(self) -> str:
        return digest(self)

    def partitions(self, table: Table) -> list[Partition]:
        return [
            part for delivery in self.deliveries if delivery.table == table for part in delivery.partitions
        ]

    def fields(self, table: Table) -> dict[str, FieldKind]:
        """Partitions written before a field first arrived lack its column, so read them by name."""
        held = (delivery.fields for delivery in self.deliveries if delivery.table == table)
        return {name: kind for fields in held for name, kind in fields.items()}

    def learns_from(self, table: Table) -> bool:
        """The first few impressions that a site reports live must not replace its events as the labels."""
        own = [delivery for delivery in self.deliveries if delivery.table == table]
        enough = any(each.receipt for each in own) or sum(each.rows for each in own) >= LIVE_IMPRESSIONS
        return table != "impressions" or enough

    def newest(self, table: Table) -> int | None:
        return max((part.last for part in self.partitions(table) if part.last is not None), default=None)


def locate(part: Partition, workspace: Workspace, into: Workspace | None = None) -> Path:
    """A partition's local path, whether it is committed, staged, or staged in the scratch space `into`."""
    if workspace.log.exists(part.name):
        return workspace.log.local(part.name)
    return (into if into and into.staging.exists(part.name) else workspace).staging.local(part.name)


def files(
    workspace: Workspace, manifest: Manifest, table: Table, into: Workspace | None = None
) -> list[Path]:
    """Local paths of a table's partitions, oldest delivery first."""
    return [locate(part, workspace, into) for part in manifest.partitions(table)]
