"""Turns windows of requests into training steps: equal-sized rows of candidates, as tensors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqrank.core.config.models import TrainConfig
from seqrank.features.arrays import Array, spans
from seqrank.features.dataset import Dataset
from seqrank.features.inputs import Inputs, padded
from seqrank.features.replay import Horizon, Replay
from seqrank.features.timeline import Requests
from seqrank.features.windows import Window
from seqrank.models.layout import Jagged

BLOCK = 100_000  # requests whose counters are read in one replay
STRETCHES, STRETCH_STEPS = 8, 8  # fewer stretches if they would have fewer steps
ROW_COST = 2  # what a history costs, in candidates


@dataclass(frozen=True)
class Step:
    """R rows of C candidates. A request with more candidates than C takes several rows."""

    inputs: Any  # `Inputs`, as tensors
    layout: Jagged
    labels: Tensor  # [R, C]
    real: Tensor  # [R, C] false where a candidate only fills up its row
    request: Tensor  # [R] which of the step's requests each row belongs to
    positions: Tensor  # [R, C] where the candidate was shown; -1 when unknown
    crowding: Tensor  # [R, 1] the log of the request's candidates, relative to the usual number
    requests: int  # how many begin in this step


class Feed:
    def __init__(self, dataset: Dataset, config: TrainConfig, device: torch.device) -> None:
        self.dataset, self.config, self.device = dataset, config, device
        self.replay = dataset.replay()

    def training(
        self, window: Window, random: np.random.Generator, ids_in_time: bool, multiple: int = 1
    ) -> Iterator[Step]:
        """One pass, with fresh negatives and lags.

        It goes through time in stretches, shuffled within each, so that the model ends on the newest data.
        """
        ids_from = self.dataset.ids_from if ids_in_time else None
        blocks = max(
            -(-len(window) // BLOCK), min(STRETCHES, len(window) // (STRETCH_STEPS * self.config.batch)), 1
        )
        for block in filter(len, np.array_split(np.arange(len(window)), blocks)):
            seed = int(random.integers(1, 2**62))
            requests = self.dataset.requests(window[random.permutation(block)], self.config.negatives, seed)
            horizon = self.dataset.training_horizon(requests.time, random)
            yield from as_steps(
                self.replay, requests, self.config.batch, self.device, horizon, ids_from, multiple
            )

    def steps(self, requests: Requests, size: int, horizon: Horizon | None = None) -> Iterator[Step]:
        return as_steps(self.replay, requests, size, self.device, horizon)


def as_steps(
    replay: Replay,
    requests: Requests,
    size: int,
    device: torch.device,
    horizon: Horizon | None = None,
    ids_from: Array | None = None,
    multiple: int = 1,
) -> Iterator[Step]:
    """The real candidates come in the order of `requests`. Events are filled up to a `multiple`."""

    def tensor(array: Array) -> Tensor:
        return torch.from_numpy(array).to(device, non_blocking=True)

    rows, owner, real = _in_rows(requests)
    horizon = horizon and Horizon(*(times[owner] for times in horizon))
    labels, positions = rows.label.reshape(real.shape), rows.position.reshape(real.shape)
    crowding = np.log(requests.sizes, dtype=np.float32)[owner, None]
    crowding -= crowding.mean()
    done = 0
    for batch in replay.batches(rows, horizon, ids_from, size):
        for start in range(0, len(batch), size):
            stop = min(start + size, len(batch))
            part = slice(done + start, done + stop)
            inputs = batch.part(start, stop)
            filler = -len(inputs.actions) % multiple
            yield Step(
                Inputs(*map(tensor, padded(inputs, filler, real.shape[1]))),  # type: ignore[arg-type]
                Jagged(torch.from_numpy(batch.lengths[start:stop]), device, filler),
                tensor(labels[part].astype(np.float32)),
                tensor(real[part]),
                tensor(owner[part] - owner[part.start]),
                tensor(positions[part].astype(np.int64)),
                tensor(crowding[part]),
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
