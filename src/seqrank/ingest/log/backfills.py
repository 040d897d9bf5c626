"""Tells rows that arrived late from history that was loaded in bulk.

A backfill's time of arrival says nothing about what a live service knows. Taken at its word, it would leave
every request before it without a history. So all rows that arrived on the day of a backfill count as on time.
"""

from seqrank.core.schema import ARRIVAL
from seqrank.core.workspace.manifest import Arrivals
from seqrank.features.counters.user_limits import QUORUM
from seqrank.ingest.duckdb_session import Session, literals

# A backfill brings most rows of this many earlier days, or most rows of the whole table.
BACKFILL_DAYS = 3
# SQL for when a row could first be seen, in ms. `greatest` skips a NULL.
KNOWN = f"epoch_ms(greatest(timestamp, {ARRIVAL}))"


def measure_arrivals(db: Session, rows: str) -> Arrivals:
    """Finds the days of backfills among a table's rows, and counts the other rows that arrived late."""
    loads = db.rows(f"""
        SELECT loaded, sum(late),
            count(*) FILTER (day < loaded AND 2 * n > of_day AND users >= {QUORUM}) >= {BACKFILL_DAYS}
                OR 2 * sum(n) FILTER (day < loaded) > max(of_table)
        FROM (
            SELECT timestamp::DATE AS day, {ARRIVAL}::DATE AS loaded, count(*) AS n,
                count(*) FILTER ({ARRIVAL} > timestamp) AS late, approx_count_distinct(user_id) AS users,
                sum(count(*)) OVER (PARTITION BY timestamp::DATE) AS of_day, sum(count(*)) OVER () AS of_table
            FROM {rows} GROUP BY 1, 2
        ) WHERE loaded IS NOT NULL GROUP BY loaded ORDER BY loaded""")
    return Arrivals(
        late_rows=sum(late for _, late, is_backfill in loads if not is_backfill),
        backfills=[day for day, _, is_backfill in loads if is_backfill],
    )


def without_backfills(rows: str, arrivals: Arrivals | None) -> str:
    """Returns SQL for these rows, without a time of arrival for those that came in a backfill."""
    if not (arrivals and arrivals.backfills):
        return rows
    in_bulk = f"list_contains({literals(arrivals.backfills)}::DATE[], {ARRIVAL}::DATE)"
    return f"(SELECT * REPLACE (CASE WHEN NOT {in_bulk} THEN {ARRIVAL} END AS {ARRIVAL}) FROM {rows})"
