"""The identity of events and impressions, and counting each once."""

from collections import Counter

from seqrank.core.log import Delivery, Partition
from seqrank.core.schema import Table
from seqrank.ingest.draft import Draft


def _key(identity: str) -> str:
    return f"(md5_number_upper({identity}) >> 1)::BIGINT"


# The same values as `schema.event_key` and `schema.impression_key`.
EVENT_KEY = _key(
    "coalesce(nullif(event_id, ''), concat_ws(chr(31), user_id, item_id, behavior, epoch_ms(timestamp)))"
)
REQUEST_ID = "coalesce(request_id, user_id || '@' || epoch_ms(timestamp))"
IMPRESSION_KEY = _key(
    f"concat_ws(chr(31), {REQUEST_ID}, user_id, item_id, epoch_ms(timestamp), position::INT)"
)

# Which of several copies is kept. The last term makes the choice independent of their order.
_BEST = {"events": "timestamp, dwell DESC, hash(_each)", "impressions": "label DESC, hash(_each)"}


def keep_new(draft: Draft, table: Table, rows: str) -> list[Delivery]:
    """Makes the table `fresh`: those of `rows` that the log lacks, once each, with their keys.

    Returns the earlier deliveries that `rows` repeats in full.
    """
    db = draft.db
    key = EVENT_KEY if table == "events" else IMPRESSION_KEY
    filled = "" if table == "events" else f"REPLACE ({REQUEST_ID} AS request_id)"
    db.make("fresh", f"SELECT * {filled}, {key} AS key FROM {rows}")
    db.run(f"""
        DELETE FROM fresh WHERE rowid IN (
            SELECT _id FROM (
                SELECT rowid AS _id, _each.*, _each FROM fresh _each
                WHERE key IN (SELECT key FROM fresh GROUP BY key HAVING count(*) > 1))
            QUALIFY row_number() OVER (PARTITION BY key ORDER BY {_BEST[table]}) > 1)""")

    held = _overlapping(draft, table)
    stored = draft.scan(table, [part for _, part in held], numbered=True)
    # A click can be logged after its impression was first delivered.
    better = "coalesce(fresh.label, -1) > coalesce(old.label, -1)" if table == "impressions" else "false"
    db.make("repeated", f"SELECT key, _file, {better} AS better FROM {stored} old JOIN fresh USING (key)")
    db.run("DELETE FROM fresh WHERE key IN (SELECT key FROM repeated WHERE NOT better)")

    counts = db.rows("SELECT _file, count(*), bool_or(better) FROM repeated GROUP BY _file ORDER BY _file")
    repeated = Counter[int]()
    for file, count, _ in counts:
        repeated[id(held[file][0])] += count
    covered = [each for each in draft.manifest.deliveries if each.rows and repeated[id(each)] == each.rows]
    for delivery, part in (held[file] for file, _, superseded in counts if superseded):
        draft.remove_rows(delivery, [part], "key IN (SELECT key FROM repeated WHERE better)")
    return covered


def _overlapping(draft: Draft, table: Table) -> list[tuple[Delivery, Partition]]:
    """The partitions that could hold a row of `fresh`. A retry with an event id may carry another time."""
    has_ids = "count(event_id) > 0" if table == "events" else "false"
    first, last, anywhere = draft.db.row(
        f"SELECT epoch_ms(min(timestamp)), epoch_ms(max(timestamp)), {has_ids} FROM fresh"
    )
    return [
        (delivery, part)
        for delivery in draft.manifest.deliveries
        if delivery.table == table and first is not None
        for part in delivery.partitions
        if anywhere or (part.first <= last and part.last >= first)
    ]
