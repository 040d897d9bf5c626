"""Converts one shard of users from DuckDB tables to sorted arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrank.core.clock import MIN_TIME
from seqrank.core.schema import ARRIVAL, FieldKind
from seqrank.features.contract import ObjectiveSpec
from seqrank.features.counters.late_rows import displacements
from seqrank.features.counters.user_limits import EVENTS_PER_DAY, EXPOSURES_PER_DAY, within_quota
from seqrank.features.data.arrays import Array, grouped, offsets_of, ordered
from seqrank.features.data.tables import (
    CLICKED,
    MAX_SLATE,
    SHOWN,
    SLATE_UNIT,
    Attributes,
    Events,
    FirstInteractions,
    GlobalTables,
    Requests,
    Shard,
    UserExposures,
    UserKeys,
    exposure_key,
)
from seqrank.ingest.duckdb_session import Session, quoted
from seqrank.ingest.event_keys import USER_KEY
from seqrank.ingest.labels.objectives import outcome_columns
from seqrank.ingest.log.backfills import KNOWN
from seqrank.ingest.visitor_links import with_linked

StreamColumns = dict[str, Array]  # a stream, in order of time and key
STREAM_COLUMNS: StreamColumns = {
    "item": np.zeros(0, np.int32),
    "time": np.zeros(0, np.int64),
    "kind": np.zeros(0, np.int32),
    "key": np.zeros(0, np.int64),
    "user": np.zeros(0, np.int64),
    "counted": np.zeros(0, bool),
}
ARRIVAL_COLUMNS: StreamColumns = {"known": np.zeros(0, np.int64), "displaced": np.zeros(0, np.int64)}


def sort_shard(
    db: Session,
    global_tables: GlobalTables,
    context: Mapping[str, FieldKind],
    profile: Mapping[str, FieldKind],
    objectives: Sequence[ObjectiveSpec] = (),
    late: bool = False,
    linked: bool = False,
) -> tuple[Shard, list[StreamColumns]]:
    """Returns the shard, and its streams of events and of exposures.

    It reads the tables `events`, `users`, whose fields are `profile`, and `shown`. That holds the labelled
    impressions, whose fields are `context`, with the outcomes of the `objectives`. With `late`, rows
    keep their times of arrival. With `linked`, `linked_events` and `linked_impressions` are read too.
    """
    tables = ("events", "shown", "users", *("linked_events", "linked_impressions") * linked)
    named = " UNION ALL ".join(f"SELECT user_id FROM {table}" for table in tables)
    ids = db.table(f"SELECT DISTINCT user_id AS id FROM ({named}) ORDER BY id")
    for name, table in (("user", ids), ("item", global_tables.items.ids)):
        numbers = np.arange(table.num_rows, dtype=np.int32)
        db.connection.register(f"{name}_numbers", pa.table({"id": table[0], "number": numbers}))
    user_keys = db.table(
        f"SELECT {USER_KEY} FROM (SELECT id AS user_id, number FROM user_numbers) ORDER BY number"
    )
    events, activity = _events(db, ids, global_tables, late, linked)
    shard = Shard(
        attributes_of(db, "user", ids, profile),
        events,
        FirstInteractions.of(events, len(global_tables.items)),
        *_impressions(db, context, objectives),
        _user_exposures(db, ids.num_rows, context, late, linked),
        UserKeys(user_keys[0].to_numpy()),
    )
    streams = [activity, _exposures(db, late)]
    for stream, per_day in zip(streams, (EVENTS_PER_DAY, EXPOSURES_PER_DAY), strict=True):
        user, item, time, kind, key = (
            stream[name].copy() for name in ("user", "item", "time", "kind", "key")
        )
        stream["counted"] = within_quota(user, item, time, kind, key, per_day)
        if late:
            stream["displaced"] = displacements(user, item, time, kind, key, stream["known"].copy(), per_day)
        stream["user"] = shard.user_keys.key[stream["user"]]
    return shard, streams


def attributes_of(db: Session, entity: str, ids: pa.Table, fields: Mapping[str, FieldKind]) -> Attributes:
    """Returns every version of the items' or users' attributes, each linked to the one before it."""
    # Of two versions valid from one moment, the one delivered later wins.
    versions = db.table(f"FROM {entity}s")
    numbers = _numbers(versions[f"{entity}_id"], ids[0])
    valid_from = (
        versions["valid_from"].cast(pa.timestamp("ms")).cast(pa.int64()).fill_null(MIN_TIME).to_numpy()
    )
    order = np.lexsort((versions["_file"].to_numpy(), valid_from, numbers))
    owner, rows = numbers[order], np.arange(1, len(order) + 1, dtype=np.int32)
    newest = np.zeros(ids.num_rows, np.int32)
    np.maximum.at(newest, owner, rows)
    previous = np.where(np.diff(owner, prepend=-1) == 0, rows - 1, 0)
    values = _fields(versions, fields)
    if values.num_columns:
        values = values.take(pa.array(np.append(0, order), mask=np.arange(len(order) + 1) == 0))
    return Attributes(
        ids, newest, np.append(0, previous).astype(np.int32), np.append(MIN_TIME, valid_from[order]), values
    )


def _numbers(ids: pa.ChunkedArray, known: pa.ChunkedArray) -> Array:
    return pc.index_in(ids, known).to_numpy()


def _fields(table: pa.Table, fields: Mapping[str, FieldKind]) -> pa.Table:
    """Returns the fields' columns, with the types by which `kinds` tells them apart."""
    return pa.table(
        {
            name: table[name].cast(pa.large_string()) if kind == "text" else table[name]
            for name, kind in fields.items()
        }
    )


def _events(
    db: Session, users: pa.Table, global_tables: GlobalTables, late: bool = False, linked: bool = False
) -> tuple[Events, StreamColumns]:
    """Returns the events sorted by user and time, and the same events sorted by time.

    Partitions are already in time order, so merging them and a counting sort by user are enough.
    """
    rows = db.table(f"""
        SELECT {f"{KNOWN} AS known, " * (late or linked)}user_id, item_id, behavior,
            epoch_ms(timestamp) AS time, coalesce(dwell, 'nan'::FLOAT) AS dwell,
            coalesce(value, 'nan')::FLOAT AS value, key{", _linked" * linked}
        FROM {with_linked("events", "linked_events") if linked else "events"}""")
    known, rows = _split_known(rows)
    user, item, kind = map(
        _numbers,
        rows.columns[:3],
        (users[0], global_tables.items.ids[0], global_tables.behaviors[0]),
        strict=False,
    )
    time, dwell, value, key, *is_copy = (column.to_numpy() for column in rows.columns[3:])
    del rows
    in_time = ordered(time, key)
    by_user, offsets = grouped(user[in_time], users.num_rows)
    order = in_time[by_user]
    events = Events(offsets, item[order], time[order], kind[order], dwell[order], value[order], key[order])
    columns = {"item": item, "time": time, "kind": kind, "key": key, "user": user}
    if late or linked:
        events, columns["known"] = replace(events, known=known[order]), known
    if linked:
        events, in_time = replace(events, linked=is_copy[0][order]), in_time[~is_copy[0][in_time]]
    return events, {name: column[in_time] for name, column in columns.items()}


def _split_known(rows: pa.Table) -> tuple[Array, pa.Table]:
    """Returns the column "known", or an empty array if there is none, and the other columns."""
    if "known" not in rows.column_names[:1]:
        return np.zeros(0, np.int64), rows
    return rows[0].to_numpy(), rows.remove_column(0)


def _exposures(db: Session, late: bool = False) -> StreamColumns:
    """Returns impressions and their clicks in time order. A click has its own, later time."""
    # A slate's rows arrive together. Otherwise its size would count rows that had not arrived.
    slate = f"least(count(*) OVER (PARTITION BY user_id, timestamp, request_id, {KNOWN}), {MAX_SLATE})::INT"
    rows = db.table(f"""
        SELECT i.number AS item, epoch_ms(moment) AS time, kind, u.number AS user{", known" * late}
        FROM (
            SELECT user_id, item_id, timestamp AS moment, {SHOWN} + {SLATE_UNIT} * {slate} AS kind,
                {KNOWN} AS known
            FROM shown
            UNION ALL SELECT user_id, item_id, clicked_at, {CLICKED},
                epoch_ms(greatest(clicked_at, _click_known, {ARRIVAL}))
            FROM shown WHERE clicked_at IS NOT NULL
        ) JOIN item_numbers i ON i.id = item_id JOIN user_numbers u ON u.id = user_id
        ORDER BY time, item, kind % {SLATE_UNIT}, kind, u.number""")
    columns = {name: rows[name].to_numpy() for name in rows.column_names}
    return columns | {"key": exposure_key(columns["item"].astype(np.int64), columns["kind"])}


def _user_exposures(
    db: Session, users: int, context: Mapping[str, FieldKind], late: bool, linked: bool
) -> UserExposures:
    names = [name for name, kind in context.items() if kind == "categorical"]
    selected = ["u.number", "i.number", "epoch_ms(s.timestamp)", "s.key", *(f"s.{quoted(n)}" for n in names)]
    rows = db.table(f"""
        SELECT {f"{KNOWN} AS known, " * (late or linked)}{", ".join(selected)}
        FROM {with_linked("shown", "linked_impressions") if linked else "shown"} s
            JOIN user_numbers u ON u.id = s.user_id JOIN item_numbers i ON i.id = s.item_id
        ORDER BY u.number, s.timestamp, s.key""")
    known, rows = _split_known(rows)
    user, item, time, key = (column.to_numpy() for column in rows.columns[:4])
    fields = pa.table(dict(zip(names, rows.columns[4:], strict=True)))
    return UserExposures(offsets_of(np.bincount(user, minlength=users)), item, time, key, fields, known)


def _impressions(
    db: Session, fields: Mapping[str, FieldKind], objectives: Sequence[ObjectiveSpec]
) -> tuple[Requests, Array]:
    """Returns the requests whose labels are all final, and each one's key: the smallest key of its rows."""
    outcomes, values = outcome_columns(objectives)
    rows = db.table(f"""
        SELECT s.* REPLACE (u.number AS user_id, i.number AS item_id, epoch_ms(s.timestamp) AS timestamp,
                            coalesce(s.position, -1) AS position),
            min(s.key) OVER (PARTITION BY u.number, s.timestamp, s.request_id) AS _request
        FROM shown s JOIN user_numbers u ON u.id = s.user_id JOIN item_numbers i ON i.id = s.item_id
        WHERE {" AND ".join(f"s.{name} IS NOT NULL" for name in ("label", *outcomes))}
        ORDER BY u.number, s.timestamp, _request, s.key""")
    user, item, time, key, label, position = (
        rows[name].to_numpy() for name in ("user_id", "item_id", "timestamp", "_request", "label", "position")
    )
    starts = np.flatnonzero(np.diff(key, prepend=-1))
    context = _fields(rows, fields)
    offsets, places = np.append(starts, len(user)), np.arange(len(user))
    labels = _matrix(rows, outcomes, np.int8), _matrix(rows, values, np.float32)
    requests = Requests(user[starts], time[starts], offsets, item, label, position, places, context, *labels)
    return requests, key[starts]


def _matrix(rows: pa.Table, names: Sequence[str], dtype: type) -> Array:
    columns: Array = np.array([rows[name].to_numpy() for name in names], dtype)
    return columns.reshape(len(names), rows.num_rows).T.copy()
