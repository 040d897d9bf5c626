"""Reads the file of requests for `seqrank score`, and the file of users for `seqrank recommend`."""

from pathlib import Path

import pyarrow as pa

from seqrank.core.config.data import Columns, DataConfig, Source
from seqrank.core.errors import InputError
from seqrank.core.progress import log
from seqrank.core.schema import FIELD_TYPES
from seqrank.core.workspace.manifest import Manifest
from seqrank.ingest.duckdb_session import quoted, session
from seqrank.ingest.event_keys import REQUEST_ID
from seqrank.ingest.parsing import parse, rejects
from seqrank.ingest.parsing.field_inference import ParsedField
from seqrank.ingest.parsing.file_layout import detect_layout
from seqrank.ingest.reading import column_mapping, reader, sources
from seqrank.ingest.reading.presets import source_of

_NEEDED = ("user_id", "item_id", "timestamp")
_OPTIONAL = ("request_id", "session_id")
# Settings that describe the training files themselves, which a requests file need not share.
_FILE_SETTINGS = {"path", "format", "delimiter", "names", "where", "where_not", "quoted", "lists", "columns"}


def read_requests(path: Path, data: DataConfig, manifest: Manifest) -> pa.Table:
    """Returns one row per candidate, in file order: ids, `timestamp` in milliseconds, and context.

    Columns may have seqrank's names, or those configured for impressions (without impressions, for events).
    """
    context = manifest.fields("impressions")
    trained = source_of(data, "impressions" if manifest.partitions("impressions") else "events")
    with session() as db:
        settings = trained.model_dump(exclude=_FILE_SETTINGS)
        names = trained.columns.model_dump(include={*_NEEDED, *_OPTIONAL})
        source = Source(**settings, columns=Columns(**names))
        raw = reader.read(db, sources.local_file(path), "impressions", source)
        if not raw.columns:
            raise InputError(f"{path.name} is empty. It needs the columns {', '.join(_NEEDED)}.")
        layout = detect_layout(db, raw, "impressions", source, context, is_log=False)
        layout.roles = {role: layout.roles[role] for role in (*_NEEDED, *_OPTIONAL) if role in layout.roles}
        layout.fields = {
            name: ParsedField(layout.extra[name], context[name]) for name in context if name in layout.extra
        }
        if absent := [name for name in context if name not in layout.fields]:
            log.warning(
                "%s has no column %s; that context is scored as unknown.", path.name, ", ".join(absent)
            )
        parse.parse(db, layout)
        if (bad := rejects.collect(db, raw)).count:
            raise InputError(f"{bad.first()} {bad.count:,} of {bad.total:,} rows cannot be read.")
        fields = "".join(
            f", {quoted(name) if name in layout.fields else 'NULL'}::{FIELD_TYPES[kind]} AS {quoted(name)}"
            for name, kind in context.items()
        )
        timed = "SELECT rowid AS _order, * REPLACE (epoch_ms(timestamp) AS timestamp) FROM parsed"
        return db.table(f"""
            SELECT {REQUEST_ID} AS request_id, user_id, item_id, epoch_ms(timestamp) AS timestamp{fields}
            FROM ({timed}) ORDER BY _row, _order""")


def read_user_ids(path: Path, data: DataConfig) -> pa.ChunkedArray:
    """Returns the distinct ids in a file's user column, in file order. A `.txt` file is only that column."""
    events = source_of(data, "events")
    settings = events.model_dump(exclude=_FILE_SETTINGS) | {"fields": None}
    if is_plain := path.suffix.lower() == ".txt":
        settings |= {"names": ["user_id"], "delimiter": "\t", "quoted": False}
    source = Source(**settings, columns=Columns(user_id=events.columns.user_id))
    with session() as db:
        raw = reader.read(db, sources.local_file(path), "users", source)
        if not (column := column_mapping.match(raw.columns, "users", source, raw.name).get("user_id")):
            raise InputError(
                f'{path.name} has no column "user_id". A list without a header must end in .txt.'
            )
        raw.columns = [column]
        parse.parse(db, detect_layout(db, raw, "users", source, {}, is_log=False))
        if (bad := rejects.collect(db, raw)).count:
            raise InputError(f"{bad.first()} {bad.count:,} of {bad.total:,} rows cannot be read.")
        header = "WHERE NOT (_row = 0 AND user_id = 'user_id')" if is_plain else ""
        return db.table(f"SELECT user_id FROM parsed {header} GROUP BY 1 ORDER BY min(_row)")[0]
