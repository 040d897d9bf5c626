"""The log: immutable Parquet partitions, and the manifest that says which of them count."""

from pathlib import Path
from typing import ClassVar

from seqrank.core.documents import Document, Record, digest
from seqrank.core.schema import Table
from seqrank.core.workspace import Workspace


class Partition(Record):
    """Whole days of one table. Quiet days share a file, so that a sparse decade is not 4,000 files."""

    name: str  # relative to the log's folder, and derived from the content
    rows: int
    first: int | None = None  # the earliest and latest timestamp
    last: int | None = None


class Delivery(Record):
    """What one input file added to one table."""

    table: Table
    source: str
    partitions: list[Partition]


class Manifest(Document):
    """Everything that a run reads. Cached steps are pure functions of it and their config."""

    FILE: ClassVar[str] = "manifest.json"

    deliveries: list[Delivery] = []
    simulated: bool = False
    # The champion when the newest data arrived: where a warm start begins.
    parent: str | None = None

    @property
    def fingerprint(self) -> str:
        return digest(self)

    def partitions(self, table: Table) -> list[Partition]:
        return [
            part for delivery in self.deliveries if delivery.table == table for part in delivery.partitions
        ]


def files(workspace: Workspace, manifest: Manifest, table: Table) -> list[Path]:
    """Local paths of a table's partitions, whether they are committed or still staged."""
    return [
        (workspace.log if workspace.log.exists(part.name) else workspace.staging).local(part.name)
        for part in manifest.partitions(table)
    ]
