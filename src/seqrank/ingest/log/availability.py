"""Records which items are on sale, as a sequence of changes from files and from `POST /items`.

A file counts only where it differs from the files before it. So a nightly export that still lists an item as
available does not undo a caller's mark.
"""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from seqrank.core import clock
from seqrank.core.progress import log
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import IngestedFile, IngestStats, Manifest, locate
from seqrank.ingest.duckdb_session import Session, scan
from seqrank.ingest.log.transaction import LogTransaction, write_partitions

TABLE = "availability"


def current_availability(
    manifest: Manifest, workspace: Workspace, into: Workspace | None = None, from_files: bool = False
) -> str:
    """Returns SQL for each listed item's current `available` and `dropped`.

    `dropped` means that a complete catalogue lacked the item. With `from_files`, callers' marks are ignored.
    """

    def paths(deliveries: Sequence[IngestedFile]) -> list[Path]:
        return [locate(part, workspace, into) for each in deliveries for part in each.partitions]

    change_files = paths(
        [each for each in manifest.deliveries if each.table == TABLE and (each.stats or not from_files)]
    )
    catalogues = [each for each in manifest.deliveries if each.stats and each.stats.table == each.table]
    described = paths([each for each in catalogues if each.table == "items"])
    order = "(_file, coalesce(epoch_ms(valid_from), 0))"
    return f"""(
        SELECT item_id, coalesce(arg_max(available, {order}), true) AS available,
            coalesce(arg_max(dropped, {order}), false) AS dropped
        FROM (
            FROM {scan("availability", {}, change_files, numbered=True)}
            WHERE coalesce(epoch_ms(valid_from) <= {clock.now()}, true)
            UNION ALL BY NAME SELECT item_id FROM {scan("items", {}, described)}
        ) GROUP BY item_id)"""


def listing(db: Session, manifest: Manifest, workspace: Workspace) -> tuple[pa.ChunkedArray, list[str]]:
    """Returns the ids of all listed items, and those of the items that must not be served."""
    db.make("listed", f"FROM {current_availability(manifest, workspace)}")
    out = db.rows("SELECT item_id FROM listed WHERE dropped OR NOT available ORDER BY 1")
    return db.table("SELECT item_id FROM listed")[0], [item_id for (item_id,) in out]


class CatalogueFiles:
    """Records the changes in availability that one run's items files make."""

    def __init__(self, transaction: LogTransaction) -> None:
        self._transaction = transaction
        self._last: tuple[str, IngestStats] | None = None
        transaction.db.run("CREATE OR REPLACE TABLE offered (item_id VARCHAR)")

    def add(self, name: str, stats: IngestStats) -> None:
        """Records the changes in the table `clean`. Call it before the file's attributes are added."""
        now, self._last = f"coalesce(epoch_ms(valid_from) <= {clock.now()}, true)", (name, stats)
        self._transaction.db.run("INSERT INTO offered SELECT item_id FROM clean")
        changes = f"""
            SELECT item_id, NULL::TIMESTAMP AS valid_from,
                nullif(stated, coalesce(known.available, true)) AS available,
                CASE WHEN known.dropped THEN false END AS dropped, known.item_id IS NULL AS is_new
            FROM (
                SELECT item_id, arg_max(available, coalesce(epoch_ms(valid_from), 0)) FILTER ({now}) AS stated
                FROM clean GROUP BY item_id
            ) LEFT JOIN {self._listed_by_files} known USING (item_id)"""
        self._record(f"""
            SELECT * EXCLUDE (is_new) FROM ({changes})
            WHERE is_new OR available IS NOT NULL OR dropped IS NOT NULL
            UNION ALL SELECT item_id, valid_from, available, NULL FROM clean
            WHERE available IS NOT NULL AND NOT {now}""")

    def finish(self, complete: bool) -> None:
        """Drops the items that a `complete` catalogue lacks. Otherwise, warns if items have vanished."""
        db = self._transaction.db
        if self._last is None or not db.value("SELECT count(*) FROM offered"):
            return
        db.make("absent", f"FROM {self._listed_by_files} WHERE NOT dropped AND item_id NOT IN (FROM offered)")
        absent, offered = (
            db.value(f"SELECT count(DISTINCT item_id) FROM {each}") for each in ("absent", "offered")
        )
        if complete:
            self._record("SELECT item_id, NULL AS valid_from, NULL AS available, true AS dropped FROM absent")
        elif 0 < absent <= offered:
            log.warning(
                "%s lacks %s of the items listed earlier, such as %s, and they stay available. If it is the "
                "whole catalogue, set data.items.complete: true.",
                self._last[0],
                f"{absent:,}",
                db.value("SELECT min(item_id) FROM absent"),
            )

    @property
    def _listed_by_files(self) -> str:
        transaction = self._transaction
        return current_availability(
            transaction.manifest, transaction.workspace, transaction.into, from_files=True
        )

    def _record(self, rows: str) -> None:
        assert self._last
        record(self._transaction, rows, *self._last)


def add_marks(transaction: LogTransaction, marks: pa.Table, source: str) -> None:
    """Records the marks that change something.

    `marks` has `item_id` and `available`. A null `available` only adds the item to the catalogue.
    """
    transaction.db.connection.register("marks", marks)
    known = current_availability(transaction.manifest, transaction.workspace, transaction.into)
    rows = f"""
        SELECT item_id, NULL AS valid_from, marks.available,
            CASE WHEN marks.available THEN false END AS dropped
        FROM marks LEFT JOIN {known} known USING (item_id)
        WHERE known.item_id IS NULL OR marks.available <> known.available
            OR (marks.available AND known.dropped)"""
    record(transaction, rows, source, None)


def record(transaction: LogTransaction, rows: str, source: str, stats: IngestStats | None) -> None:
    transaction.db.make("availability_changes", rows)
    if parts := write_partitions(
        transaction.db, transaction.into.staging, "availability", "availability_changes", {}
    ):
        transaction.record("availability", source, stats, parts)
