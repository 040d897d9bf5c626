"""Defines the keys that identify events and impressions, and removes duplicates within one file."""

from seqrank.core.schema import ARRIVAL, StoredTable, Table
from seqrank.ingest.duckdb_session import Session


def _key(identity: str) -> str:
    return f"(md5_number_upper({identity}) >> 1)::BIGINT"


# The same values as `schema.event_key` and `schema.impression_key`.
EVENT_KEY = _key(
    "coalesce(nullif(event_id, ''), concat_ws(chr(31), user_id, item_id, behavior, epoch_ms(timestamp)))"
)
USER_KEY = _key("user_id")
# SQL for a row's identity, given its key. For events it equals `schema.event_identity`.
IDENTITY: dict[StoredTable, str] = {
    "events": f"CASE WHEN event_id <> '' THEN xor(key, {USER_KEY}) ELSE key END",
    "impressions": "key",
}
REQUEST_ID = "coalesce(request_id, user_id || '@' || epoch_ms(timestamp))"
IMPRESSION_KEY = _key(
    f"concat_ws(chr(31), {REQUEST_ID}, user_id, item_id, epoch_ms(timestamp), position::INT)"
)

# The first duplicate in this order is kept. The last term makes the choice deterministic.
_PREFERENCE = {
    "events": f"timestamp, {ARRIVAL} NULLS FIRST, dwell DESC, value DESC, hash(_each)",
    "impressions": f"label DESC, {ARRIVAL} NULLS FIRST, hash(_each)",
}


def deduplicate(db: Session, table: Table, rows: str) -> None:
    """Creates the table `fresh`, which holds one copy of each of these rows, with its key."""
    key = EVENT_KEY if table == "events" else IMPRESSION_KEY
    filled = "" if table == "events" else f"REPLACE ({REQUEST_ID} AS request_id)"
    db.make("fresh", f"SELECT * {filled}, {key} AS key FROM {rows}")
    identity = IDENTITY[table]
    db.run(f"""
        DELETE FROM fresh WHERE rowid IN (
            SELECT _id FROM (
                SELECT rowid AS _id, _each.*, _each FROM fresh _each
                WHERE ({identity}) IN (SELECT {identity} FROM fresh GROUP BY 1 HAVING count(*) > 1))
            QUALIFY row_number() OVER (PARTITION BY {identity} ORDER BY {_PREFERENCE[table]}) > 1)""")
