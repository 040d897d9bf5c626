"""What users were shown and clicked lately, by the log and the journal together."""

import pyarrow as pa

from seqrank.core.config.data import DataConfig
from seqrank.core.log import Manifest, locate
from seqrank.core.schema import COLUMNS, Table
from seqrank.core.workspace import Workspace
from seqrank.ingest.attribution import click_behaviors, labelled_impressions
from seqrank.ingest.live import live_rows
from seqrank.ingest.sql import scan, session


def clicks_by_user(workspace: Workspace, since: int) -> list[tuple[str, int, int]]:
    """Each user's id, impressions and clicks."""
    manifest = workspace.log.load(Manifest) or Manifest()
    live, _ = live_rows(workspace, manifest)
    # Chosen by the whole log: a stretch without the usual click must not count another behaviour instead.
    behaviors = sorted({name for delivery in manifest.deliveries for name in delivery.behaviors})
    clicks = click_behaviors(manifest.attribution, behaviors)
    attribution = manifest.attribution.model_copy(update={"behaviors": clicks})
    best: dict[Table, str] = {"events": "timestamp", "impressions": "label DESC"}
    with session() as db:
        for table, order in best.items():
            parts = [
                locate(part, workspace) for part in manifest.partitions(table) if (part.last or 0) >= since
            ]
            rows = f"FROM {scan(table, {}, parts)}"
            if table in live:
                fixed: pa.Table = live[table].select(
                    [name for name in live[table].column_names if name in COLUMNS[table]]
                )
                db.connection.register(f"live_{table}", fixed)
                dated = "* REPLACE (epoch_ms(timestamp) AS timestamp)"
                rows += f" UNION ALL BY NAME SELECT {dated} FROM live_{table}"
            db.make(
                table,
                f"""SELECT DISTINCT ON (key) {", ".join(COLUMNS[table])} FROM ({rows})
                WHERE epoch_ms(timestamp) >= {since} ORDER BY key, {order}""",
            )
        labelled = labelled_impressions(DataConfig(attribution=attribution))
        return db.rows(f"SELECT user_id, count(*), count(clicked_at) FROM ({labelled}) GROUP BY user_id")
