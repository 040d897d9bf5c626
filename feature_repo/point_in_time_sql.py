"""Computes each view's rows as of given times, in SQL over the log.

This is independent of the code that builds training data, which each run checks against it.
"""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from seqrank.core.clock import HOUR, MAX_TIME, MIN_TIME
from seqrank.core.schema import SEPARATOR, FieldKind, Table
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest, files
from seqrank.feature_repo.views import (
    NO_DWELL,
    TIMESTAMP,
    CountersView,
    ExposuresView,
    HistoryView,
    ProfileView,
    Type,
    View,
    feature_name,
)
from seqrank.features.contract import StateSpec
from seqrank.features.counters.late_rows import displacements
from seqrank.features.counters.user_limits import EVENTS_PER_DAY, QUORUM, QuorumClock
from seqrank.ingest.duckdb_session import Session, literal, quoted, scan, session
from seqrank.ingest.log.backfills import KNOWN, without_backfills
from seqrank.ingest.visitor_links import linked_rows, logged_logins, with_linked

SQL_TYPES: dict[Type, str] = {
    "text": "VARCHAR",
    "texts": "VARCHAR[]",
    "integer": "BIGINT",
    "integers": "BIGINT[]",
    "floats": "FLOAT[]",
    "double": "DOUBLE",
    "doubles": "DOUBLE[]",
}
TABLES: dict[str, Table] = {"profile": "users", "exposures": "impressions"}  # that these kinds of view read


def snapshots(workspace: Workspace, view: View, asked: pd.DataFrame | int) -> pa.Table:
    """Returns the view's rows from events that arrived strictly before the times asked for.

    `asked` has the columns `id` and `before`, or is one time for all entities. Feast's join includes equal
    times and ours does not, so a row's timestamp is 1 ms after its last event arrived.
    """
    manifest = workspace.log.load(Manifest) or Manifest()
    table = TABLES.get(view.kind, "events")
    with session() as db:
        stored = scan(table, manifest.fields(table), files(workspace, manifest, table))
        # One time for all entities is the present, when everything in the log has arrived.
        known = KNOWN if isinstance(asked, pd.DataFrame) else "epoch_ms(timestamp)"
        stored = without_backfills(stored, manifest.arrivals.get(table))
        if isinstance(view, HistoryView | ExposuresView) and manifest.partitions("links"):
            stored = with_linked(stored, linked_rows(table, stored, logged_logins(manifest, workspace)))
        db.run(f"CREATE VIEW log AS SELECT *{f', {known} AS _known' * (table != 'users')} FROM {stored}")
        if isinstance(asked, pd.DataFrame):
            db.connection.register("asked", asked.drop_duplicates())
        elif view.ENTITY in ("user_id", "item_id"):
            db.make("asked", f"SELECT DISTINCT {view.ENTITY} AS id, {asked} AS before FROM log")
        match view:
            case HistoryView():
                rows = _histories(view)
            case ExposuresView():
                rows = _exposures(view, manifest)
            case ProfileView():
                rows = _profiles(view, manifest)
            case CountersView():
                _create_counter_tables(db, view.state, manifest)
                rows = _counters(view, as_asked=view.state.bounded and isinstance(asked, pd.DataFrame))
            case _:  # written online only
                nothing = ", ".join(f"NULL AS {name}" for name in view.columns)
                rows = f"SELECT NULL AS id, 0 AS newest, {nothing} WHERE false"
        columns = ", ".join(
            f"{quoted(name)}::{SQL_TYPES[kind]} AS {quoted(name)}" for name, kind in view.columns.items()
        )
        return db.table(f"""
            SELECT DISTINCT ON (_id, _newest) _id::VARCHAR AS {view.ENTITY}, {columns},
                epoch_ms(_newest::BIGINT + 1)::TIMESTAMPTZ AS {TIMESTAMP}
            FROM ({rows}) AS snapshot(_id, _newest)""")


def _histories(view: HistoryView) -> str:
    event = f"(timestamp, key, item_id, behavior, coalesce(dwell, {NO_DWELL}))"
    return f"""
        SELECT id, newest, [e[3] FOR e IN events] AS item_ids,
            [epoch_ms(e[1]) FOR e IN events] AS times, [e[4] FOR e IN events] AS behaviors,
            [e[5] FOR e IN events] AS dwells, [e[2] FOR e IN events] AS keys
        FROM (
            SELECT id, list_reverse(max({event}, {view.length})) AS events, max(_known) AS newest
            FROM asked JOIN log ON user_id = id AND _known < before GROUP BY id, before
        )"""


def _exposures(view: ExposuresView, manifest: Manifest) -> str:
    exposure = f"(timestamp, key, item_id, {context_json(view, 'log', manifest.fields('impressions'))})"
    return f"""
        SELECT id, newest, [e[3] FOR e IN shown] AS item_ids,
            [epoch_ms(e[1]) FOR e IN shown] AS times, [e[4] FOR e IN shown] AS contexts,
            [e[2] FOR e IN shown] AS keys
        FROM (
            SELECT asked.id, list_reverse(max({exposure}, {view.length})) AS shown, max(_known) AS newest
            FROM asked JOIN log ON user_id = asked.id AND _known < asked.before
            GROUP BY asked.id, asked.before
        )"""


def context_json(view: ExposuresView, table: str, held: Mapping[str, FieldKind]) -> str:
    """Returns the SQL of an exposure's context as JSON. `held` are the fields that `table` has."""
    values = (
        f"{table}.{quoted(name)}" if held.get(name) == "categorical" else "NULL" for name in view.context
    )
    pairs = (f"{literal(name)}, {value}" for name, value in zip(view.context, values, strict=True))
    return f"json_object({', '.join(pairs)})::VARCHAR"


def _profiles(view: ProfileView, manifest: Manifest) -> str:
    """Returns the SQL of each user's attributes. Of two versions with one start, the later delivery wins."""
    held = manifest.fields("users")
    columns = ", ".join(
        f"{'version.' + quoted(name) if held.get(name) == kind else 'NULL'} AS {quoted(feature_name(name))}"
        for name, kind in view.fields.items()
    )
    since = "coalesce(epoch_ms(version.valid_from), -1)"
    return f"""
        SELECT asked.id, {since}, {columns}
        FROM asked JOIN (SELECT *, row_number() OVER () AS _place FROM log) version
            ON version.user_id = asked.id AND {since} < asked.before
        QUALIFY row_number() OVER (
            PARTITION BY asked.id, asked.before ORDER BY {since} DESC, _place DESC) = 1"""


def _create_counter_tables(db: Session, spec: StateSpec, manifest: Manifest) -> None:
    """Creates the two tables that `_counters` reads.

    `counted_events` says of each event when it lost its place in its user's quota. `cutoffs` has, for each
    time asked for, the time before which the counters have seen events.
    """
    columns = "item_id, behavior, epoch_ms(timestamp) AS time, _known"
    if not spec.bounded:
        db.run(f"CREATE VIEW counted_events AS SELECT {columns}, {MAX_TIME} AS displaced FROM log")
        db.run("CREATE VIEW cutoffs AS SELECT DISTINCT before, before AS cut FROM asked")
        return
    events = db.table(f"SELECT user_id, key, {columns} FROM log ORDER BY _known, key")
    user, item, kind = (
        events[name].combine_chunks().dictionary_encode().indices.to_numpy()
        for name in ("user_id", "item_id", "behavior")
    )
    time, key, known = (events[name].to_numpy() for name in ("time", "key", "_known"))
    displaced = displacements(user, item, time, kind, key, known, EVENTS_PER_DAY)
    db.connection.register("counted_events", events.append_column("displaced", pa.array(displaced)))
    before = db.table("SELECT DISTINCT before::BIGINT FROM asked ORDER BY 1")[0].to_numpy()
    end = manifest.spans["events"][1] if "events" in manifest.spans else MIN_TIME
    clock = np.where(before > end, end, QuorumClock(QUORUM).advance(user, time, before, known))
    db.connection.register("cutoffs", pa.table({"before": before, "cut": clock + 1}))


def _counters(view: CountersView, as_asked: bool) -> str:
    """Returns the SQL of each item's decayed counts.

    With `as_asked`, a row's timestamp comes from the time asked for, because the counters lag the events.
    """
    counts = ", ".join(
        f"coalesce(sum(exp((time - newest) * {math.log(2) / (hours * HOUR):.17e})) "
        f"FILTER (counted{'' if behavior is None else f' AND behavior = {literal(behavior)}'}), 0)"
        for behavior, hours in view.channels
    )
    return f"""
        SELECT id, {"before - 1" if as_asked else "newest"}, [{counts}] AS counts, min(time) AS first_event,
            newest AS last_event
        FROM (
            SELECT id, before, behavior, time, displaced >= before AS counted,
                max(time) OVER (PARTITION BY id, before) AS newest
            FROM asked JOIN cutoffs USING (before) JOIN counted_events ON item_id = id AND time < cut
            WHERE _known < before AND NOT starts_with(id, {literal(SEPARATOR)})
        ) GROUP BY id, before, newest"""
