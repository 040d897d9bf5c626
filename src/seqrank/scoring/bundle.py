"""Loads a bundle, which is a trained model's immutable folder, and runs it with ONNX Runtime."""

from collections.abc import Iterable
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
from seqrank.scoring.model_card import GRAPH, RERANKER, verified_card
from seqrank.scoring.objectives import Blend, blend, expected, per_click, probability
from seqrank.scoring.reranker import Reranker, RerankerFeatures


class Scored(NamedTuple):
    scores: Array  # [C] the objectives' blend; without objectives, between 0 and 1
    attention: Array  # [T, C] the weight of each history event for each candidate


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.folder, self.card = folder, verified_card(folder)
        signal_columns(self.card.contract)  # refuses a bundle that reads a signal which this code lacks
        self.vocabulary = Vocabulary.load(folder)
        self.reranker = Reranker.load(folder / RERANKER) if RERANKER in self.card.checksums else None
        self.reranker_features = RerankerFeatures(self.card.contract)
        options = onnxruntime.SessionOptions()
        # A request is too small to share between threads; callers run several at once instead.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]

    def run(self, request: Inputs, objective: Blend = None, evidence: Array | None = None) -> Scored:
        """Scores one request. With retrieval's `evidence` for its candidates, it scores a recommendation."""
        outputs, attention = self._outputs(request)
        return Scored(self.blend(self._predictions(request, outputs, evidence), objective), attention)

    def _predictions(self, inputs: Inputs, outputs: Array, evidence: Array | None) -> Array:
        """Returns [candidates, objectives] predictions from the graph's outputs.

        With `evidence`, the re-ranker's chance that an item is chosen next takes the place of a click's.
        """
        if evidence is None or self.reranker is None:
            return expected(self.card.contract, outputs)
        chosen = probability(self.reranker.logits(self.reranker_features(inputs, outputs, evidence)))
        return chosen[:, None] * per_click(self.card.contract, outputs)

    def score(self, batch: Batch, objective: Blend = None) -> Array:
        """Returns the scores of a batch's candidates."""
        return self.blend(self.predict(batch), objective)

    def blend(self, predictions: Array, objective: Blend = None) -> Array:
        return blend(self.card.contract, predictions, objective)

    def predict(self, batch: Batch) -> Array:
        """Returns [candidates, objectives] predictions."""
        return expected(self.card.contract, self.outputs(batch))

    def outputs(self, batch: Batch) -> Array:
        """Returns the graph's [candidates, outputs]. The requests are run one by one, on all cores."""

        def score_chunk(requests: Array) -> list[Array]:
            return [self._outputs(batch.part(request, request + 1))[0] for request in requests]

        with ThreadPoolExecutor(cores()) as pool:
            parts = pool.map(score_chunk, np.array_split(np.arange(len(batch)), cores()))
            return np.concatenate([each for part in parts for each in part])

    def replay(self, replay: Replay, requests: Requests, cutoffs: FeatureCutoffs | None = None) -> Array:
        """Returns the scores of past requests' candidates, with point-in-time features."""
        return self.blend(self.predict_all(replay.batches(requests, cutoffs)))

    def predict_all(self, batches: Iterable[Batch]) -> Array:
        nothing = np.zeros((0, len(self.card.contract.objectives) or 1))
        return np.concatenate([nothing, *map(self.predict, batches)])

    def _outputs(self, request: Inputs) -> tuple[Array, Array]:
        """Returns the graph's [C, outputs] and attention. Without objectives, it gives the logits as [C]."""
        events = len(request.actions)
        fed = request if events else padded(request, 1)  # the graph needs a row to work on
        logits, attention = self._session.run(None, {name: getattr(fed, name) for name in self._inputs})
        return logits if logits.ndim == 2 else logits[:, None], attention[:events]
