"""DIN's protocol on Amazon reviews: each prefix of a user's reviews predicts the next one against one
uniform negative, and the last review is the test.

The split is not by time, so the figure is for comparing with the paper and says little about a live site.
"""

from benchmarks.protocols.protocol import main
from seqrank.ingest.duckdb_session import Session

DRAWS = 20  # per review; the first draw that the user never reviewed is the negative


def split(db: Session, seed: int) -> None:
    # Reviews are dated by the day. A millisecond each puts those of one day in an order.
    db.make(
        "reviews",
        """SELECT user_id, item_id, row_number() OVER earlier AS place,
            timestamp + to_milliseconds(place) AS timestamp, lead(true) OVER earlier IS NULL AS is_last
        FROM events WINDOW earlier AS (PARTITION BY user_id ORDER BY events.timestamp, key)""",
    )
    db.make(
        "pool", "SELECT item_id, row_number() OVER (ORDER BY item_id) - 1 AS number FROM reviews GROUP BY 1"
    )
    draw = f"md5_number_upper(concat_ws('/', user_id, place, draw, {seed})) % (SELECT count(*) FROM pool)"
    db.make(
        "pairs",
        f"""SELECT user_id, timestamp, item_id, 1 AS label, is_last FROM reviews WHERE place > 1
        UNION ALL SELECT user_id, timestamp, arg_min(item_id, draw), 0, is_last FROM (
            SELECT user_id, timestamp, is_last, draw, {draw} AS number
            FROM reviews, range({DRAWS}) draws(draw) WHERE place > 1
        ) JOIN pool USING (number) ANTI JOIN reviews USING (user_id, item_id)
        GROUP BY user_id, timestamp, is_last""",
    )
    for events, labelled, part in (("history", "shown", "NOT is_last"), ("later", "requests", "is_last")):
        db.make(events, f"SELECT user_id, timestamp, item_id FROM reviews WHERE {part}")
        db.make(labelled, f"SELECT * EXCLUDE (is_last) FROM pairs WHERE {part}")


if __name__ == "__main__":
    main(__doc__, split, preset="amazon")
