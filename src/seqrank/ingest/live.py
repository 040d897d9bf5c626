"""Taking the journal in as data."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import pyarrow as pa

from seqrank.core.journal import Entry, Row
from seqrank.core.journals import journal_of
from seqrank.core.log import Manifest
from seqrank.core.published import read_published
from seqrank.core.schema import Table
from seqrank.core.workspace import Workspace
from seqrank.ingest.stage import stage_rows

SOURCE = "journal"
CHUNK_ROWS = 100_000


def stage_journal(base: Manifest, staged: Manifest, workspace: Workspace, into: Workspace) -> Manifest:
    """`staged` with the live rows that it lacks. `base` is the committed manifest that it extends."""
    tables, offset = live_rows(workspace, base)
    if offset is None:
        return staged
    taken = stage_rows(tables, SOURCE, staged, workspace, into, str(offset))
    # A new offset alone would make a new manifest, and so a retraining on the same data.
    crowded = sum(rows.num_rows for rows in tables.values()) >= CHUNK_ROWS
    return taken if crowded or taken.deliveries != base.deliveries else staged


def live_rows(workspace: Workspace, manifest: Manifest) -> tuple[dict[Table, pa.Table], int | None]:
    """What the journal holds beyond a manifest, and the offset that it reaches."""
    if (published := read_published(workspace)) is None:
        return {}, None
    with journal_of(workspace, published.store) as journal:
        after, head = int(manifest.journal_offset or 0), journal.head()
        return (_tables(journal.entries(after, head)), head) if head > after else ({}, None)


def _tables(entries: Iterable[Entry]) -> dict[Table, pa.Table]:
    loose: dict[Table, list[Row]] = defaultdict(list)
    chunks: dict[Table, list[pa.Table]] = defaultdict(list)
    versions: dict[tuple[str, int], Row] = defaultdict(dict)
    for _, kind, rows in entries:
        if kind == "items":
            for row in rows:  # of two changes at one moment, the later adds to the earlier
                versions[row["item_id"], row["valid_from"]] |= row
        elif kind != "availability":
            loose[kind] += rows
            if len(loose[kind]) >= CHUNK_ROWS:
                chunks[kind].append(_table(loose.pop(kind)))
    rest: Mapping[Table, list[Row]] = {**loose, "items": list(versions.values())}
    for table, rows in rest.items():
        chunks[table] += [_table(rows)] if rows else []
    return {
        table: pa.concat_tables(parts, promote_options="permissive")
        for table, parts in chunks.items()
        if parts
    }


def _table(rows: list[Row]) -> pa.Table:
    """A row leaves out what it does not state, so the columns are those of all rows."""
    return pa.Table.from_struct_array(pa.array(rows))
