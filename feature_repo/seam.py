"""Cutting the seam between the log and the live rows that follow it."""

from collections.abc import Iterable

import numpy as np
import pyarrow.parquet as pq

from seqrank.core.clock import DAWN, MINUTE
from seqrank.core.config.data import DataConfig
from seqrank.core.journal import Entry
from seqrank.core.log import Manifest, locate
from seqrank.core.schema import Table
from seqrank.core.workspace import Workspace
from seqrank.features.seam import Keys, Seam, Terms
from seqrank.ingest.attribution import click_behaviors
from seqrank.ingest.presets import source_of
from seqrank.ingest.sql import literals, scan, session

KEYS = 5_000_000  # of a table, give or take a partition
LAST_ROWS = 500_000


def terms_of(data: DataConfig, manifest: Manifest, behaviors: list[str], unavailable: list[str]) -> Terms:
    source = source_of(data, "events")
    return Terms(
        fields={"items": manifest.fields("items"), "impressions": manifest.fields("impressions")},
        renames=source.behaviors,
        behaviors=behaviors,
        timezone=source.timezone,
        clicks=click_behaviors(manifest.attribution, behaviors),
        window=round(manifest.attribution.window_minutes * MINUTE),
        unavailable=unavailable,
    )


def still_unavailable(earlier: Iterable[str], entries: Iterable[Entry]) -> list[str]:
    """Availability is no part of the log, so each publication hands it on to the next."""
    available = dict.fromkeys(earlier, False)
    for entry in entries:
        if entry.kind == "availability":
            available |= {row["item_id"]: row["available"] for row in entry.rows}
    return sorted(item_id for item_id, is_available in available.items() if not is_available)


def cut_seam(workspace: Workspace, manifest: Manifest, terms: Terms) -> Seam:
    since = (manifest.newest("events") or 0) - 2 * terms.window
    is_click = "true" if terms.clicks is None else f"list_contains({literals(terms.clicks)}, behavior)"
    with session() as db:

        def last(table: Table, column: str, condition: str) -> object:
            parts = [part for part in manifest.partitions(table) if (part.last or 0) >= since]
            rows = scan(table, {}, [locate(part, workspace) for part in parts])
            return db.table(f"""
                FROM (
                    SELECT user_id, item_id, epoch_ms(timestamp) AS timestamp, key, {column} FROM {rows}
                    WHERE epoch_ms(timestamp) >= {since} AND {condition}
                    ORDER BY timestamp DESC, key DESC LIMIT {LAST_ROWS}
                ) ORDER BY timestamp, key""")

        return Seam(
            _keys(workspace, manifest, "events"),
            _keys(workspace, manifest, "impressions"),
            last("impressions", "label", "label IS DISTINCT FROM 0"),
            last("events", "behavior", is_click if manifest.partitions("impressions") else "false"),
        )


def _keys(workspace: Workspace, manifest: Manifest, table: Table) -> Keys:
    keys, since = [np.zeros(0, np.int64)], DAWN
    for part in sorted(manifest.partitions(table), key=lambda part: part.last or 0, reverse=True):
        if sum(map(len, keys)) >= KEYS:
            since = (part.last or 0) + 1
            break
        keys.append(pq.ParquetFile(locate(part, workspace)).read(["key"])["key"].to_numpy())
    return Keys(since, np.sort(np.concatenate(keys)))
