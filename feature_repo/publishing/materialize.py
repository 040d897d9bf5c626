"""Bringing a view's online rows up to date, by writing only those that changed.

An inventory in the workspace holds a hash of every row in the store, and the store holds a seal that names
the inventory. Rows are marked unknown in it before they are written. So after a kill at any moment it never
claims a row that is not there, whatever data the next run brings.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise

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
HASH_WEIGHT, WRITE_WEIGHT = 1_000_000, 50_000  # of a chunk
CHECKPOINT_ROWS = 200_000
SCHEMA = pa.schema({"id": pa.large_string(), "hash": pa.uint64()}, {"format": "1"})


def materialize(
    feast: FeatureStore, inventories: Folder, view: LoggedView, rows: ViewRows, anew: bool = False
) -> int:
    """Returns how many rows it wrote. `anew` trusts nothing that the store holds."""
    stored = inventories.read(view.name)
    held = pa.ipc.open_file(stored).read_all() if stored else SCHEMA.empty_table()
    sealed = stored is not None and not anew and read_sync_marker(feast, view.name) == digest(stored)

    # Feast cannot delete one entity, so those that have left the log get an empty row.
    present = rows.ids.cast(pa.large_string())
    gone = held["id"].filter(pc.invert(pc.is_in(held["id"], present))).combine_chunks()
    ids, wanted = pa.concat_arrays([present, gone]), _hashes(rows)
    hashes = np.full(len(ids), UNKNOWN, np.uint64)
    if sealed:
        hashes[: len(present)] = held["hash"].take(pc.index_in(present, held["id"])).fill_null(UNKNOWN)
    changed = np.flatnonzero(hashes[: len(present)] != wanted)
    if sealed and not len(changed) and not len(gone):
        return 0

    def checkpoint(count: int) -> None:
        _record(feast, inventories, view.name, pa.table([ids[:count], hashes[:count]], schema=SCHEMA))

    # Shard by shard, in the order of Feast's keys, so that SQLite's index grows at its end.
    keys = pa.table({"size": pc.binary_length(present), "id": present}).take(changed)
    keys = keys.add_column(0, "shard", [np.searchsorted(rows.starts, changed, side="right")])
    changed = changed[pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()]
    hashes[changed] = UNKNOWN
    checkpoint(len(ids))
    with progress.task(f"Publishing {view.kind.replace('_', ' ')}", len(changed)) as advance:
        unsaved = 0
        for places in rows.chunks(changed, WRITE_WEIGHT):
            _write(feast, view, rows.ids.take(places), rows.build(places))
            hashes[places] = wanted[places]
            advance(len(places))
            if (unsaved := unsaved + len(places)) >= CHECKPOINT_ROWS:
                checkpoint(len(ids))
                unsaved = 0
    for start in range(0, len(gone), 5000):
        clear(feast, view, gone[start : start + 5000].to_pylist())
    checkpoint(len(present))
    return len(changed) + len(gone)


def remove_from_index(feast: FeatureStore, inventories: Folder, name: str, ids: Sequence[str]) -> None:
    """For rows that were deleted from the store. An inventory at odds with its seal stays so."""
    if stored := inventories.read(name):
        held = pa.ipc.open_file(stored).read_all()
        kept = held.filter(pc.invert(pc.is_in(held["id"], pa.array(ids, pa.large_string()))))
        _record(feast, inventories, name, kept, seal=read_sync_marker(feast, name) == digest(stored))


def indexed_ids(inventories: Folder, name: str, count: int | None = None) -> list[str]:
    stored = inventories.read(name)
    return list(pa.ipc.open_file(stored).read_all()["id"][:count].to_pylist()) if stored else []


def clear(feast: FeatureStore, view: LoggedView, ids: list[str]) -> None:
    nothing = [None] * len(ids)
    write_rows(feast, view, ids, [nothing] * len(view.columns), [datetime.fromtimestamp(0, UTC)] * len(ids))


def _write(feast: FeatureStore, view: LoggedView, ids: pa.Array, table: pa.Table) -> None:
    times = table[TIMESTAMP].to_numpy().astype("datetime64[ms]").tolist()
    write_rows(feast, view, ids.to_pylist(), [_python(table[name]) for name in view.columns], times)


def _python(column: pa.ChunkedArray) -> list[object]:
    """As `to_pylist`, several times faster for lists. Feast's lists cannot hold a null, so those go."""
    array = column.combine_chunks()
    if not pa.types.is_list(array.type):
        return list(array.to_pylist())
    if array.null_count or array.values.null_count:
        return [each and [value for value in each if value is not None] for each in array.to_pylist()]
    values, offsets = array.values.to_numpy(zero_copy_only=False).tolist(), array.offsets.to_numpy().tolist()
    return [values[start:stop] for start, stop in pairwise(offsets)]


def _hashes(rows: ViewRows) -> Array:
    hashes = np.empty(len(rows.ids), np.uint64)
    with duckdb.connect() as db:
        for places in rows.chunks(np.arange(len(hashes)), HASH_WEIGHT):
            db.register("chunk", rows.build(places))
            hashes[places] = db.sql("SELECT hash(*COLUMNS(*)) AS hash FROM chunk").fetchnumpy()["hash"]
    return np.maximum(hashes, UNKNOWN + 1)


def _record(
    feast: FeatureStore, inventories: Folder, name: str, inventory: pa.Table, seal: bool = True
) -> None:
    """A kill between the two writes leaves them at odds, which only costs a full load."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, SCHEMA) as writer:
        writer.write_table(inventory)
    data = sink.getvalue().to_pybytes()
    inventories.write(name, data)
    if seal:
        write_rows(feast, SYNC_MARKER, [name], [[digest(data)]], [datetime.now(UTC)])
