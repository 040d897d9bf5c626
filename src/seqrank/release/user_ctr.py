"""Counts each user's recent impressions and their outcomes, from the log and the journal together."""

from collections.abc import Sequence
from typing import NamedTuple

from seqrank.core.clock import MAX_TIME, MIN_TIME
from seqrank.core.schema import ARRIVAL, COLUMNS, Table
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest, locate
from seqrank.features.contract import ObjectiveSpec
from seqrank.ingest.duckdb_session import Session, literal, scan, session
from seqrank.ingest.event_keys import IDENTITY
from seqrank.ingest.labels.attribution import ClickRule, credited_events, labelled_impressions
from seqrank.ingest.labels.objectives import rule_for
from seqrank.ingest.log.journal_import import live_rows

MOST_BEHAVIORS = 10
Outcomes = list[tuple[str, int, int]]  # each user's id, impressions, and how many of those led to the outcome


class UserOutcomes(NamedTuple):
    main: Outcomes
    objectives: dict[str, Outcomes]
    behaviors: dict[str, Outcomes]  # the commonest that are no objectives
    values: dict[str, list[tuple[str, float]]]  # for each behaviour with values, every active user's sum


def outcomes_by_user(
    workspace: Workspace, since: int, targets: Sequence[str] | None, objectives: Sequence[ObjectiveSpec] = ()
) -> UserOutcomes:
    """Counts what happened from `since` on. The main outcome is any of the `targets`, or else a click."""
    manifest = workspace.log.load(Manifest) or Manifest()
    clicks = ClickRule.of(manifest)._replace(span=(MIN_TIME, MAX_TIME))
    with session() as db:
        _view_since(db, workspace, manifest, since)

        def counts(rule: ClickRule) -> Outcomes:
            credited = f"impressions LEFT JOIN ({credited_events(rule)}) USING (key)"
            shown = f"({labelled_impressions(rule)})" if rule.heeds_labels else credited
            return db.rows(f"SELECT user_id, count(*), count(clicked_at) FROM {shown} GROUP BY user_id")

        def led_to(behaviors: Sequence[str]) -> Outcomes:
            return counts(clicks._replace(behaviors=list(behaviors), heeds_labels=False))

        predicted = {each.name: counts(rule_for(each, clicks)) for each in objectives}
        return UserOutcomes(
            led_to(targets) if targets else counts(clicks),
            predicted,
            {name: led_to([name]) for name in _commonest(db, "true") if name not in predicted},
            {name: _value_by_user(db, name) for name in _commonest(db, "value IS NOT NULL")},
        )


def _commonest(db: Session, condition: str) -> list[str]:
    """Returns the commonest behaviours among the events that meet an SQL condition."""
    rows = db.rows(f"""
        SELECT behavior FROM events WHERE {condition}
        GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {MOST_BEHAVIORS}""")
    return [name for (name,) in rows]


def _value_by_user(db: Session, behavior: str) -> list[tuple[str, float]]:
    """Returns the sum of a behaviour's values, for each user with any event or impression."""
    return db.rows(f"""
        SELECT user_id, coalesce(fsum(value) FILTER (behavior = {literal(behavior)}), 0)
        FROM (FROM events UNION ALL BY NAME SELECT user_id FROM impressions) GROUP BY user_id""")


def _view_since(db: Session, workspace: Workspace, manifest: Manifest, since: int) -> None:
    """Creates the tables `events` and `impressions`: logged and live rows from `since` on, once each."""
    live = live_rows(workspace, manifest).tables
    best: dict[Table, str] = {"events": "timestamp", "impressions": "label DESC"}
    for table, order in best.items():
        parts = [locate(part, workspace) for part in manifest.partitions(table) if (part.last or 0) >= since]
        rows = f"FROM {scan(table, {}, parts)}"
        if table in live:
            fixed = live[table].select(
                [name for name in live[table].column_names if name in COLUMNS[table].keys() - {ARRIVAL}]
            )
            db.connection.register(f"live_{table}", fixed)
            rows += (
                f" UNION ALL BY NAME SELECT * REPLACE (epoch_ms(timestamp) AS timestamp) FROM live_{table}"
            )
        db.make(
            table,
            f"""SELECT DISTINCT ON ({IDENTITY[table]}) {", ".join(COLUMNS[table])} FROM ({rows})
            WHERE epoch_ms(timestamp) >= {since} ORDER BY {IDENTITY[table]}, {order}""",
        )
