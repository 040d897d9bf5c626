"""Simulated logs of a given shape, and their requests as the padded rows that other libraries train on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.tasks import prepared
from seqrank.core.clock import HOUR, MINUTE
from seqrank.features.data.arrays import Array, spans
from seqrank.features.data.tables import Requests
from seqrank.features.offline.dataset import Dataset

HISTORY, CATEGORIES, START = 50, 2000, 1_700_000_000_000


class Workload(NamedTuple):
    items: int
    candidates: int
    full_histories: bool = False
    requests: int = 40_000


def simulated(shape: Workload, folder: Path) -> Dataset:
    """One request a user. Histories hold 21 events on average unless full, and popularity follows Zipf."""
    random, users = np.random.default_rng(0), np.arange(shape.requests)
    drawn = np.minimum(random.geometric(1 / 24, len(users)), HISTORY)
    lengths = np.full(len(users), HISTORY) if shape.full_histories else drawn
    odds = 1 / (np.arange(shape.items) + 100)

    def items(count: int) -> Array:
        return random.choice(shape.items, count, p=odds / odds.sum())

    asked, catalogue = START + HOUR + users * 1000, np.arange(shape.items)
    back = spans(np.ones(len(users), np.int64), lengths) * MINUTE
    tables = {
        # Users who never ask for a ranking touch every item first, so that each has its row in the tables.
        "events": {
            "user_id": np.append(len(users) + catalogue // 20, np.repeat(users, lengths)),
            "item_id": np.append(catalogue, items(lengths.sum())),
            "timestamp": np.append(np.full(shape.items, START), np.repeat(asked, lengths) - back),
        },
        "impressions": {
            "user_id": np.repeat(users, shape.candidates),
            "item_id": items(len(users) * shape.candidates),
            "timestamp": np.repeat(asked, shape.candidates),
            "position": np.tile(np.arange(shape.candidates), len(users)),
            "label": (random.random(len(users) * shape.candidates) < 0.2).astype(int),
        },
        "items": {"item_id": catalogue, "category": np.char.add("c", (catalogue % CATEGORIES).astype(str))},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, columns in tables.items():
        pd.DataFrame(columns).to_parquet(folder / f"{name}.parquet")
    paths = [f"data.{name}.path={folder / name}.parquet" for name in tables]
    small = ("features.snapshots=1", "features.similarity={rank: 4, neighbours: 4, window: 2}")
    return prepared(folder, folder, *paths, *small, "features.min_count=1", "requests.stale_share=0")[1]


def padded_rows(dataset: Dataset, requests: Requests) -> dict[str, Array]:
    """A row for each candidate, with its own copy of the history, oldest event first."""
    parts = []
    for batch in dataset.replay().batches(requests, signals=False):
        inputs, length = batch.inputs, dataset.contract.history
        history = np.zeros((len(batch), length, inputs.event_codes.shape[1]), np.int32)
        history[np.arange(length) < batch.lengths[:, None]] = inputs.event_codes
        copies = np.repeat(np.arange(len(batch)), batch.sizes)
        parts.append((inputs.candidate_codes, history.transpose(0, 2, 1)[copies], batch.lengths[copies]))
    columns = map(np.concatenate, zip(*parts, strict=True))
    rows = dict(zip(("candidates", "history", "length"), columns, strict=True))
    return rows | {"label": np.maximum(requests.label, 0).astype(np.float32)}
