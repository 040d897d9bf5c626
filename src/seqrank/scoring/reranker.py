"""The re-ranker, which orders the candidates of `/recommend`.

A ranking model learns to tell apart items that were shown, or sampled. The re-ranker is a small MLP that
learns which of the items that retrieval finds is the one that the user chooses next.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from seqrank.features.contract import Contract
from seqrank.features.data.arrays import Array
from seqrank.features.signals.assemble import Inputs
from seqrank.features.signals.registry import signal_groups


class RerankerFeatures:
    """Builds [candidates, F]: the model's main logit, what retrieval found, and some signals."""

    def __init__(self, contract: Contract) -> None:
        # One row can move a fast counter severalfold. Read directly, that would change many users' top item.
        self._signals = np.flatnonzero([group != "counters" for group in signal_groups(contract)])

    def __call__(self, inputs: Inputs, outputs: Array, evidence: Array) -> Array:
        return np.hstack([outputs[:, :1], evidence, inputs.signals[:, self._signals]], dtype=np.float32)


@dataclass(frozen=True)
class Reranker:
    """F features, and H hidden units."""

    # [F] Features are kept within the range that was trained on.
    lowest: Array
    highest: Array
    hidden_weight: Array  # [F, H]
    hidden_bias: Array
    output_weight: Array  # [H]
    direct_weight: Array  # [F], past the hidden layer
    intercept: Array  # [1]

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_file(path))

    def save(self, path: Path) -> None:
        save_file({name: np.ascontiguousarray(array) for name, array in vars(self).items()}, path)

    def logits(self, features: Array) -> Array:
        """Returns the log odds that each candidate is the user's next item."""
        features = features.clip(self.lowest, self.highest)
        hidden = np.maximum(features @ self.hidden_weight + self.hidden_bias, 0)
        return hidden @ self.output_weight + features @ self.direct_weight + self.intercept
