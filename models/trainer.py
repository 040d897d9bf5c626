"""The one trainer: epochs, early stopping on validation GAUC, a last pass, and calibration."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq, minimize_scalar

from seqrank.core import progress
from seqrank.core.config.models import TrainConfig
from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.machine import cores, keep_freed_memory
from seqrank.features.arrays import Array
from seqrank.features.dataset import Dataset
from seqrank.features.windows import Window
from seqrank.models.feed import Feed, Step
from seqrank.models.learner import Learner
from seqrank.models.network import Network
from seqrank.models.tables import tables_of
from seqrank.scoring.bundle import probability
from seqrank.scoring.card import Epoch
from seqrank.scoring.metrics import group_aucs

EVALUATION_BATCH = 512
LEAST_PATIENCE = 50_000  # requests: an epoch of a small log is too short to judge by
SAMPLE = 4096  # requests that the signals' bins are fitted on


def pick_device(config: TrainConfig) -> torch.device:
    if config.device == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "train.device is cuda, but PyTorch finds no GPU here. Use auto or cpu to train without."
        )
    return torch.device("cuda" if config.device != "cpu" and torch.cuda.is_available() else "cpu")


def uses_bf16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision != "auto":
        return config.precision == "bf16"
    return torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()


def predict(network: Network[Any], steps: Iterable[Step]) -> Array:
    """Logits of the real candidates, in fp32 as they are served."""
    with torch.inference_mode():
        logits = [network(step.inputs, step.layout)[0].logits[step.real] for step in steps]
    return torch.cat(logits).cpu().numpy()


class Trainer:
    def __init__(
        self, name: str, network: Network[Any], dataset: Dataset, config: TrainConfig, seed: int
    ) -> None:
        keep_freed_memory()
        torch.set_num_threads(config.threads or max(cores() // len(config.models), 1))
        self.name, self.dataset, self.config, self.seed = name, dataset, config, seed
        self.device = pick_device(config)
        self.network = network.to(self.device)
        self.random = np.random.default_rng(seed)
        self.feed = Feed(dataset, config, self.device)
        self.validation = dataset.requests(dataset.windows.validation)
        self.validation_steps = list(self.feed.steps(self.validation, EVALUATION_BATCH))
        counts = dataset.code_counts()
        for table in tables_of(network):
            if table.name in counts:
                table.counts.copy_(torch.from_numpy(counts[table.name]))

    def initialise(self) -> None:
        """For a start from scratch."""
        training = self.dataset.windows.training
        sample = training[np.sort(self.random.permutation(len(training))[:SAMPLE])]
        steps = list(self.feed.training(sample, self.random, ids_in_time=False))
        if columns := self.network.signal_columns:
            self.network.bins.fit(torch.cat([step.inputs.signals[:, columns] for step in steps]).cpu())
        rate = torch.cat([step.labels[step.real] for step in steps]).mean().clamp(1e-4, 1 - 1e-4)
        self.network.intercept.copy_(rate.logit() * self.network.ranking_loss)
        self.network.prepare(self.dataset, self.seed)

    def fit(self, window: Window, catch_up: Window, most_epochs: int) -> list[Epoch]:
        """Leaves the network with the weights that ship, in evaluation mode."""
        config = self.config
        learner = Learner(self.network.train(), uses_bf16(config, self.device))
        epochs: list[Epoch] = []
        best, best_state = 0, None
        for epoch in range(max(min(most_epochs, config.budget // max(len(window), 1)), 1)):
            loss = self._pass(learner, window, f"{self.name} epoch {epoch + 1}")
            with learner.averaged():
                epochs.append(Epoch(loss=loss, validation_gauc=self.validation_gauc()))
            if not epoch or (epochs[-1].validation_gauc or 0) > (epochs[best].validation_gauc or 0):
                best, best_state = epoch, deepcopy(learner.state())
            elif epoch - best >= config.patience and (epoch - best) * len(window) >= LEAST_PATIENCE:
                break
        learner.restore(best_state)
        if config.catch_up:
            self._pass(learner, catch_up, f"{self.name} catching up")
        learner.finish()
        if not self.dataset.sampled:
            self._calibrate()
        return epochs

    def validation_gauc(self) -> float | None:
        """Real slates are judged within each request where they can be, since their sizes differ."""
        requests, logits = self.validation, predict(self.network, self.validation_steps)
        request = np.repeat(np.arange(len(requests)), requests.sizes)
        within = group_aucs(requests.user[request], requests.label, logits, request)
        overall = group_aucs(requests.user[request], requests.label, logits)
        return (overall if self.dataset.sampled or 2 * within.users < overall.users else within).gauc

    def _pass(self, learner: Learner, window: Window, description: str) -> float:
        total, steps = torch.zeros((), device=self.device), 0
        with progress.task(description, len(window)) as advance:
            for step in self.feed.training(
                window, self.random, self.network.config.ids_in_time, learner.multiple
            ):
                total, steps = total + learner.learn(step), steps + 1
                advance(step.requests)
        if not total.isfinite():
            raise SeqrankError(f"Training {self.name} diverged. Lower models.{self.name}.learning_rate.")
        return float(total) / max(steps, 1)

    def _calibrate(self) -> None:
        """Platt scaling on the validation window. It keeps the order, and matches the number of clicks."""
        logits, labels = (
            predict(self.network, self.validation_steps).astype(np.float64),
            self.validation.label,
        )
        if not 0 < labels.sum() < len(labels):
            return

        def shift_for(slope: float) -> float:
            reach = float(np.abs(slope * logits).max()) + 30
            return brentq(
                lambda shift: probability(slope * logits + shift).sum() - labels.sum(), -reach, reach
            )

        def log_loss(slope: float) -> float:
            scaled = slope * logits + shift_for(slope)
            return float(np.logaddexp(0, np.where(labels > 0, -scaled, scaled)).sum())

        slope = minimize_scalar(log_loss, bounds=(0.25, 1.25), options={"xatol": 0.01}).x
        self.network.slope *= slope
        self.network.intercept.mul_(slope).add_(shift_for(slope))
