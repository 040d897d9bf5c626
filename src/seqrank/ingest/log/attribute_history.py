"""Stores the attributes of items and users as versions in time.

Of two versions that are valid from the same time, the one delivered later wins.
"""

from collections.abc import Mapping

import pyarrow as pa

from seqrank.core.schema import COLUMNS, SEPARATOR, FieldKind, Table, anonymous_item
from seqrank.core.workspace.manifest import Partition
from seqrank.ingest.duckdb_session import Session, column_types, literal, quoted
from seqrank.ingest.log.transaction import LogTransaction, write_partitions


def write_changes(
    transaction: LogTransaction,
    table: Table,
    rows: str,
    fields: Mapping[str, FieldKind],
    since: int | None,
    sparse: bool = False,
) -> tuple[list[Partition], dict[str, FieldKind]]:
    """Stages the `rows` that change something, as complete versions. Returns partitions and fields.

    An undated change to a known entity is valid from `since`. In `sparse` rows a null keeps the earlier
    value; otherwise it clears it. A new field with a past date is also filled into the later versions.
    """
    entity = next(iter(COLUMNS[table]))
    known = transaction.manifest.fields(table)
    every = known | dict(fields)
    types = column_types(table, every)

    def stated(name: str, stating: Mapping[str, FieldKind], nulls: bool) -> str:
        # Wrapping tells "stated to be null" from "not stated", which is filled from the version before.
        value = f"{{v: {quoted(name)}::{types[name]}}}"
        if name not in stating:
            return f"NULL::STRUCT(v {types[name]})"
        return value if nulls else f"CASE WHEN {quoted(name)} IS NOT NULL THEN {value} END"

    slots = {name: f"_{n}" for n, name in enumerate(every)}
    old = "".join(f", {stated(name, known, True)} AS {slot}" for name, slot in slots.items())
    new = "".join(f", {stated(name, fields, not sparse)} AS {slot}" for name, slot in slots.items())
    filled = "".join(f", (last_value({s} IGNORE NULLS) OVER history).v AS {s}_now" for s in slots.values())
    state = f"row(0{''.join(f', {slot}_now' for slot in slots.values())})"
    as_stored = (
        f"CASE WHEN _file IS NOT NULL THEN row(0{''.join(f', {slot}.v' for slot in slots.values())}) END"
    )
    named = "".join(f", {slot}_now AS {quoted(name)}" for name, slot in slots.items())
    history = f"history AS (PARTITION BY {entity} ORDER BY valid_from NULLS FIRST, _file NULLS LAST)"
    stored = transaction.scan(table, transaction.manifest.partitions(table), numbered=True)
    moved = "NULL" if since is None else f"epoch_ms({since})"
    transaction.db.make(
        "changes",
        f"""WITH old AS (
            SELECT {entity}, valid_from, _file{old} FROM {stored}
            WHERE {entity} IN (SELECT {entity} FROM {rows})
        ), new AS (
            SELECT {entity}, CASE WHEN {entity} IN (SELECT {entity} FROM old)
                AND count(valid_from) OVER (PARTITION BY {entity}) = 0 THEN {moved} ELSE valid_from END,
                NULL{new}
            FROM {rows}
        ), filled AS (
            SELECT *{filled} FROM (FROM old UNION ALL FROM new) WINDOW {history}
        )
        SELECT {entity}, valid_from{named} FROM filled
        WINDOW {history}, instant AS (PARTITION BY {entity}, valid_from ORDER BY _file NULLS LAST)
        -- Keep the last version of each instant, if it differs from what the log already has for it.
        QUALIFY lead(true) OVER instant IS NULL AND {state} IS DISTINCT FROM
            coalesce(last_value({as_stored} IGNORE NULLS) OVER instant, lag({state}) OVER history)""",
    )
    return write_partitions(transaction.db, transaction.into.staging, table, "changes", every), every


def with_anonymous_items(db: Session, rows: str, fields: Mapping[str, FieldKind]) -> str:
    """Returns SQL for these events, with a missing item id derived from the event's attributes."""
    attributes = f"struct_pack({', '.join(f'{quoted(name)} := {rows}.{quoted(name)}' for name in fields)})"
    distinct = db.table(f"SELECT DISTINCT {attributes} AS _attributes FROM {rows} WHERE item_id IS NULL")
    if not distinct.num_rows:
        return rows
    ids = pa.array([anonymous_item(each) for each in distinct["_attributes"].to_pylist()])
    db.connection.register("anonymous", distinct.append_column("_id", ids))
    return f"""(
        SELECT {rows}.* REPLACE (coalesce(item_id, _id) AS item_id)
        FROM {rows} LEFT JOIN anonymous ON {attributes} IS NOT DISTINCT FROM _attributes)"""


def described_items(events: str, fields: Mapping[str, FieldKind]) -> str:
    """Returns SQL for the item attributes that events carry, with one row for each item and time."""
    names = [quoted(name) for name in fields]
    return f"""
        SELECT item_id,
            CASE WHEN NOT starts_with(item_id, {literal(SEPARATOR)}) THEN timestamp END AS valid_from,
            {", ".join(f"arg_max({name}, key) AS {name}" for name in names)}
        FROM {events} WHERE {" OR ".join(f"{name} IS NOT NULL" for name in names)} GROUP BY 1, 2"""
