"""DIN's protocol on MovieLens: ratings of 4 and 5 are positive, and users are split into train and test.

The split is not by time, so the figure is for comparing with the paper and says little about a live site.
"""

from benchmarks.protocols.protocol import main
from seqrank.ingest.duckdb_session import Session

TEST_SHARE = 0.28  # the paper trains on 100,000 of MovieLens-20M's 138,493 users


def split(db: Session, seed: int) -> None:
    tested = f"md5_number_upper(user_id || '/{seed}') % 1000 < {TEST_SHARE * 1000}"
    for events, labelled, users in (("history", "shown", f"NOT {tested}"), ("later", "requests", tested)):
        db.make(events, f"SELECT user_id, timestamp, item_id, behavior FROM events WHERE {users}")
        db.make(labelled, f"SELECT * EXCLUDE (behavior), (behavior = 'like')::INT AS label FROM {events}")


if __name__ == "__main__":
    main(__doc__, split, preset="movielens")
