"""Saves and loads training checkpoints, so that a killed or pre-empted job resumes where it stopped."""

import io
import time
from dataclasses import dataclass, field
from typing import Any

import torch

from seqrank.core.storage.folder import Folder


@dataclass
class TrainingProgress:
    epochs: list[tuple[float, float | None]] = field(default_factory=list)  # loss and validation GAUC
    best: int = 0  # the index of the best epoch
    best_state: Any = None  # `TrainStep.state` after that epoch
    catching_up: bool = False  # whether the final pass over the validation window has begun
    slopes: list[float] = field(
        default_factory=list
    )  # of each output's Platt scaling, fitted just before that pass
    steps: int = 0  # done in the current pass
    loss: float = 0  # summed over those steps


class Checkpoints:
    """Keeps one checkpoint file for a model.

    `key` is a digest of everything that determines the training. A file with another key is ignored.
    """

    def __init__(self, folder: Folder, model: str, key: str, seconds: float) -> None:
        self._folder, self._name, self._key, self._seconds = folder, f"{model}.pt", key, seconds
        self._saved = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved >= self._seconds

    def save(self, position: TrainingProgress, state: Any) -> None:
        torch.save({"key": self._key, "position": vars(position), "state": state}, content := io.BytesIO())
        self._folder.write(self._name, content.getvalue())
        self._saved = time.monotonic()

    def load(self) -> tuple[TrainingProgress, Any] | None:
        if (content := self._folder.read(self._name)) is None:
            return None
        saved = torch.load(io.BytesIO(content), "cpu", weights_only=True)
        return (TrainingProgress(**saved["position"]), saved["state"]) if saved["key"] == self._key else None

    def discard(self) -> None:
        self._folder.remove(self._name)
