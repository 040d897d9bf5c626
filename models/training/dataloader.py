"""Turns windows of requests into training steps: equal-sized rows of candidates, as tensors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, starmap
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqrank.core.config.models import TrainConfig
from seqrank.core.executor import Executor
from seqrank.features.data.arrays import Array, spans
from seqrank.features.data.tables import Requests
from seqrank.features.offline.dataset import Dataset
from seqrank.features.offline.replay import FeatureCutoffs, Replay
from seqrank.features.offline.splits import Window
from seqrank.features.signals.assemble import Inputs, padded
from seqrank.models.network import Network
from seqrank.models.ops.jagged import JaggedOps
from seqrank.models.ops.jagged_cpu import NumbaJaggedOps

BLOCK = 50_000  # requests whose counters are read in one replay
STRETCHES, STRETCH_STEPS = 8, 8  # fewer stretches if they would have fewer steps
ROW_COST = 2  # what a history costs, in candidates
USUAL_CANDIDATES = 8


class Targets(NamedTuple):
    labels: Tensor  # [R, C]
    real: Tensor  # [R, C] false where a candidate only fills up its row
    request: Tensor  # [R] which of the step's requests each row belongs to
    positions: Tensor  # [R, C] where the candidate was shown; -1 when unknown
    crowding: Tensor  # [R, 1] the log of the request's candidates, relative to the usual number


@dataclass(frozen=True)
class TrainBatch:
    """R rows of C candidates. A request with more candidates than C takes several rows."""

    inputs: Any  # `Inputs`, as tensors
    lengths: Tensor  # [R]
    targets: Targets
    longest: int  # that a history can be
    requests: int  # how many begin in this step

    @cached_property
    def layout(self) -> JaggedOps:
        return (NumbaJaggedOps if self.lengths.is_cpu else JaggedOps)(
            self.lengths, len(self.inputs.actions), self.longest
        )

    def tensors(self) -> list[Tensor]:
        return [*self.inputs, self.lengths, *self.targets]

    def map(self, change: Callable[[Tensor], Tensor]) -> TrainBatch:
        inputs, targets = Inputs(*map(change, self.inputs)), Targets(*map(change, self.targets))  # type: ignore[arg-type]
        return replace(self, inputs=inputs, lengths=change(self.lengths), targets=targets)


class BatchLoader:
    def __init__(self, dataset: Dataset, network: Network[Any], config: TrainConfig) -> None:
        self.dataset, self.network, self.config = dataset, network, config
        self.replay, self.device = dataset.replay(), network.intercept.device
        self._steps = partial(as_steps, self.replay, device=self.device, signals=bool(network.signal_columns))

    def training(
        self, window: Window, random: np.random.Generator, size: int, multiple: int = 1
    ) -> Iterator[TrainBatch]:
        """One pass in steps of `size` rows, with fresh negatives and lags.

        It goes through time in stretches, shuffled within each, so that the model ends on the newest data.
        """
        ids_from = self.dataset.ids_from if self.network.config.ids_in_time else None

        def block(rows: Array, random: np.random.Generator) -> Iterator[TrainBatch]:
            seed = int(random.integers(1, 2**62))
            requests = self.dataset.requests(window[random.permutation(rows)], self.config.negatives, seed)
            cutoffs = self.dataset.training_cutoffs(requests.time, random)
            return self._steps(requests, size, cutoffs=cutoffs, ids_from=ids_from, multiple=multiple)

        count = max(-(-len(window) // BLOCK), min(STRETCHES, len(window) // (STRETCH_STEPS * size)), 1)
        # Whole steps, so that only the last is short.
        edges = np.arange(1, count) * len(window) // count // size * size
        parts = [rows for rows in np.split(np.arange(len(window)), edges) if len(rows)]
        blocks = list(zip(parts, random.spawn(len(parts)), strict=True))
        if self.device.type == "cpu":
            return chain.from_iterable(starmap(block, blocks))
        # Other threads build whole blocks and leave them on the device, so that a step waits for no data.
        return chain.from_iterable(Executor().map(lambda each: list(block(*each)), blocks))

    def steps(self, requests: Requests, size: int) -> Iterator[TrainBatch]:
        return self._steps(requests, size)


def as_steps(
    replay: Replay,
    requests: Requests,
    size: int,
    device: torch.device,
    cutoffs: FeatureCutoffs | None = None,
    ids_from: Array | None = None,
    multiple: int = 1,
    signals: bool = True,
) -> Iterator[TrainBatch]:
    """The real candidates come in the order of `requests`. Events are filled up to a `multiple`."""

    def tensor(array: Array) -> Any:
        return torch.from_numpy(array).to(device, non_blocking=True)

    if not len(requests):
        return
    rows, owner, real = _in_rows(requests)
    cutoffs = cutoffs and FeatureCutoffs(*(times[owner] for times in cutoffs))
    labels = rows.label.reshape(real.shape).astype(np.float32)
    positions = rows.position.reshape(real.shape).astype(np.int64)
    crowding = np.log(requests.sizes / USUAL_CANDIDATES, dtype=np.float32)[owner, None]
    done = 0
    for batch in replay.batches(rows, cutoffs, ids_from, size, signals):
        for start in range(0, len(batch), size):
            stop = min(start + size, len(batch))
            part, inputs = slice(done + start, done + stop), batch.part(start, stop)
            targets = (
                labels[part],
                real[part],
                owner[part] - owner[part.start],
                positions[part],
                crowding[part],
            )
            yield TrainBatch(
                Inputs(*map(tensor, padded(inputs, -len(inputs.actions) % multiple, real.shape[1]))),
                tensor(batch.lengths[start:stop]),
                Targets(*map(tensor, targets)),
                replay.contract.history,
                int(owner[part][-1] - (owner[part.start - 1] if part.start else -1)),
            )
        done += len(batch)


def _in_rows(requests: Requests) -> tuple[Requests, Array, Array]:
    """Rows of the width that wastes least, each row's request, and which places hold a real candidate."""
    sizes, counts = np.unique(requests.sizes, return_counts=True)
    widths = np.arange(1, min(sizes[-1], 64) + 1)
    width = widths[np.argmin((-(-sizes // widths[:, None]) @ counts) * (widths + ROW_COST))]
    rows = -(-requests.sizes // width)
    owner = np.repeat(np.arange(len(requests)), rows)
    places = spans(np.zeros(len(rows), np.int64), rows * width).reshape(-1, width)
    size = requests.sizes[owner, None]
    candidates = requests.offsets[owner, None] + places % size
    return requests.arranged(owner, np.full(len(owner), width), candidates.ravel()), owner, places < size
