"""LightGBM as a peer, with the information that seqrank's models have.

It trains on a run's own windows, with the same negatives and the same mix of stale features. It gets
every signal, and the attributes, context and profile. It gets neither item ids nor the raw sequence.
"""

from collections.abc import Iterable
from pathlib import Path

import lightgbm
import numpy as np

from seqrank.components.score import ScoreJob
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Requests
from seqrank.features.offline.dataset import Dataset
from seqrank.features.offline.replay import FeatureCutoffs
from seqrank.features.offline.splits import Window
from seqrank.features.signals.assemble import Batch

MOST_REQUESTS, MOST_TREES, PATIENCE = 150_000, 400, 30
SETTINGS = {
    "learning_rate": 0.05,
    "num_leaves": 31,
    "min_data_in_leaf": 200,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "eval_at": [20],
    "num_threads": 1,
    "verbose": -1,
}


class BoostedTrees:
    def __init__(self, workdir: Path, seed: int) -> None:
        (folder,) = workdir.glob("runs/*/dataset")
        self._data, self._seed = (data := Dataset.load(folder)), seed
        replay, windows = data.replay(), data.windows
        self._training = data.requests(Window.join([windows.training[-MOST_REQUESTS:], windows.catch_up]), 4)
        self._before_validation = int(np.searchsorted(self._training.time, windows.validation_from))
        cutoffs = data.training_cutoffs(self._training.time, np.random.default_rng(seed))
        self._rows = _rows(replay.batches(self._training, cutoffs))
        self._validation = data.requests(windows.validation)
        self._validation_rows = _rows(
            replay.batches(self._validation, FeatureCutoffs.for_evaluation(self._validation))
        )
        self._models: dict[str | None, lightgbm.Booster] = {}

    def scores(self, job: ScoreJob, objective: str | None) -> Array:
        """Returns a score for each row of the job's file."""
        if objective not in self._models:
            self._models[objective] = self._fit(objective)
        scores = np.empty(len(job.order))
        scores[job.order] = self._models[objective].predict(_rows(job.replay.batches(job.requests)))
        return scores

    def _fit(self, objective: str | None) -> lightgbm.Booster:
        """Validation picks the number of trees. They are then fitted again, with that window too."""
        names = [each.name for each in self._data.contract.objectives]
        slates = self._training.sizes.mean() > 2
        settings = SETTINGS | {"objective": "lambdarank" if slates else "binary", "seed": self._seed}

        def table(rows: Array, requests: Requests) -> lightgbm.Dataset:
            labels = requests.outcomes[:, names.index(objective)] if objective else requests.label
            return lightgbm.Dataset(rows[: len(labels)], labels, group=requests.sizes if slates else None)

        probe = lightgbm.train(
            settings,
            table(self._rows, self._training.take(np.arange(self._before_validation))),
            MOST_TREES,
            [table(self._validation_rows, self._validation)],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
        return lightgbm.train(settings, table(self._rows, self._training), probe.best_iteration)


def _rows(batches: Iterable[Batch]) -> Array:
    """Returns a row for each candidate. Codes are in order of frequency, and are split as numbers."""
    parts = []
    for batch in batches:
        given = batch.inputs
        profile = np.hstack([given.profile_codes, given.profile_numbers]).repeat(batch.sizes, axis=0)
        item = given.candidate_codes[:, 1:], given.candidate_numbers, given.seen_as
        columns = [given.signals, *item, given.context_codes, given.context_numbers, profile]
        parts.append(np.column_stack(columns).astype(np.float32))
    return np.concatenate(parts)
