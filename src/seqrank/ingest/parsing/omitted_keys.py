"""Adds empty columns for the keys that no row of a file has.

A JSON writer leaves out a key that has no value. So an hour with only page views has no item id, and a day
without orders has no revenue.
"""

from seqrank.core.config.data import Source
from seqrank.core.schema import Table
from seqrank.core.workspace.manifest import TIMED
from seqrank.ingest.duckdb_session import Session
from seqrank.ingest.reading import column_mapping
from seqrank.ingest.reading.column_mapping import Column
from seqrank.ingest.reading.reader import RawTable

FEWEST_TO_JUDGE = 100  # rows, for a file in which none has a user or an item
_IDS = ("user_id", "item_id")
# Without any other column, the rows would mean something else.
_OPTIONAL = ("value", "dwell", "session_id")


def add_omitted(
    db: Session, raw: RawTable, table: Table, source: Source, absent: list[str], is_first: bool
) -> list[str]:
    """Adds a column to `raw` for each `absent` role that the file may lack, and returns those roles.

    In the log's first file an absent key is probably misspelt, and in a large file an absent id was probably
    renamed. Nothing is added for those, unless the file is in one behaviour's folder.
    """
    roles = column_mapping.match(raw.columns, table, source, raw.name)
    has_one_behavior = "behavior" in roles and roles["behavior"].in_folder
    if not absent or table not in TIMED or (is_first and not has_one_behavior):
        return []
    is_small = db.value("SELECT count(*) FROM raw") < FEWEST_TO_JUDGE
    allowed = _OPTIONAL + _IDS if has_one_behavior or is_small else _OPTIONAL
    free = [column for column in raw.columns if column not in roles.values()]
    omitted = [role for role in absent if role in allowed and _is_omitted(role, raw, free, source)]
    for role in omitted:
        db.run(f"ALTER TABLE raw ADD omitted_{role} VARCHAR")
        raw.columns.append(Column(source.columns.name_of(role) or role, f"omitted_{role}"))
    return omitted


def _is_omitted(role: str, raw: RawTable, free: list[Column], source: Source) -> bool:
    name = source.columns.name_of(role)
    if not name:
        # The file may have the id under another name.
        return raw.is_json and not column_mapping.likely(role, free)
    holds_objects = any(column.name == name for column in free)
    return (raw.is_json or "." in name) and not holds_objects
