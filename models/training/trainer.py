"""The training loop: epochs with early stopping, a final pass over the validation window, and calibration."""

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
from seqrank.models.training.calibration import fit_intercepts, fit_slopes
from seqrank.models.training.checkpoint import Checkpoints, TrainingProgress
from seqrank.models.training.dataloader import BatchLoader, TrainBatch
from seqrank.models.training.device import seed_generator, uses_bf16
from seqrank.models.training.distributed import ProcessGroup
from seqrank.models.training.train_step import TrainStep
from seqrank.scoring.gauc import group_aucs
from seqrank.scoring.model_card import Epoch
from seqrank.scoring.objectives import blend, expected, observed, output_targets, outputs_of

BATCH_RANGE = (128, 512)  # the range of the default batch size, in requests
EVALUATION_BATCH = 256
MIN_PATIENCE = 50_000  # requests without a gain before stopping, since a small log's epochs are noisy
WEEK = 7 * DAY
SAMPLE = 4096  # requests that the signals' bins are fitted on


def predict(network: Network[Any], batches: Iterable[TrainBatch]) -> Array:
    """Returns [candidates, outputs] without the padding, in fp32 as served. Column 0 is the click's logit."""
    outputs = [torch.zeros(0, 1 + len(outputs_of(network.contract)))]
    with torch.inference_mode():
        for batch in batches:
            scores, _, candidates = network(batch.inputs, batch.layout)
            outputs.append(network.outputs(scores.logits, candidates)[batch.targets.real].cpu())
    return torch.cat(outputs).numpy()


def predict_scores(network: Network[Any], batches: Iterable[TrainBatch]) -> Array:
    """Returns the candidates' scores as they are served: the blend of the objectives."""
    return blend(network.contract, expected(network.contract, predict(network, batches)))


class Trainer:
    """Trains one network.

    In distributed training, `dataset` is this rank's part, and every rank ends with the same weights.
    """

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
        self.loader = BatchLoader(dataset, network, config)
        # `TrainStep.warm_state`: the parent bundle's before `fit`, and this training's after it.
        self.warm_state: dict[str, Tensor] = {}
        shares = self.group.gather(dataset.request_code_counts())
        counts = dataset.code_counts() | {name: sum(each[name] for each in shares) for name in shares[0]}
        for table in tables_of(network):
            if table.name in counts:
                table.counts.copy_(torch.from_numpy(counts[table.name]))

    @cached_property
    def validation(self) -> tuple[Requests, list[TrainBatch]]:
        requests = self.dataset.requests(self.dataset.windows.validation)
        return requests, list(self.loader.evaluation(requests, EVALUATION_BATCH))

    def initialise(self) -> None:
        """Prepares a training from scratch: fits the signals' bins and the intercept on a sample."""
        network, training, random = self.network, self.dataset.windows.training, self._random(0)
        sample = training[np.sort(random.permutation(len(training))[: SAMPLE // self.group.size])]
        own = [batch.map(torch.Tensor.cpu) for batch in self.loader.training(sample, random, SAMPLE)]
        batches = [batch for part in self.group.gather(own) for batch in part]
        if columns := network.signal_columns:
            network.bins.fit(torch.cat([batch.inputs.signals[:, columns] for batch in batches]))
        rate = torch.cat([batch.targets.labels[batch.targets.real] for batch in batches]).mean()
        network.intercept.copy_(rate.logit(1e-4) * network.ranking_loss)
        network.prepare(self.dataset, self.seed)
        self.group.broadcast(list(network.parameters()))

    def fit(self, window: Window, catch_up: Window, max_epochs: int) -> list[Epoch]:
        """Trains on `window`, then passes once over `catch_up`, and returns each epoch's metrics.

        The network is left with its final weights, in evaluation mode.
        """
        config, bf16 = self.config, uses_bf16(self.config, self.loader.device)
        requests, position = sum(self.group.gather(len(window))), TrainingProgress()
        batch_size = config.batch or int(np.clip(requests // 1000 // 64 * 64, *BATCH_RANGE))
        train_step = TrainStep(self.network.train(), bf16, self.group, config.cuda_graphs)
        for name, tensor in train_step.warm_state().items() if self.warm_state else ():
            tensor.copy_(self.warm_state[name])
        if saved := self.checkpoints and self.checkpoints.load():
            position = saved[0]
            train_step.restore(saved[1])
            progress.log.info("%s resumes from a checkpoint, after %d steps.", self.name, train_step.steps)
        max_epochs = max(min(max_epochs, config.budget // max(requests, 1)), 1)
        while not position.catching_up:
            loss = self._run_pass(
                train_step, window, batch_size, position, f"{self.name} epoch {len(position.epochs) + 1}"
            )
            with train_step.averaged():
                position.epochs.append((loss, gauc := self.validation_gauc()))
            if len(position.epochs) == 1 or (gauc or 0) > (position.epochs[position.best][1] or 0):
                position.best, position.best_state = len(position.epochs) - 1, deepcopy(train_step.state())
            epochs_since_best = len(position.epochs) - 1 - position.best
            if len(position.epochs) == max_epochs or (
                epochs_since_best >= config.patience and epochs_since_best * requests >= MIN_PATIENCE
            ):
                train_step.restore(position.best_state)
                position.catching_up, position.best_state, position.slopes = (
                    True,
                    None,
                    self._fit_slopes(train_step),
                )
        if config.catch_up:
            self._run_pass(train_step, catch_up, batch_size, position, f"{self.name} catching up")
        train_step.finish()
        self.warm_state = train_step.warm_state()
        if self._is_calibrated:
            self._calibrate(position.slopes)
        return [Epoch(loss=loss, validation_gauc=gauc) for loss, gauc in position.epochs]

    def validation_gauc(self) -> float | None:
        """Returns the GAUC on the validation window.

        With impressions it is per request, since slates differ in size. It is per user if most users have no
        request with both labels.
        """
        requests, batches = self.validation
        contract, request = self.network.contract, np.repeat(np.arange(len(requests)), requests.sizes)
        scores, gains = predict_scores(self.network, batches), blend(contract, observed(contract, requests))

        def totals(groups: Array | None) -> Array:
            aucs = group_aucs(requests.user[request], gains, scores, groups)
            return np.sum(self.group.gather([aucs.weighted.sum(), aucs.weight.sum(), aucs.users]), axis=0)

        chosen = totals(None)
        if not self.dataset.sampled and 2 * (within := totals(request))[2] >= chosen[2]:
            chosen = within
        return float(chosen[0] / chosen[1]) if chosen[1] else None

    def _run_pass(
        self,
        train_step: TrainStep,
        window: Window,
        batch_size: int,
        position: TrainingProgress,
        description: str,
    ) -> float:
        """Trains for one pass over the window, and returns the mean loss.

        Each rank takes its share of every batch. A rank that runs out of data goes on with empty steps.
        """
        group, number = self.group, 1 + len(position.epochs)
        size = max(round(batch_size * len(window) / max(sum(group.gather(len(window))), 1)), 1)
        batches = self.loader.training(window, self._random(number), size, train_step.multiple)
        total = train_step.exposure_bias.new_tensor(position.loss / group.size)
        with progress.task(description, len(window)) as advance:
            advance(sum(batch.requests for batch in islice(batches, position.steps)))
            while True:
                batch, due = next(batches, None), bool(self.checkpoints and self.checkpoints.due)
                rows, dues = group.counts(batch.targets.labels.numel() if batch else 0, due)
                if not any(rows):
                    break
                if self.checkpoints and dues[0]:
                    position.loss = sum(group.gather(float(total)))
                    if group.rank == 0:
                        self.checkpoints.save(position, train_step.state())
                # Seeding by the step's number makes a resumed job draw the same dropout masks.
                seed_generator(
                    self.loader.device, hash((self.seed, group.rank, number, position.steps)) % 2**63
                )
                total, position.steps = total + train_step.learn(batch, sum(rows)), position.steps + 1
                advance(batch.requests if batch else 0)
        loss, position.steps, position.loss = sum(group.gather(float(total))) / max(position.steps, 1), 0, 0
        if not np.isfinite(loss):
            raise SeqrankError(f"Training {self.name} diverged. Lower models.{self.name}.learning_rate.")
        return loss

    def _random(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.group.rank, number])

    @property
    def _is_calibrated(self) -> bool:
        """Against sampled negatives, only what follows a positive has a probability."""
        return not self.dataset.sampled or bool(self.network.objective_heads)

    def _fit_slopes(self, train_step: TrainStep) -> list[float]:
        """Fits the Platt slopes on the validation window.

        This comes before training on that window, since a model is overconfident on data that it has seen.
        """
        if not self._is_calibrated:
            return []
        with train_step.averaged():
            return fit_slopes(self.network.contract, *self._gather_predictions(*self.validation))

    def _calibrate(self, slopes: list[float]) -> None:
        """Applies the slopes, and fits the intercepts on the validation window and the week before it.

        The week is included because click rates vary by weekday and hour.
        """
        windows, (validation, batches) = self.dataset.windows, self.validation
        week = windows.training.between(windows.validation_from - WEEK, MAX_TIME)
        earlier = self.dataset.requests(week[:: max(len(week) // max(len(validation), 1), 1)])
        outputs, targets = np.hstack(
            [
                self._gather_predictions(validation, batches),
                self._gather_predictions(earlier, self.loader.evaluation(earlier, EVALUATION_BATCH)),
            ]
        )
        self.network.rescale(slopes, fit_intercepts(self.network.contract, slopes, outputs, targets))

    def _gather_predictions(self, requests: Requests, batches: Iterable[TrainBatch]) -> Array:
        """Returns [2, candidates, outputs]: the outputs and the targets of all ranks."""
        clicks = np.where(self.dataset.sampled, np.float32("nan"), requests.label)
        targets = np.column_stack([clicks, output_targets(self.network.contract, requests)])
        return np.hstack(self.group.gather(np.stack([predict(self.network, batches), targets])))
