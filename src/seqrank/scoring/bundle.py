"""Loads a bundle, which is a trained model's immutable folder, and runs it with ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from seqrank.core.resources import cores
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Requests
from seqrank.features.encoding.vocabulary import Vocabulary
from seqrank.features.offline.replay import FeatureCutoffs, Replay
from seqrank.features.signals.assemble import Batch, Inputs, padded
from seqrank.features.signals.registry import signal_columns
from seqrank.scoring.model_card import GRAPH, verified_card


class Scored(NamedTuple):
    scores: Array  # [C] between 0 and 1
    attention: Array  # [T, C] the weight of each history event for each candidate


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.folder, self.card = folder, verified_card(folder)
        signal_columns(self.card.contract)  # refuses a bundle that reads a signal which this code lacks
        self.vocabulary = Vocabulary.load(folder)
        options = onnxruntime.SessionOptions()
        # A request is too small to share between threads; callers run several at once instead.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]

    def run(self, request: Inputs) -> Scored:
        """Scores one request."""
        events = len(request.actions)
        fed = request if events else padded(request, 1)  # the graph needs a row to work on
        logits, attention = self._session.run(None, {name: getattr(fed, name) for name in self._inputs})
        return Scored(probability(logits), attention[:events])

    def score(self, batch: Batch) -> Array:
        """Returns the scores of a batch's candidates. Its requests are run one by one, on all cores."""

        def score_chunk(requests: Array) -> list[Array]:
            return [self.run(batch.part(request, request + 1)).scores for request in requests]

        with ThreadPoolExecutor(cores()) as pool:
            parts = pool.map(score_chunk, np.array_split(np.arange(len(batch)), cores()))
            return np.concatenate([scores for part in parts for scores in part])

    def replay(self, replay: Replay, requests: Requests, cutoffs: FeatureCutoffs | None = None) -> Array:
        """Returns the scores of past requests' candidates, with point-in-time features."""
        return np.concatenate([np.zeros(0), *map(self.score, replay.batches(requests, cutoffs))])


def probability(logits: Array) -> Array:
    """Returns the sigmoid in double precision, so that confident scores do not round into ties."""
    return 1 / (1 + np.exp(np.minimum(-logits, 700, dtype=np.float64)))
