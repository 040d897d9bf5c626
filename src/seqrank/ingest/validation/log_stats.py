"""Computes the summary of the log that `seqrank check` prints."""

from dataclasses import dataclass

from seqrank.core.clock import format_time
from seqrank.core.schema import COLUMNS, SEPARATOR, SESSION_PREFIX, TABLES, Table
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest
from seqrank.ingest.duckdb_session import Session, literal, quoted, session, view_log
from seqrank.ingest.labels.attribution import ClickRule, labelled_impressions
from seqrank.ingest.log.availability import current_availability

_MOST_BEHAVIORS = 10


@dataclass(frozen=True)
class LogStats:
    table: Table
    facts: dict[str, str]


def summarise(manifest: Manifest, workspace: Workspace, into: Workspace | None = None) -> list[LogStats]:
    """Returns the statistics of each table that has rows."""
    with session() as db:
        view_log(db, manifest, workspace, into)
        facts = {
            "events": lambda db: _events(db) | _decisions(manifest),
            "impressions": lambda db: _impressions(db, ClickRule.of(manifest)),
            "items": lambda db: (
                _entities(db, "items") | _on_sale(db, current_availability(manifest, workspace, into))
            ),
            "users": lambda db: _entities(db, "users"),
        }
        return [
            LogStats(table, facts[table](db) | _arrivals(manifest, table) | _fields(db, manifest, table))
            for table in TABLES
            if manifest.partitions(table)
        ]


def _activity(db: Session, table: Table) -> dict[str, str]:
    is_visit = f"starts_with(user_id, {literal(SESSION_PREFIX)})"
    rows, users, guests, sessions, items, first, last, days = db.row(f"""
        SELECT count(*), count(DISTINCT user_id) FILTER (NOT {is_visit}),
            count(*) FILTER ({is_visit}), count(DISTINCT user_id) FILTER ({is_visit}),
            count(DISTINCT item_id) FILTER (NOT starts_with(item_id, {literal(SEPARATOR)})),
            epoch_ms(min(timestamp)), epoch_ms(max(timestamp)), count(DISTINCT timestamp::DATE)
        FROM {table}""")
    return {
        "rows": f"{rows:,}, of {users:,} users and {items:,} items",
        **(
            {"guests": f"{guests:,} of the rows have no user, and are keyed by {sessions:,} sessions"}
            if guests
            else {}
        ),
        "time": f"{format_time(first)} to {format_time(last)}, on {days:,} days",
    }


def _events(db: Session) -> dict[str, str]:
    median, most = db.row("SELECT median(n), max(n) FROM (SELECT count(*) AS n FROM events GROUP BY user_id)")
    counts = db.rows("SELECT behavior, count(*) FROM events GROUP BY 1 ORDER BY 2 DESC, 1")
    behaviors = [f"{name} {count:,}" for name, count in counts[:_MOST_BEHAVIORS]]
    more = f" and {len(counts) - _MOST_BEHAVIORS:,} more" if len(counts) > _MOST_BEHAVIORS else ""
    facts = _activity(db, "events")
    facts |= {"per user": f"median {median:g}, most {most:,}", "behaviours": ", ".join(behaviors) + more}
    valued, value = db.row("SELECT count(value), median(value) FROM events")
    facts |= {"value": f"on {valued:,} rows, median {value:,.2f}"} if valued else {}
    share, dwell = db.row("SELECT count(dwell) / count(*), median(dwell) FROM events")
    return facts | ({"dwell": f"on {share:.0%} of rows, median {dwell:.1f} s"} if share else {})


def _decisions(manifest: Manifest) -> dict[str, str]:
    by = "data.attribution.behaviors" if manifest.attribution.behaviors else "the first events"
    first, last = manifest.spans["events"]
    apart = [name for name in manifest.behaviors if name in manifest.history_only]
    return ({"history only": f"{', '.join(apart)}: no default target or click"} if apart else {}) | {
        "clicks": f"{', '.join(manifest.clicks)}, as decided by {by}",
        "span": f"{format_time(first)} to {format_time(last)}, leaving out a few users' outliers",
    }


def _arrivals(manifest: Manifest, table: Table) -> dict[str, str]:
    if (arrivals := manifest.arrivals.get(table)) is None:
        return {}
    days = ", ".join(map(str, arrivals.backfills))
    late = {"arrived late": f"{arrivals.late_rows:,} rows, which count only from then"}
    return late | ({"backfills": f"{days}; the rows that arrived then count as on time"} if days else {})


def _on_sale(db: Session, items: str) -> dict[str, str]:
    out = db.value(f"SELECT count(*) FROM {items} WHERE dropped OR NOT available")
    return {"unavailable": f"{out:,}"} if out else {}


def _impressions(db: Session, rule: ClickRule) -> dict[str, str]:
    requests, labelled, clicks = db.row(f"""
        SELECT count(DISTINCT (request_id, user_id, timestamp)), count(label), count(*) FILTER (label = 1)
        FROM ({labelled_impressions(rule)})""")
    rate = f"{clicks:,} of {labelled:,} labelled rows ({clicks / max(1, labelled):.2%})"
    return _activity(db, "impressions") | {"requests": f"{requests:,}", "clicks": rate}


def _entities(db: Session, table: Table) -> dict[str, str]:
    entity = next(iter(COLUMNS[table]))
    rows, entities = db.row(f"SELECT count(*), count(DISTINCT {entity}) FROM {table}")
    share = db.value(f"SELECT avg(({entity} IN (SELECT {entity} FROM {table}))::INT) FROM events")
    return {"rows": f"{rows:,}, of {entities:,} {table}", "describes": f"{share or 0:.1%} of events"}


def _fields(db: Session, manifest: Manifest, table: Table) -> dict[str, str]:
    facts = {}
    for name, kind in manifest.fields(table).items():
        column = quoted(name)
        filled = db.value(f"SELECT count({column}) / count(*) FROM {table}")
        if kind == "numeric":
            low, high = db.row(f"SELECT min({column}), max({column}) FROM {table}")
            values = f"{low:g} to {high:g}" if filled else "no values"
        elif kind == "vector":
            values = f"{db.value(f'SELECT mode(len({column})) FROM {table}')} numbers"
        else:
            each = f"unnest({column})" if kind == "multi" else column
            values = (
                f"{db.value(f'SELECT count(DISTINCT x) FROM (SELECT {each} AS x FROM {table})'):,} values"
            )
        facts[f"field {name}"] = f"{kind}, {values}, on {filled:.0%} of rows"
        if name in manifest.unread.get(table, ()):
            facts[f"field {name}"] += "; kept in the log, and not read by new models"
    return facts
