"""The manifest, which lists the immutable Parquet partitions that make up the log."""

from collections.abc import Collection, Iterable
from datetime import date
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from seqrank.core.config.data import Attribution
from seqrank.core.config.section import STORED
from seqrank.core.documents import Document, Record, digest, stored_as
from seqrank.core.schema import FieldKind, StoredTable, Table
from seqrank.core.workspace import Workspace

LIVE_IMPRESSIONS = 100_000
TIMED: tuple[Table, ...] = ("events", "impressions")

Span = tuple[int, int]


class Partition(Record):
    """One Parquet file of a table. Days with few rows share a file, which keeps the files few."""

    name: str  # relative to the log's folder, and derived from the content
    rows: int
    first: int | None = None  # the earliest and latest timestamp
    last: int | None = None
    behaviors: list[str] = []
    has_arrivals: bool = Field(False, exclude_if=lambda has: not has)  # whether a row says when it arrived


class IngestStats(Record):
    """How an input file was read, and what became of its rows."""

    table: Table  # the source it came from: a file of events can also add to the items table
    content: str  # a digest of its bytes
    reading: str  # a digest of the settings it was read with
    rows: int = 0
    repeated: int = 0
    rejected: int = 0
    erased: int = 0
    # Rows that are skipped without being bad: a guest's without a session, and those about no item.
    without_user: int = Field(0, exclude_if=lambda rows: not rows)
    without_item: int = Field(0, exclude_if=lambda rows: not rows)
    last: int | None = None  # its last time, leaving out outliers and counting repeated rows
    excluded: list[date] = []  # days of it that were left out
    ignored: list[str] = []  # columns that do not behave like fields
    covers: list[str] = []  # the content of earlier files that it repeats in full
    since: int | None = None  # when its undated changes to items or users took effect


class IngestedFile(Record):
    """A delivery: what one input file added to one table."""

    table: StoredTable
    source: str
    partitions: list[Partition]
    batch: int = 0  # deliveries of one run share a number
    stats: Annotated[IngestStats | None, stored_as("receipt")] = None  # None for rows that came from no file
    fields: dict[str, FieldKind] = {}

    @property
    def behaviors(self) -> list[str]:
        return sorted({name for part in self.partitions for name in part.behaviors})

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.partitions)

    @property
    def label(self) -> str:
        """The file's name and a digest of its content, which tells apart files with the same name."""
        return f"{self.source}@{self.stats.content[:8]}" if self.stats else self.source


class Arrivals(Record):
    """How the rows of a table with times of arrival came in."""

    late_rows: int  # that arrived after they happened, other than in a backfill
    backfills: list[date]  # the days on which history was loaded in bulk


class CursorRanges(Record):
    """The rows of a query that have been read, as consecutive ranges of one column. Values are text."""

    column: str
    kind: str  # the Python type of its values
    first: str | None  # the lowest value that it has ever had
    ranges: list[tuple[str, int]]  # each range's last value, and its number of rows
    nulls: int  # the rows without a value


class QueryProgress(Record):
    """How far a source in a database has been read."""

    reading: str  # a digest of the query, and of the settings it was read with
    read: CursorRanges


class Manifest(Document):
    """Everything that a run reads. Cached steps are pure functions of it and their config."""

    FILE: ClassVar[str] = "manifest.json"
    FORMAT: ClassVar[int] = 2

    deliveries: list[IngestedFile] = []
    simulated: bool = False
    # The champion when the newest data arrived: where a warm start begins.
    parent: str | None = None
    # The offset of the last journal entry that was added to the log.
    journal_offset: str | None = None
    attribution: Attribution = Attribution()
    # Decided from the first events, and kept: the behaviours that are clicks unless the config names others.
    default_clicks: list[str] = []
    # Decided as each behaviour first appears, and kept: those such as `dislike`, which are only history.
    default_history_only: list[str] = Field([], exclude_if=lambda names: not names)
    configured_history_only: list[str] | None = Field(None, exclude_if=lambda names: names is None)
    # When the crowd's events and impressions begin and end. A few users' outliers may lie outside it.
    spans: dict[Table, Span] = {}
    has_crowd: bool = False  # whether there are enough users to recognise outlying times
    unread: dict[Table, list[str]] = {}  # fields that the log holds and the config no longer asks for
    arrivals: dict[Table, Arrivals] = Field({}, exclude_if=lambda arrivals: not arrivals)
    queries: dict[Table, QueryProgress] = Field({}, exclude_if=lambda queries: not queries)
    excluded_days: list[date] = []
    erasures: int = 0  # how many erased users have been taken out
    # The number of the newest batch, and the fingerprint of the committed manifest that it was added to.
    batch: int = 0
    follows: str | None = None

    @classmethod
    def upgrade(cls, content: dict[str, Any]) -> dict[str, Any]:
        """Adds the click behaviours and time spans, which format 1 computed in every run."""
        old = cls.model_validate(content, context=STORED)
        spans = {table: span for table in TIMED if (span := span_of(old.partitions(table)))}
        clicks = usual_clicks(old.behaviors) or old.behaviors
        return content | {"default_clicks": clicks, "spans": spans, "has_crowd": bool(spans)}

    @property
    def behaviors(self) -> list[str]:
        return sorted({name for delivery in self.deliveries for name in delivery.behaviors})

    @property
    def clicks(self) -> list[str]:
        usual = [name for name in self.default_clicks if name not in self.history_only]
        return list(self.attribution.behaviors or usual or self.default_targets or self.default_clicks)

    @property
    def history_only(self) -> list[str]:
        """The behaviours that are no targets or clicks, unless the config names them as such."""
        return (
            self.default_history_only
            if self.configured_history_only is None
            else self.configured_history_only
        )

    @property
    def default_targets(self) -> list[str]:
        return [name for name in self.behaviors if name not in self.history_only]

    @property
    def span(self) -> Span | None:
        """The first and last time of the events and impressions together."""
        ends = [end for table, span in self.spans.items() if self.learns_from(table) for end in span]
        return (min(ends), max(ends)) if ends else None

    @property
    def has_late_rows(self) -> bool:
        return any(each.late_rows for each in self.arrivals.values())

    @property
    def has_catalogue(self) -> bool:
        """Whether a file has listed the items."""
        return any(each.stats and each.stats.table == "items" and each.rows for each in self.deliveries)

    @property
    def fingerprint(self) -> str:
        return digest(self)

    def partitions(self, table: StoredTable) -> list[Partition]:
        return [
            part for delivery in self.deliveries if delivery.table == table for part in delivery.partitions
        ]

    def fields(self, table: StoredTable) -> dict[str, FieldKind]:
        """Returns a table's fields. Older partitions may lack a field's column, so read columns by name."""
        held = (delivery.fields for delivery in self.deliveries if delivery.table == table)
        return {name: kind for fields in held for name, kind in fields.items()}

    def learns_from(self, table: Table) -> bool:
        """Returns whether training uses a table.

        Impressions count once a file has brought some or many have arrived live. Otherwise a site's first few
        live impressions would replace its events as the labels.
        """
        own = [delivery for delivery in self.deliveries if delivery.table == table]
        enough = any(each.stats for each in own) or sum(each.rows for each in own) >= LIVE_IMPRESSIONS
        return table != "impressions" or enough


def span_of(parts: Iterable[Partition]) -> Span | None:
    """Returns the earliest and latest timestamp in these partitions, outliers included."""
    moments = [moment for part in parts for moment in (part.first, part.last) if moment is not None]
    return (min(moments), max(moments)) if moments else None


def usual_clicks(behaviors: Collection[str]) -> list[str]:
    """Returns the behaviours named "click", or else "view", or else "pv", in any letter case."""
    found = ([each for each in behaviors if each.lower() == name] for name in ("click", "view", "pv"))
    return next(filter(None, found), [])


def locate(part: Partition, workspace: Workspace, into: Workspace | None = None) -> Path:
    """A partition's local path, whether it is committed, staged, or staged in the scratch space `into`."""
    if workspace.log.exists(part.name):
        return workspace.log.local(part.name)
    return (into if into and into.staging.exists(part.name) else workspace).staging.local(part.name)


def files(
    workspace: Workspace, manifest: Manifest, table: StoredTable, into: Workspace | None = None
) -> list[Path]:
    """Local paths of a table's partitions, oldest delivery first."""
    return [locate(part, workspace, into) for part in manifest.partitions(table)]
