"""Brings a view's online rows up to date, writing only those that changed.

Each view has a row-hash index in the workspace, with a hash of every row in the store. The store holds a sync
marker, which is the digest of that index. If the two disagree, every row is written again.

A row's hash is set to UNKNOWN before the row is written. So whenever a run is killed, the index never lists a
row that the store lacks, whatever data the next run brings.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from feast import FeatureStore

from seqrank.core import progress
from seqrank.core.documents import digest
from seqrank.core.storage.folder import Folder
from seqrank.feature_repo.publishing.view_rows import ViewRows
from seqrank.feature_repo.store.online_io import read_sync_marker, write_rows
from seqrank.feature_repo.views import SYNC_MARKER, TIMESTAMP, LoggedView
from seqrank.features.data.arrays import Array

UNKNOWN = 0
HASH_WEIGHT, WRITE_WEIGHT = 1_000_000, 50_000  # roughly the values in a chunk
CHECKPOINT_ROWS = 200_000
SCHEMA = pa.schema({"id": pa.large_string(), "hash": pa.uint64()}, {"format": "1"})


def materialize(
    feast: FeatureStore, indexes: Folder, view: LoggedView, rows: ViewRows, rewrite_all: bool = False
) -> int:
    """Writes the rows that changed, and returns their number. With `rewrite_all`, it writes every row."""
    stored = indexes.read(view.name)
    held = pa.ipc.open_file(stored).read_all() if stored else SCHEMA.empty_table()
    in_sync = stored is not None and not rewrite_all and read_sync_marker(feast, view.name) == digest(stored)

    # Feast cannot delete one entity, so those that have left the log get an empty row.
    present = rows.ids.cast(pa.large_string())
    gone = held["id"].filter(pc.invert(pc.is_in(held["id"], present))).combine_chunks()
    ids, wanted = pa.concat_arrays([present, gone]), _hashes(rows)
    hashes = np.full(len(ids), UNKNOWN, np.uint64)
    if in_sync:
        hashes[: len(present)] = held["hash"].take(pc.index_in(present, held["id"])).fill_null(UNKNOWN)
    changed = np.flatnonzero(hashes[: len(present)] != wanted)
    if in_sync and not len(changed) and not len(gone):
        return 0

    def checkpoint(count: int) -> None:
        _save_index(feast, indexes, view.name, pa.table([ids[:count], hashes[:count]], schema=SCHEMA))

    hashes[changed] = UNKNOWN
    checkpoint(len(ids))
    with progress.task(f"Publishing {view.kind.replace('_', ' ')}", len(changed)) as advance:
        unsaved = 0
        for positions in rows.chunks(changed, WRITE_WEIGHT):
            _write(feast, view, rows.ids.take(positions), rows.build(positions))
            hashes[positions] = wanted[positions]
            advance(len(positions))
            if (unsaved := unsaved + len(positions)) >= CHECKPOINT_ROWS:
                checkpoint(len(ids))
                unsaved = 0
    for start in range(0, len(gone), 5000):
        clear(feast, view, gone[start : start + 5000].to_pylist())
    checkpoint(len(present))
    return len(changed) + len(gone)


def remove_from_index(feast: FeatureStore, indexes: Folder, name: str, ids: Sequence[str]) -> None:
    """Removes from the index the ids of rows that were deleted from the store.

    An index that disagreed with its sync marker still disagrees afterwards.
    """
    if stored := indexes.read(name):
        held = pa.ipc.open_file(stored).read_all()
        kept = held.filter(pc.invert(pc.is_in(held["id"], pa.array(ids, pa.large_string()))))
        _save_index(feast, indexes, name, kept, mark_synced=read_sync_marker(feast, name) == digest(stored))


def indexed_ids(indexes: Folder, name: str, count: int | None = None) -> list[str]:
    stored = indexes.read(name)
    return list(pa.ipc.open_file(stored).read_all()["id"][:count].to_pylist()) if stored else []


def clear(feast: FeatureStore, view: LoggedView, ids: list[str]) -> None:
    """Overwrites these entities' rows with empty ones."""
    nothing = [None] * len(ids)
    write_rows(feast, view, ids, [nothing] * len(view.columns), [datetime.fromtimestamp(0, UTC)] * len(ids))


def _write(feast: FeatureStore, view: LoggedView, ids: pa.Array, table: pa.Table) -> None:
    times = table[TIMESTAMP].to_numpy().astype("datetime64[ms]").tolist()
    write_rows(feast, view, ids.to_pylist(), [_to_lists(table[name]) for name in view.columns], times)


def _to_lists(column: pa.ChunkedArray) -> list[object]:
    """Returns the column's values, without the nulls inside lists, which Feast cannot hold."""
    values = column.to_pylist()
    if pa.types.is_list(column.type) and pc.list_flatten(column).null_count:
        return [each and [value for value in each if value is not None] for each in values]
    return list(values)


def _hashes(rows: ViewRows) -> Array:
    hashes = np.empty(len(rows.ids), np.uint64)
    with duckdb.connect() as db:
        for positions in rows.chunks(np.arange(len(hashes)), HASH_WEIGHT):
            db.register("chunk", rows.build(positions))
            hashes[positions] = db.sql("SELECT hash(*COLUMNS(*)) AS hash FROM chunk").fetchnumpy()["hash"]
    return np.maximum(hashes, UNKNOWN + 1)


def _save_index(
    feast: FeatureStore, indexes: Folder, name: str, index: pa.Table, mark_synced: bool = True
) -> None:
    """Saves the index, and then its sync marker. A kill between the two only costs a full load."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, SCHEMA) as writer:
        writer.write_table(index)
    data = sink.getvalue().to_pybytes()
    indexes.write(name, data)
    if mark_synced:
        write_rows(feast, SYNC_MARKER, [name], [[digest(data)]], [datetime.now(UTC)])
