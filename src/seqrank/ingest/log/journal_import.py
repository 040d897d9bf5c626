"""Stages the journal's live events, impressions, item changes and logins for the log."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from seqrank.core.journal.backup import JournalBackup
from seqrank.core.journal.base import JournalEntry, Row
from seqrank.core.journal.factory import journal_of
from seqrank.core.schema import StoredTable
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.core.workspace.manifest import Manifest, locate
from seqrank.features.online.stream_bootstrap import ParsingRules
from seqrank.ingest.log.staging import stage_rows

SOURCE, UPGRADE = "journal", "format 1"
CHUNK_ROWS = 100_000


def stage_journal(base: Manifest, staged: Manifest, workspace: Workspace, into: Workspace) -> Manifest:
    """Returns `staged` with the live rows that it lacks. `base` is the committed manifest that it extends."""
    staged = _with_marks_of_format_1(staged, workspace, into)
    tables, marks, offset = live_rows(workspace, base)
    if offset is None:
        return staged
    taken = stage_rows(tables, SOURCE, staged, workspace, into, str(offset), _marks(marks))
    # A new offset or a mark alone would make a new manifest, and so a retraining on the same data.
    many = sum(rows.num_rows for rows in tables.values()) >= CHUNK_ROWS
    data = [[each for each in one.deliveries if each.table != "availability"] for one in (taken, base)]
    return taken if many or data[0] != data[1] or staged.deliveries != base.deliveries else staged


class LiveRows(NamedTuple):
    tables: dict[StoredTable, pa.Table]
    marks: dict[str, bool | None]  # whether each item is available; None if it was only described
    offset: int | None  # of the last journal entry that was read


def live_rows(workspace: Workspace, manifest: Manifest) -> LiveRows:
    """Returns what the service accepted after the manifest's journal offset."""
    if (published := read_published(workspace)) is None:
        return LiveRows({}, {}, None)
    with journal_of(workspace, published.store) as journal:
        # The backup is read first, so that the journal has whatever it lacks.
        after = int(manifest.journal_offset or 0)
        entries = JournalBackup(workspace).marks(after)
        head = max([journal.head(), *(entry.offset for entry in entries)])
        if head <= after:
            return LiveRows({}, {}, None)

        def collecting_marks(entry: JournalEntry) -> JournalEntry:
            entries.extend([entry] * (entry.kind in ("items", "availability")))
            return entry

        tables = _tables(map(collecting_marks, journal.entries(after, head)))
    marks: dict[str, bool | None] = {}
    for row in (row for entry in sorted(entries, key=lambda entry: entry.offset) for row in entry.rows):
        marks[row["item_id"]] = row.get("available", marks.get(row["item_id"]))
    return LiveRows(tables, marks, head)


def _with_marks_of_format_1(staged: Manifest, workspace: Workspace, into: Workspace) -> Manifest:
    """Moves the availability marks of a format 1 workspace into the log.

    That format kept them with the features, and did not record which items callers had listed.
    """
    published = read_published(workspace)
    rules = (workspace.features / published.bootstrap).load(ParsingRules) if published else None
    if not (rules and rules.from_format_1) or any(each.source == UPGRADE for each in staged.deliveries):
        return staged
    posted = (each for each in staged.deliveries if (each.table, each.source) == ("items", SOURCE))
    tables = (pq.read_table(locate(part, workspace, into)) for each in posted for part in each.partitions)
    marks: dict[str, bool | None] = {each: None for table in tables for each in table["item_id"].to_pylist()}
    marks |= dict.fromkeys(rules.unavailable, False)
    return stage_rows({}, UPGRADE, staged, workspace, into, marks=_marks(marks))


def _marks(marks: Mapping[str, bool | None]) -> pa.Table:
    columns = {"item_id": pa.array(marks, pa.string()), "available": pa.array(marks.values(), pa.bool_())}
    return pa.table(columns)


def _tables(entries: Iterable[JournalEntry]) -> dict[StoredTable, pa.Table]:
    buffered: dict[StoredTable, list[Row]] = defaultdict(list)
    chunks: dict[StoredTable, list[pa.Table]] = defaultdict(list)
    versions: dict[tuple[str, int], Row] = defaultdict(dict)
    for _, kind, rows in entries:
        if kind == "items":
            for row in rows:  # of two changes at one moment, the later adds to the earlier
                versions[row["item_id"], row["valid_from"]] |= row
        elif kind != "availability":
            buffered[kind] += rows
            if len(buffered[kind]) >= CHUNK_ROWS:
                chunks[kind].append(_table(buffered.pop(kind)))
    rest: Mapping[StoredTable, list[Row]] = {**buffered, "items": list(versions.values())}
    for table, rows in rest.items():
        chunks[table] += [_table(rows)] if rows else []
    return {
        table: pa.concat_tables(parts, promote_options="permissive")
        for table, parts in chunks.items()
        if parts
    }


def _table(rows: list[Row]) -> pa.Table:
    """Converts rows to a table with every column that any of them has."""
    return pa.Table.from_struct_array(pa.array(rows))
