"""Counts each user's recent impressions and their outcomes, from the log and the journal together."""

from collections.abc import Sequence

from seqrank.core.clock import MAX_TIME, MIN_TIME
from seqrank.core.schema import COLUMNS, Table
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest, locate
from seqrank.ingest.duckdb_session import Session, scan, session
from seqrank.ingest.event_keys import IDENTITY
from seqrank.ingest.labels.attribution import ClickRule, labelled_impressions
from seqrank.ingest.log.journal_import import live_rows

MOST_BEHAVIORS = 10
Outcomes = list[tuple[str, int, int]]  # each user's id, impressions, and how many of those led to the outcome


def outcomes_by_user(
    workspace: Workspace, since: int, targets: Sequence[str] | None
) -> tuple[Outcomes, dict[str, Outcomes]]:
    """Returns the counts for the main outcome, and those for each of the commonest behaviours.

    The main outcome is any of the `targets`, or a click if there are none.
    """
    manifest = workspace.log.load(Manifest) or Manifest()
    rule = ClickRule.of(manifest)._replace(span=(MIN_TIME, MAX_TIME))
    with session() as db:
        _view_since(db, workspace, manifest, since)

        def led_to(behaviors: Sequence[str]) -> Outcomes:
            labelled = labelled_impressions(rule._replace(behaviors=list(behaviors)))
            return db.rows(f"SELECT user_id, count(*), count(clicked_at) FROM ({labelled}) GROUP BY user_id")

        clicks = None if targets else led_to(rule.behaviors)
        db.run("UPDATE impressions SET label = NULL")  # a given label is about clicks only
        common = f"SELECT behavior FROM events GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {MOST_BEHAVIORS}"
        apart = {name: led_to([name]) for (name,) in db.rows(common)}
        return led_to(targets or ()) if clicks is None else clicks, apart


def _view_since(db: Session, workspace: Workspace, manifest: Manifest, since: int) -> None:
    """Creates the tables `events` and `impressions`: logged and live rows from `since` on, once each."""
    live = live_rows(workspace, manifest).tables
    best: dict[Table, str] = {"events": "timestamp", "impressions": "label DESC"}
    for table, order in best.items():
        parts = [locate(part, workspace) for part in manifest.partitions(table) if (part.last or 0) >= since]
        rows = f"FROM {scan(table, {}, parts)}"
        if table in live:
            fixed = live[table].select([name for name in live[table].column_names if name in COLUMNS[table]])
            db.connection.register(f"live_{table}", fixed)
            rows += (
                f" UNION ALL BY NAME SELECT * REPLACE (epoch_ms(timestamp) AS timestamp) FROM live_{table}"
            )
        db.make(
            table,
            f"""SELECT DISTINCT ON ({IDENTITY[table]}) {", ".join(COLUMNS[table])} FROM ({rows})
            WHERE epoch_ms(timestamp) >= {since} ORDER BY {IDENTITY[table]}, {order}""",
        )
