"""Finds an `event_id` that different events share, such as an order's number or a counter for each device.

Rows with the same user and `event_id` count once, so such a column would lose events.
"""

from seqrank.core.errors import InputError
from seqrank.ingest.duckdb_session import Session
from seqrank.ingest.parsing.file_layout import FileLayout

# So that one user's rows cannot stop a run.
_FEWEST_USERS = 3
_MOST_LOST = 0.01


def lost_events(db: Session, layout: FileLayout) -> int:
    """Returns how many rows of the table `parsed` a shared id would drop, or 0 if it would drop few."""
    if "event_id" not in layout.roles:
        return 0
    what = "hash(item_id, lower(behavior))"
    lost, users = db.row(f"""
        SELECT sum(n - 1), count(DISTINCT user_id) FROM (
            SELECT user_id, count(*) AS n FROM parsed WHERE event_id IS NOT NULL AND user_id IS NOT NULL
            GROUP BY user_id, event_id HAVING min({what}) <> max({what}))""")
    is_many = users >= _FEWEST_USERS and lost > _MOST_LOST * db.value("SELECT count(*) FROM parsed")
    return int(lost) if is_many else 0


def refuse_shared_event_ids(db: Session, layout: FileLayout) -> None:
    if lost := lost_events(db, layout):
        raise InputError(
            f'{layout.file}: different events share one "{layout.roles["event_id"].name}", so {lost:,} rows '
            "would be dropped as repeats. Set data.events.columns.event_id to a column that identifies one "
            "event, or unset it and list this column in data.events.ignore."
        )
