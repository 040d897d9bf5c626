"""From the log's partitions to sorted arrays."""

from collections.abc import Sequence
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from seqrank.core.clock import DAWN
from seqrank.core.config.data import DataConfig
from seqrank.core.log import Manifest, files
from seqrank.core.machine import cores
from seqrank.core.schema import COLUMNS, SEPARATOR, TABLES, Table
from seqrank.core.workspace import Workspace
from seqrank.features.arrays import Array, offsets_of
from seqrank.features.timeline import (
    CLICKED,
    SHOWN,
    Attributes,
    Events,
    Requests,
    Stream,
    Timeline,
    Touches,
    numbers_in,
)
from seqrank.ingest.attribution import labelled_impressions

Connection = duckdb.DuckDBPyConnection


def read_log(
    workspace: Workspace,
    manifest: Manifest,
    into: Workspace | None = None,
    first_items: pa.Table | None = None,
) -> Timeline:
    """Entities are numbered by first appearance, so later data leaves earlier numbers alone.

    The items in `first_items` (a column "id") keep their places, to match a published item state.
    """
    with duckdb.connect(config={"threads": cores()}) as db:
        for table in TABLES:
            _view(db, table, files(workspace, manifest, table, into) if manifest.learns_from(table) else [])
        shown = labelled_impressions(DataConfig(attribution=manifest.attribution))
        db.execute(f"CREATE TEMP TABLE shown AS {shown}")
        first = [] if first_items is None else first_items["id"]
        db.register("first_items", pa.table({"id": pa.chunked_array(first or [[]], pa.string())}))
        _number(db, "item", "SELECT id, row_number() OVER () AS place FROM first_items")
        _number(db, "user", "SELECT '' AS id, 0 AS place WHERE false")
        db.execute("""
            CREATE TEMP TABLE behaviors AS
            SELECT behavior AS name, (row_number() OVER (ORDER BY behavior) - 1)::INT AS number
            FROM (SELECT DISTINCT behavior FROM events)""")
        items, users = _attributes(db, "item"), _attributes(db, "user")
        events = _events(db, len(users))
        anonymous = _arrays(db, "SELECT starts_with(id, ?) FROM item_numbers ORDER BY number", SEPARATOR)[0]
        order = np.lexsort((events.key, events.time))
        return Timeline(
            events=events,
            touches=Touches.of(events, len(items)),
            activity=Stream(events.item[order], events.time[order], events.behavior[order]),
            exposures=_exposures(db),
            impressions=_impressions(db),
            behaviors=db.sql("SELECT name FROM behaviors ORDER BY number").to_arrow_table(),
            items=items,
            users=users,
            anonymous=anonymous,
        )


def _view(db: Connection, table: Table, partitions: Sequence[Path]) -> None:
    if partitions:
        paths = [str(file) for file in partitions]
        db.read_parquet(paths, union_by_name=True, hive_partitioning=False).create_view(table)
    else:
        nothing = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in COLUMNS[table].items())
        db.execute(f"CREATE TEMP VIEW {table} AS SELECT {nothing} WHERE false")


def _arrays(db: Connection, query: str, *parameters: object) -> list[Array]:
    return [np.asarray(column) for column in db.execute(query, parameters).fetchnumpy().values()]


def _number(db: Connection, entity: str, fixed: str) -> None:
    db.execute(f"""
        CREATE TEMP TABLE {entity}_numbers AS
        WITH seen AS (
            SELECT {entity}_id AS id, NULL AS place, min(timestamp) AS debut FROM events GROUP BY id
            UNION ALL SELECT {entity}_id, NULL, min(timestamp) FROM shown GROUP BY {entity}_id
            UNION ALL SELECT {entity}_id, NULL, NULL FROM {entity}s
            UNION ALL SELECT id, place, NULL FROM ({fixed})
        )
        SELECT id, (row_number() OVER (ORDER BY min(place), min(debut), id) - 1)::INT AS number
        FROM seen GROUP BY id""")


def _fields(table: pa.Table, fixed: Sequence[str]) -> pa.Table:
    return pa.table({name: table[name] for name in table.column_names if name not in fixed})


def _attributes(db: Connection, entity: str) -> Attributes:
    ids = db.sql(f"SELECT id FROM {entity}_numbers ORDER BY number").to_arrow_table()
    # Of two versions valid from one moment, the one delivered later wins: the sort is stable.
    versions = db.sql(f"SELECT * FROM {entity}s").to_arrow_table()
    numbers = numbers_in(ids, versions[f"{entity}_id"])
    valid_from = versions["valid_from"].cast(pa.timestamp("ms")).cast(pa.int64()).fill_null(DAWN).to_numpy()
    order = np.lexsort((valid_from, numbers))
    owner, rows = numbers[order], np.arange(1, len(order) + 1, dtype=np.int32)
    newest = np.zeros(ids.num_rows, np.int32)
    np.maximum.at(newest, owner, rows)
    previous = np.where(np.diff(owner, prepend=-1) == 0, rows - 1, 0)
    values = _fields(versions, [f"{entity}_id", "valid_from"])
    if values.num_columns:
        values = values.take(pa.array(np.append(0, order), mask=np.arange(len(order) + 1) == 0))
    return Attributes(
        ids, newest, np.append(0, previous).astype(np.int32), np.append(DAWN, valid_from[order]), values
    )


def _events(db: Connection, users: int) -> Events:
    user, *columns = _arrays(
        db,
        """
        SELECT u.number AS user, i.number AS item, epoch_ms(timestamp) AS time, b.number AS behavior,
               coalesce(dwell, 'nan'::FLOAT) AS dwell, key
        FROM events
        JOIN user_numbers u ON u.id = user_id
        JOIN item_numbers i ON i.id = item_id
        JOIN behaviors b ON b.name = behavior
        ORDER BY u.number, timestamp, key""",
    )
    return Events(offsets_of(np.bincount(user, minlength=users)), *columns)


def _exposures(db: Connection) -> Stream:
    """A click counts from when it happened, which can be well after its impression."""
    return Stream(
        *_arrays(
            db,
            f"""
            SELECT i.number AS item, epoch_ms(moment) AS time, kind
            FROM (
                SELECT item_id, timestamp AS moment, {SHOWN} AS kind FROM shown
                UNION ALL SELECT item_id, clicked_at, {CLICKED} FROM shown WHERE clicked_at IS NOT NULL
            ) JOIN item_numbers i ON i.id = item_id
            ORDER BY time, item, kind""",
        )
    )


def _impressions(db: Connection) -> Requests:
    rows = db.sql("""
        SELECT s.* REPLACE (u.number AS user_id, i.number AS item_id, epoch_ms(s.timestamp) AS timestamp,
                            hash(s.request_id) AS request_id, coalesce(s.position, -1) AS position)
        FROM shown s JOIN user_numbers u ON u.id = s.user_id JOIN item_numbers i ON i.id = s.item_id
        WHERE s.label IS NOT NULL
        ORDER BY s.timestamp, u.number, s.request_id, s.key""").to_arrow_table()
    user, item, time, request, label, position = (
        rows[name].to_numpy().copy()
        for name in ("user_id", "item_id", "timestamp", "request_id", "label", "position")
    )
    changes = (user[1:] != user[:-1]) | (time[1:] != time[:-1]) | (request[1:] != request[:-1])
    starts = np.flatnonzero(np.append(True, changes)[: len(user)])
    context = _fields(rows, [*COLUMNS["impressions"], "clicked_at"])
    offsets = np.append(starts, len(user))
    return Requests(
        user[starts],
        time[starts],
        offsets,
        item,
        label.astype(np.int8),
        position,
        np.arange(len(user)),
        context,
    )
