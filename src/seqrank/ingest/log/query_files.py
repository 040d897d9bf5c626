"""Saves what is new in a source's database as files, which are then staged like any others.

What has been read is recorded in the manifest, so it counts only once the run commits.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from seqrank.core import progress
from seqrank.core.config.data import Exclusions, Source
from seqrank.core.documents import digest
from seqrank.core.errors import InputError
from seqrank.core.schema import Table
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace.manifest import TIMED, IngestedFile, QueryProgress
from seqrank.ingest.log.exclusions import is_excluded
from seqrank.ingest.log.transaction import LogTransaction
from seqrank.ingest.reading import column_mapping
from seqrank.ingest.reading.column_mapping import Column
from seqrank.ingest.reading.cursor_ranges import NewRows
from seqrank.ingest.reading.database import SUFFIX, Query, Row, open_query
from seqrank.ingest.reading.sources import InputFile

FILE_ROWS = 2_000_000
# A click may be written into its impression's row after a run has read it, which changes no count.
UPDATED_IMPRESSION_RANGES = 2


class _Cursor(NamedTuple):
    column: str
    is_timestamp: bool


def query_files(
    transaction: LogTransaction, table: Table, source: Source, settings: str, exclude: Exclusions
) -> list[InputFile]:
    """Returns the files to stage. `settings` is a digest of how the source is parsed."""
    with progress.task(f"Querying {table} from {source.path}"), open_query(table, source) as query:
        folder = transaction.scratch / f"query-{table}"
        if table not in TIMED:
            if source.cursor:
                raise InputError(f"Remove data.{table}.cursor: every run reads all {table}, to find changes.")
            url, content = _save(query, query.rows(query.everything), folder, 0)
            return [InputFile(f"{table}-query{SUFFIX}", url, content)]

        manifest, cursor = transaction.manifest, _choose_cursor(query, table, source)
        earlier, reading = manifest.queries.get(table), digest(settings, source.query or "")[:8]
        new = NewRows(query, cursor.column, earlier.read if earlier else None)
        if earlier:
            _apply_config_changes(transaction, table, new, reading != earlier.reading, exclude)
        if table == "impressions":
            new.reread(UPDATED_IMPRESSION_RANGES)
        if cursor.is_timestamp and new.nulls:
            progress.log.warning(
                "%s %s have no %s, and are left out.", f"{new.nulls:,}", table, cursor.column
            )
            new.skip_nulls()
        parts = enumerate(_even_parts(new.rows(), new.expected))
        saved = [_save(query, rows, folder, number) for number, rows in parts]
        manifest.queries[table] = QueryProgress(reading=reading, read=new.ranges)
        return [
            InputFile(f"{table}-query-{reading}-{content[:8]}{SUFFIX}", url, content)
            for url, content in saved
        ]


def _choose_cursor(query: Query, table: Table, source: Source) -> _Cursor:
    """Returns the configured cursor, or else the time of arrival, or else the row's own time."""
    columns, where = [Column(name, name) for name in query.columns], f"data.{table}.query"
    roles = column_mapping.match(columns, table, source, where)
    if source.cursor:
        cursor = column_mapping.find_column(columns, source.cursor, where)
    else:
        cursor = roles.get("received_at") or roles.get("timestamp")
    if cursor is None:
        key = (
            "cursor" if source.cursor or isinstance(source.columns.timestamp, tuple) else "columns.timestamp"
        )
        raise InputError(f"Set data.{table}.{key} to one of the query's columns: {', '.join(query.columns)}.")
    return _Cursor(cursor.name, cursor == roles.get("timestamp"))


def _apply_config_changes(
    transaction: LogTransaction, table: Table, new: NewRows, has_changed: bool, exclude: Exclusions
) -> None:
    """Reads everything again if the config now asks for other rows than the log has."""
    manifest, days = transaction.manifest, transaction.base.excluded_days
    own = [each for each in manifest.deliveries if each.source.startswith(f"{table}-query-")]
    if not set(days) <= set(exclude.days) or any(_leaves(each, exclude) for each in own):
        new.reread()
    if not has_changed:
        return
    # The log may be the only copy of rows that the database has purged, and then they must stay.
    if new.has_oldest_rows:
        progress.log.warning(
            "The query of the %s, or how it is read, has changed: all are read again.", table
        )
        manifest.deliveries = [each for each in manifest.deliveries if each not in own]
        new.reread()
    else:
        progress.log.warning(
            "The query of the %s, or how it is read, has changed, and it no longer starts where it did. The "
            'log keeps the earlier rows as they were read. To replace them, add "%s" to data.exclude.files.',
            table,
            '", "'.join(sorted({f"{each.source.rpartition('-')[0]}-*" for each in own})),
        )


def _leaves(delivery: IngestedFile, exclude: Exclusions) -> bool:
    return delivery.stats is not None and is_excluded(delivery.source, delivery.stats.content, exclude.files)


def _even_parts(rows: Iterator[Row], expected: int) -> Iterator[Iterable[Row]]:
    """Splits rows evenly. In a small last file, one bad row would be above `data.max_rejected`."""
    parts = max(math.ceil(expected / FILE_ROWS), 1)
    for number, first in enumerate(rows, 1):
        yield chain([first], rows if number == parts else islice(rows, expected // parts - 1))


def _save(query: Query, rows: Iterable[Row], folder: Folder, number: int) -> tuple[str, str]:
    """Returns the saved file's location, and a digest of its content."""
    with folder.writable_dir() as path:
        content = query.save(rows, path / f"{number}{SUFFIX}")
    return f"{folder}/{number}{SUFFIX}", content
