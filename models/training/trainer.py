"""The one trainer: epochs, early stopping on validation GAUC, a last pass, and calibration."""

from collections.abc import Iterable
from copy import deepcopy
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqrank.core import progress
from seqrank.core.clock import DAY, MAX_TIME
from seqrank.core.config.models import TrainConfig
from seqrank.core.errors import SeqrankError
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Requests
from seqrank.features.offline.dataset import Dataset
from seqrank.features.offline.splits import Window
from seqrank.models.layers.embeddings import tables_of
from seqrank.models.network import Network
from seqrank.models.training.calibration import shift_for, slope_for
from seqrank.models.training.checkpoint import Checkpoints, TrainingProgress
from seqrank.models.training.dataloader import BatchLoader, TrainBatch
from seqrank.models.training.device import seed_generator, uses_bf16
from seqrank.models.training.distributed import ProcessGroup
from seqrank.models.training.train_step import TrainStep
from seqrank.scoring.gauc import group_aucs
from seqrank.scoring.model_card import Epoch

BATCHES = (128, 512)  # the least and the most requests, by default
EVALUATION_BATCH = 256
LEAST_PATIENCE = 50_000  # requests: an epoch of a small log is too short to judge by
WEEK = 7 * DAY
SAMPLE = 4096  # requests that the signals' bins are fitted on


def predict(network: Network[Any], steps: Iterable[TrainBatch]) -> Array:
    """Logits of the real candidates, in fp32 as they are served."""
    with torch.inference_mode():
        logits = [network(step.inputs, step.layout)[0].logits[step.targets.real].cpu() for step in steps]
    return torch.cat([torch.zeros(0), *logits]).numpy()


class Trainer:
    """In a team, `dataset` and the windows are this rank's own, and every rank ends with the same weights."""

    def __init__(
        self,
        name: str,
        network: Network[Any],
        dataset: Dataset,
        config: TrainConfig,
        seed: int,
        group: ProcessGroup | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.name, self.network, self.dataset, self.config, self.seed = name, network, dataset, config, seed
        self.group, self.checkpoints = group or ProcessGroup(), checkpoints
        self.feed = BatchLoader(dataset, network, config)
        self.memory: dict[str, Tensor] = {}  # the learner's: a parent's before `fit`, and its own after
        shares = self.group.gather(dataset.request_code_counts())
        counts = dataset.code_counts() | {name: sum(each[name] for each in shares) for name in shares[0]}
        for table in tables_of(network):
            if table.name in counts:
                table.counts.copy_(torch.from_numpy(counts[table.name]))

    @cached_property
    def validation(self) -> tuple[Requests, list[TrainBatch]]:
        requests = self.dataset.requests(self.dataset.windows.validation)
        return requests, list(self.feed.steps(requests, EVALUATION_BATCH))

    def initialise(self) -> None:
        """For a start from scratch."""
        network, training, random = self.network, self.dataset.windows.training, self._random(0)
        sample = training[np.sort(random.permutation(len(training))[: SAMPLE // self.group.size])]
        own = [step.map(torch.Tensor.cpu) for step in self.feed.training(sample, random, SAMPLE)]
        steps = [step for part in self.group.gather(own) for step in part]
        if columns := network.signal_columns:
            network.bins.fit(torch.cat([step.inputs.signals[:, columns] for step in steps]))
        rate = torch.cat([step.targets.labels[step.targets.real] for step in steps]).mean()
        network.intercept.copy_(rate.logit(1e-4) * network.ranking_loss)
        network.prepare(self.dataset, self.seed)
        self.group.broadcast(list(network.parameters()))

    def fit(self, window: Window, catch_up: Window, most_epochs: int) -> list[Epoch]:
        """Leaves the network with the weights that ship, in evaluation mode."""
        config, bf16 = self.config, uses_bf16(self.config, self.feed.device)
        requests, at = sum(self.group.gather(len(window))), TrainingProgress()
        batch = config.batch or int(np.clip(requests // 1000 // 64 * 64, *BATCHES))
        learner = TrainStep(self.network.train(), bf16, self.group, config.cuda_graphs)
        for name, tensor in learner.memory().items() if self.memory else ():
            tensor.copy_(self.memory[name])
        if saved := self.checkpoints and self.checkpoints.load():
            at = saved[0]
            learner.restore(saved[1])
            progress.log.info("%s resumes from a checkpoint, after %d steps.", self.name, learner.steps)
        most_epochs = max(min(most_epochs, config.budget // max(requests, 1)), 1)
        while not at.catching_up:
            loss = self._pass(learner, window, batch, at, f"{self.name} epoch {len(at.epochs) + 1}")
            with learner.averaged():
                at.epochs.append((loss, gauc := self.validation_gauc()))
            if len(at.epochs) == 1 or (gauc or 0) > (at.epochs[at.best][1] or 0):
                at.best, at.best_state = len(at.epochs) - 1, deepcopy(learner.state())
            idle = len(at.epochs) - 1 - at.best
            if len(at.epochs) == most_epochs or (
                idle >= config.patience and idle * requests >= LEAST_PATIENCE
            ):
                learner.restore(at.best_state)
                at.catching_up, at.best_state, at.slope = True, None, self._slope(learner)
        if config.catch_up:
            self._pass(learner, catch_up, batch, at, f"{self.name} catching up")
        learner.finish()
        self.memory = learner.memory()
        if not self.dataset.sampled:
            self._calibrate(at.slope)
        return [Epoch(loss=loss, validation_gauc=gauc) for loss, gauc in at.epochs]

    def validation_gauc(self) -> float | None:
        """Real slates are judged within each request where they can be, since their sizes differ."""
        requests, steps = self.validation
        logits, request = predict(self.network, steps), np.repeat(np.arange(len(requests)), requests.sizes)

        def totals(groups: Array | None) -> Array:
            aucs = group_aucs(requests.user[request], requests.label, logits, groups)
            return np.sum(self.group.gather([aucs.weighted.sum(), aucs.weight.sum(), aucs.users]), axis=0)

        chosen = totals(None)
        if not self.dataset.sampled and 2 * (within := totals(request))[2] >= chosen[2]:
            chosen = within
        return float(chosen[0] / chosen[1]) if chosen[1] else None

    def _pass(
        self, learner: TrainStep, window: Window, batch: int, at: TrainingProgress, description: str
    ) -> float:
        """Each rank takes its share of every batch. One that runs out early goes on with empty steps."""
        group, number = self.group, 1 + len(at.epochs)
        size = max(round(batch * len(window) / max(sum(group.gather(len(window))), 1)), 1)
        steps = self.feed.training(window, self._random(number), size, learner.multiple)
        total = learner.exposure_bias.new_tensor(at.loss / group.size)
        with progress.task(description, len(window)) as advance:
            advance(sum(step.requests for step in islice(steps, at.steps)))
            while True:
                step, due = next(steps, None), bool(self.checkpoints and self.checkpoints.due)
                rows, dues = group.counts(step.targets.labels.numel() if step else 0, due)
                if not any(rows):
                    break
                if self.checkpoints and dues[0]:
                    at.loss = sum(group.gather(float(total)))
                    if group.rank == 0:
                        self.checkpoints.save(at, learner.state())
                # Dropout follows the step's place, so that a resumed job repeats the one that it replaces.
                seed_generator(self.feed.device, hash((self.seed, group.rank, number, at.steps)) % 2**63)
                total, at.steps = total + learner.learn(step, sum(rows)), at.steps + 1
                advance(step.requests if step else 0)
        loss, at.steps, at.loss = sum(group.gather(float(total))) / max(at.steps, 1), 0, 0
        if not np.isfinite(loss):
            raise SeqrankError(f"Training {self.name} diverged. Lower models.{self.name}.learning_rate.")
        return loss

    def _random(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.group.rank, number])

    def _slope(self, learner: TrainStep) -> float:
        """On the validation window, before it is trained on: a model looks too sure of what it has seen."""
        if self.dataset.sampled:
            return 1
        with learner.averaged():
            return float(slope_for(*self._pooled(*self.validation)))

    def _calibrate(self, slope: float) -> None:
        """The level needs a whole week's rhythm."""
        windows, (validation, steps) = self.dataset.windows, self.validation
        week = windows.training.between(windows.validation_from - WEEK, MAX_TIME)
        earlier = self.dataset.requests(week[:: max(len(week) // max(len(validation), 1), 1)])
        logits, labels = np.hstack(
            [
                self._pooled(validation, steps),
                self._pooled(earlier, self.feed.steps(earlier, EVALUATION_BATCH)),
            ]
        )
        self.network.slope *= slope
        self.network.intercept.mul_(slope).add_(shift_for(slope * logits, labels))

    def _pooled(self, requests: Requests, steps: Iterable[TrainBatch]) -> Array:
        """Every rank's logits and labels."""
        return np.hstack(self.group.gather(np.stack([predict(self.network, steps), requests.label])))
