"""Writes the log of served rankings, as Parquet files by day. It has request ids, and no user ids."""

import uuid
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqrank.core import clock
from seqrank.core.workspace import Workspace

SCHEMA = pa.schema(
    {
        "request_id": pa.string(),
        "timestamp": pa.timestamp("ms", "UTC"),
        "model_version": pa.string(),
        "degraded": pa.bool_(),
        "item_id": pa.string(),
        "position": pa.int32(),
        "explored": pa.bool_(),
    },
    {"format": "1"},
)


class ServedRanking(NamedTuple):
    request_id: str
    timestamp: int
    model_version: str
    degraded: bool
    item_ids: Sequence[str]  # in the order served
    explored: Sequence[int] = ()  # the positions that went to new items, at random


def write_served(workspace: Workspace, rankings: Sequence[ServedRanking]) -> None:
    """Writes one file, with a row for each served item."""
    *of_requests, item_ids, explored = zip(*rankings, strict=True)
    items = pa.array(item_ids, pa.list_(pa.string()))
    owners = items.value_parent_indices().to_numpy()
    starts = items.offsets.to_numpy()
    positions, is_explored = np.arange(len(owners)) - starts[owners], np.zeros(len(owners), bool)
    is_explored[[starts[owner] + position for owner, own in enumerate(explored) for position in own]] = True
    columns = [
        pa.array(column, field.type).take(owners) for column, field in zip(of_requests, SCHEMA, strict=False)
    ]
    sink = pa.BufferOutputStream()
    table = pa.table([*columns, items.values, pa.array(positions, pa.int32()), is_explored], schema=SCHEMA)
    pq.write_table(table, sink, compression="zstd")
    now = clock.to_datetime(clock.now())
    workspace.served.write(
        f"{now:%Y-%m-%d/%H%M%S}-{uuid.uuid4().hex[:12]}.parquet", sink.getvalue().to_pybytes()
    )


def prune_served(workspace: Workspace, before: int) -> None:
    """Deletes the days before the one that `before` falls on."""
    for day in workspace.served.names():
        if day < f"{clock.to_datetime(before):%Y-%m-%d}":
            workspace.served.remove(day)
