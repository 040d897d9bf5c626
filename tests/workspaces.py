"""Small projects on the simulated shop, for tests that need real datasets, bundles and workspaces."""

from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd

from seqrank.core.config import Config, parse_config

TINY = """
data:
  simulate: {users: 400, items: 120, days: 8}
features: {history: 12, snapshots: 2, similarity: {rank: 8, neighbours: 16}}
train: {epochs: 1, batch: 64, precision: fp32, threads: 1}
"""


def tiny_config(workdir: Path | str, *overrides: str) -> Config:
    return parse_config(TINY, overrides, {"workdir": str(workdir)})


def make_dataset(config: Config, folder: Path):
    """Ingest and features alone. The manifest and dataset land in `folder`."""
    from seqrank.components.features import features
    from seqrank.components.ingest import ingest
    from seqrank.features.offline.dataset import Dataset

    ingest(config, folder / "manifest")
    features(config, folder / "manifest", folder / "dataset")
    return Dataset.load(folder / "dataset")


START = 1_700_000_000_000
HOUR = 3_600_000


def log_config(folder: Path, *overrides: str, **tables) -> Config:
    """A config that reads the given data frames, by table name, from files in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    values = {"workdir": str(folder / "workspace")}
    for table, frame in tables.items():
        frame.to_csv(folder / f"{table}.csv", index=False)
        values[f"data.{table}.path"] = str(folder / f"{table}.csv")
    return parse_config(TINY, ["data.simulate=null", *overrides], values)


def clubs_log(
    seed=0, users=400, clubs=4, items=40, coin_flips=False, shuffled=False, start=START, bored=False
):
    """Events and impressions in which the only signal is the club of the items in a user's history.

    With `shuffled`, each user gets another's history. With `coin_flips`, labels ignore everything.
    Users who are `bored` click anything but their own club.
    """
    random = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), 10)
    owner = random.permutation(users) if shuffled else np.arange(users)
    events = pd.DataFrame(
        {
            "user_id": user,
            "item_id": random.integers(items // clubs, size=len(user)) * clubs + owner[user] % clubs,
            "timestamp": start + random.integers(48 * HOUR, size=len(user)),
        }
    )
    request = np.repeat(np.arange(users * 6), 5)
    viewer = random.integers(users, size=users * 6)[request]
    shown = random.random((users * 6, items)).argsort(axis=1)[:, :5].ravel()
    chance = (
        0.3
        if coin_flips
        else np.where(shown % clubs == viewer % clubs, *((0.0, 0.32) if bored else (0.8, 0.05)))
    )
    impressions = pd.DataFrame(
        {
            "request_id": request + start,
            "user_id": viewer,
            "item_id": shown,
            "timestamp": start + 24 * HOUR + random.integers(24 * HOUR, size=users * 6)[request],
            "label": (random.random(len(shown)) < chance).astype(int),
        }
    )
    return {"events": events, "impressions": impressions}


def run_in_process(config: Config):
    """A whole run that trains in this process, which spares a new one the seconds of importing PyTorch."""
    from seqrank.components.train import train
    from seqrank.pipelines import local

    @contextmanager
    def training(config, dataset, outs, finished):
        yield
        for model, out in outs.items():
            train(config, model, dataset, out)
            finished(out)

    with mock.patch.object(local, "TrainingPool", lambda: nullcontext(SimpleNamespace(training=training))):
        return local.run_pipeline(config)


def judged(config: Config, folder: Path):
    """Every step that decides, without the two that release. Returns the verdict."""
    from seqrank.components.evaluate import evaluate
    from seqrank.components.gate import gate
    from seqrank.components.standing import standing
    from seqrank.components.train import train

    make_dataset(config, folder)
    models = [folder / "models" / name for name in config.train.models]
    for model in models:
        train(config, model.name, folder / "dataset", model)
    standing(config, folder / "manifest", folder / "standing")
    evaluate(config, folder / "dataset", folder / "standing", models, folder / "evaluation")
    return gate(config, folder / "evaluation", folder / "verdict")
