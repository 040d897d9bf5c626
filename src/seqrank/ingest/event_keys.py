"""The identity of events and impressions, and counting each once within a delivery."""

import numpy as np
import pyarrow as pa

from seqrank.core.schema import StoredTable, Table
from seqrank.ingest.duckdb_session import Session


def _key(identity: str) -> str:
    return f"(md5_number_upper({identity}) >> 1)::BIGINT"


# The same values as `schema.event_key` and `schema.impression_key`.
EVENT_KEY = _key(
    "coalesce(nullif(event_id, ''), concat_ws(chr(31), user_id, item_id, behavior, epoch_ms(timestamp)))"
)
USER_KEY = _key("user_id")
# What tells a table's rows apart, once they have their keys: for events, `schema.event_identity`.
IDENTITY: dict[StoredTable, str] = {
    "events": f"CASE WHEN event_id <> '' THEN xor(key, {USER_KEY}) ELSE key END",
    "impressions": "key",
}
REQUEST_ID = "coalesce(request_id, user_id || '@' || epoch_ms(timestamp))"
IMPRESSION_KEY = _key(
    f"concat_ws(chr(31), {REQUEST_ID}, user_id, item_id, epoch_ms(timestamp), position::INT)"
)

# Which of several copies is kept. The last term makes the choice independent of their order.
_BEST = {"events": "timestamp, dwell DESC, hash(_each)", "impressions": "label DESC, hash(_each)"}


def once_each(db: Session, table: Table, rows: str) -> None:
    """Makes the table `fresh`: these rows once each, with their keys."""
    key = EVENT_KEY if table == "events" else IMPRESSION_KEY
    filled = "" if table == "events" else f"REPLACE ({REQUEST_ID} AS request_id)"
    db.make("fresh", f"SELECT * {filled}, {key} AS key FROM {rows}")
    keys = np.sort(db.table(f"SELECT {IDENTITY[table]} AS key FROM fresh")["key"].to_numpy())
    if len(twice := keys[1:][keys[1:] == keys[:-1]]):
        db.connection.register("twice", pa.table({"key": twice}))
        db.run(f"""
            DELETE FROM fresh WHERE rowid IN (
                SELECT _id FROM (
                    SELECT rowid AS _id, _each.*, _each FROM fresh _each
                    WHERE ({IDENTITY[table]}) IN (FROM twice))
                QUALIFY row_number() OVER (PARTITION BY {IDENTITY[table]} ORDER BY {_BEST[table]}) > 1)""")
