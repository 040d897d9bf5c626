"""Proposes settings for a user's file from its first rows, for `seqrank init`."""

from dataclasses import dataclass, field
from typing import Any

from seqrank.core.config.data import Columns, Source
from seqrank.core.errors import InputError
from seqrank.core.schema import Table
from seqrank.ingest.duckdb_session import Session, session
from seqrank.ingest.parsing import parse, rejects, timestamps
from seqrank.ingest.reading import column_mapping, reader, sources

SAMPLE_LINES = 200_000


@dataclass
class Proposal:
    settings: dict[str, Any] = field(default_factory=dict)  # keys of `Source`
    doubt: str | None = None  # what the user has to settle before the file can be read


def propose_source(table: Table, source: Source) -> Proposal:
    """Returns the settings to add to `source`, judging by its first file."""
    proposal = Proposal()
    with session() as db:
        if not (found := sources.sample(table, source, db.scratch, SAMPLE_LINES)):
            raise InputError(f"{source.path} holds no data files.")
        raw = reader.read(db, found[0], table, source, limit=SAMPLE_LINES)
        if not raw.columns:
            raise InputError(f"{raw.name} is empty.")
        try:
            _fill(db, raw, table, source, proposal.settings)
        except InputError as error:
            proposal.doubt = str(error)
    return proposal


def _fill(db: Session, raw: reader.RawTable, table: Table, source: Source, settings: dict[str, Any]) -> None:
    roles = column_mapping.match(raw.columns, table, source, raw.name)
    mapping = {}
    for role in column_mapping.REQUIRED[table] + column_mapping.OPTIONAL[table]:
        free = [column for column in raw.columns if column not in roles.values()]
        if role not in roles and (column := column_mapping.propose(role, free)):
            roles[role], mapping[role] = column, column.name
    if mapping:
        settings["columns"] = mapping
    if "dwell" in mapping and column_mapping.normalize_name(mapping["dwell"]).endswith("ms"):
        settings["dwell_unit"] = "ms"

    source = source.model_copy(update={"columns": Columns(**source.columns.model_dump() | mapping)})
    layout = parse.detect_layout(db, raw, table, source, {})
    time = layout.roles.get("timestamp") or layout.roles.get("valid_from")
    if time and (unit := timestamps.infer_unit(db, layout.rows, time, table, raw.name)):
        settings["time_unit"] = unit
    parse.choose_fields(db, layout, {}, [])
    if layout.fields and source.fields is None:
        settings["fields"] = layout.kinds
    if layout.ignored:
        settings["ignore"] = [layout.extra[name].name for name in layout.ignored]
    parse.parse(db, layout)
    if (bad := rejects.collect(db, raw)).count * 2 > bad.total:
        raise InputError(bad.first())
