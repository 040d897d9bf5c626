"""Builds the state that serving needs to continue from where the log ends."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrank.core.clock import MIN_TIME
from seqrank.core.config.data import DataConfig, Source
from seqrank.core.schema import Table
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import TIMED, Manifest, locate
from seqrank.features.data.arrays import Array
from seqrank.features.offline.sorted_log import SortedLog
from seqrank.features.online.seen_items import LoggedItems
from seqrank.features.online.stream_bootstrap import ParsingRules, RecentKeys, StreamBootstrap
from seqrank.features.online.visitor_links import PublishedLinks
from seqrank.ingest.duckdb_session import Session, literals, scan, session, view_log
from seqrank.ingest.event_keys import IDENTITY, USER_KEY
from seqrank.ingest.labels.attribution import ClickRule
from seqrank.ingest.log.availability import listing
from seqrank.ingest.reading.presets import source_of
from seqrank.ingest.visitor_links import logged_logins, resolved_links

KEYS = 5_000_000  # kept for each table, give or take a partition
LAST_ROWS = 500_000  # the most impressions, and the most clicks, kept for attribution
POSTED: tuple[Table, ...] = ("events", "impressions", "items")
_VALUE_SETTINGS = {
    *("behaviors", "time_unit", "time_format", "timezone", "earliest"),
    *("decimal", "list_separator", "missing", "guest_ids", "real_ids", "day_first"),
}


def parsing_rules(workspace: Workspace, data: DataConfig, manifest: Manifest) -> ParsingRules:
    """Returns the rules by which the service reads live rows, so that they mean the same as in a file."""
    with session() as db:
        unavailable = listing(db, manifest, workspace)[1]
    rule = ClickRule.of(manifest)
    return ParsingRules(
        fields={"items": manifest.fields("items"), "impressions": manifest.fields("impressions")},
        sources={table: _settings(data, table) for table in POSTED},
        span=manifest.span,
        behaviors=manifest.behaviors,
        clicks=rule.behaviors,
        window=rule.window,
        unavailable=unavailable,
        has_catalogue=manifest.has_catalogue,
    )


def _settings(data: DataConfig, table: Table) -> Source:
    """Returns a table's settings for parsing values. A table that has none uses those of the events."""
    table = "events" if getattr(data, table) == Source() else table
    # A preset's `latest` is where its published files end, which says nothing about live rows.
    return Source(
        **source_of(data, table).model_dump(include=_VALUE_SETTINGS), latest=getattr(data, table).latest
    )


def build_bootstrap(
    workspace: Workspace, manifest: Manifest, log: SortedLog, rules: ParsingRules
) -> StreamBootstrap:
    """Returns the log's newest keys and rows, what may be recommended, and the visitors' links."""
    since = log.extent.watermark - 2 * rules.window
    is_click = f"list_contains({literals(manifest.clicks)}, behavior)"
    with session() as db:

        def last(table: Table, columns: str, condition: str) -> pa.Table:
            parts = [part for part in manifest.partitions(table) if (part.last or 0) >= since]
            rows = scan(table, {}, [locate(part, workspace) for part in parts])
            return db.table(f"""
                FROM (
                    SELECT user_id, item_id, epoch_ms(timestamp) AS timestamp, key, {columns} FROM {rows}
                    WHERE epoch_ms(timestamp) >= {since} AND {condition}
                    ORDER BY timestamp DESC, key DESC LIMIT {LAST_ROWS}
                ) ORDER BY timestamp, key""")

        return StreamBootstrap(
            _keys(db, workspace, manifest, "events"),
            _keys(db, workspace, manifest, "impressions"),
            last("impressions", "label, position", "label IS DISTINCT FROM 0"),
            last("events", "behavior", is_click if manifest.partitions("impressions") else "false"),
            log.tail("activity"),
            log.tail("exposures"),
            _recommendable(db, workspace, manifest, log.site.items.ids["id"]),
            LoggedItems.of(log),
            _links(db, workspace, manifest),
        )


def _links(db: Session, workspace: Workspace, manifest: Manifest) -> PublishedLinks:
    links = db.table(f"""
        SELECT {USER_KEY} AS visitor, epoch_ms(since), is_shared, id
        FROM {resolved_links(logged_logins(manifest, workspace))} link(user_id, id) ORDER BY visitor""")
    visitor, since, is_shared = (column.to_numpy() for column in links.columns[:3])
    return PublishedLinks(visitor, links.select(["id"]).combine_chunks(), since, is_shared)


def _recommendable(db: Session, workspace: Workspace, manifest: Manifest, ids: pa.ChunkedArray) -> Array:
    """Returns a mask of the items that are listed or, without a catalogue, that two users have touched."""
    chosen = [listing(db, manifest, workspace)[0]]
    if not manifest.has_catalogue:
        view_log(db, manifest, workspace)
        rows = " UNION ALL ".join(f"SELECT item_id, hash(user_id) AS who FROM {table}" for table in TIMED)
        chosen.append(db.table(f"SELECT item_id FROM ({rows}) GROUP BY 1 HAVING min(who) < max(who)")[0])
    return np.any([pc.is_in(ids, each.cast(ids.type)).to_numpy() for each in chosen], axis=0)


def _keys(db: Session, workspace: Workspace, manifest: Manifest, table: Table) -> RecentKeys:
    """Returns the sorted keys of a table's newest rows, by which the service recognises a repeated row."""
    paths, rows, since = [], 0, MIN_TIME
    for part in sorted(manifest.partitions(table), key=lambda part: part.last or 0, reverse=True):
        if rows >= KEYS:
            since = (part.last or 0) + 1
            break
        paths.append(locate(part, workspace))
        rows += part.rows
    return RecentKeys(since, np.sort(db.table(f"SELECT {IDENTITY[table]} FROM {scan(table, {}, paths)}")[0]))
