"""Turns a window of requests into batches of tensors, with the same number of candidates in every row."""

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
from seqrank.features.offline.feed_slates import Slates, joined
from seqrank.features.offline.replay import FeatureCutoffs, Replay
from seqrank.features.offline.splits import Window
from seqrank.features.signals.assemble import Inputs, padded
from seqrank.models.network import Network
from seqrank.models.ops.jagged import JaggedOps
from seqrank.models.ops.jagged_cpu import NumbaJaggedOps
from seqrank.scoring.objectives import output_targets

MAX_BLOCK_REQUESTS = 50_000  # requests whose counters are read in one replay
# An epoch is cut by time into this many blocks, or fewer if each would then have fewer batches than this.
TIME_BLOCKS, MIN_BLOCK_BATCHES = 8, 8
ROW_COST = 2  # the cost of encoding a row's history, in units of one candidate
USUAL_CANDIDATES = 8


class Targets(NamedTuple):
    labels: Tensor  # [R, C]
    real: Tensor  # [R, C] false for padding
    request: Tensor  # [R] the request within the batch that each row belongs to
    positions: Tensor  # [R, C] where the candidate was shown; -1 when unknown
    log_slate_size: Tensor  # [R, 1] log(the request's candidates / USUAL_CANDIDATES)
    outcomes: Tensor  # [R, C, H] the targets of the objectives' heads; NaN where one does not apply


@dataclass(frozen=True)
class TrainBatch:
    """R rows of C candidates. A request with more candidates than C takes several rows."""

    inputs: Any  # `Inputs`, as tensors
    lengths: Tensor  # [R]
    targets: Targets
    longest: int  # the maximum length of a history
    requests: int  # how many logged requests begin in this batch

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
    """Builds a network's batches from a dataset, on the network's device."""

    def __init__(self, dataset: Dataset, network: Network[Any], config: TrainConfig) -> None:
        self.dataset, self.network, self.config = dataset, network, config
        self.replay, self.device = dataset.replay(), network.intercept.device
        self._batches = partial(
            as_batches, self.replay, device=self.device, signals=bool(network.signal_columns)
        )

    def training(
        self, window: Window, random: np.random.Generator, size: int, multiple: int = 1
    ) -> Iterator[TrainBatch]:
        """Returns one epoch in batches of `size` rows, with newly drawn negatives and feature lags.

        It goes through time in blocks and shuffles within each, so that training ends on the newest data.
        """
        ids_from = self.dataset.ids_from if self.network.config.ids_in_time else None

        slates = (
            Slates.unjoined(window)
            if self.dataset.sampled
            else Slates.of_impressions(window, self.dataset.timeline, random)
        )

        def block(chosen: Array, random: np.random.Generator) -> Iterator[TrainBatch]:
            seed = int(random.integers(1, 2**62))
            rows, logged = slates.take(random.permutation(chosen))
            requests = self.dataset.requests(window[rows], self.config.negatives, seed)
            requests = joined(requests, logged) if len(logged) < len(rows) else requests
            cutoffs = self.dataset.training_cutoffs(requests.time, random)
            return self._batches(
                requests, size, cutoffs=cutoffs, ids_from=ids_from, multiple=multiple, logged=logged
            )

        count = max(
            -(-len(window) // MAX_BLOCK_REQUESTS),
            min(TIME_BLOCKS, len(slates) // (MIN_BLOCK_BATCHES * size)),
            1,
        )
        # Blocks hold whole batches, so that only the last batch is short.
        edges = np.arange(1, count) * len(slates) // count // size * size
        parts = [chosen for chosen in np.split(np.arange(len(slates)), edges) if len(chosen)]
        blocks = list(zip(parts, random.spawn(len(parts)), strict=True))
        if self.device.type == "cpu":
            return chain.from_iterable(starmap(block, blocks))
        # Other threads build whole blocks and leave them on the device, so that a step waits for no data.
        return chain.from_iterable(Executor().map(lambda each: list(block(*each)), blocks))

    def evaluation(self, requests: Requests, size: int) -> Iterator[TrainBatch]:
        """Returns the requests in order, with the features that the gate would give them."""
        return self._batches(requests, size, cutoffs=FeatureCutoffs.for_evaluation(requests))


def as_batches(
    replay: Replay,
    requests: Requests,
    size: int,
    device: torch.device,
    cutoffs: FeatureCutoffs | None = None,
    ids_from: Array | None = None,
    multiple: int = 1,
    signals: bool = True,
    logged: Array | None = None,
) -> Iterator[TrainBatch]:
    """Yields the requests in order, in batches of `size` rows. Events are padded to a `multiple`.

    `logged` is how many logged requests each was joined from, if not one.
    """

    def tensor(array: Array) -> Any:
        return torch.from_numpy(array).to(device, non_blocking=True)

    if not len(requests):
        return
    rows, request_of_row, real = _split_into_rows(requests)
    cutoffs = cutoffs and FeatureCutoffs(*(times[request_of_row] for times in cutoffs))
    labels = rows.label.reshape(real.shape).astype(np.float32)
    positions = rows.position.reshape(real.shape).astype(np.int64)
    logged = np.ones(len(requests), np.int64) if logged is None else logged
    log_slate_size = np.log(requests.sizes / logged / USUAL_CANDIDATES, dtype=np.float32)[:, None]
    outcomes = output_targets(replay.contract, rows)
    outcomes = outcomes.reshape(*real.shape, outcomes.shape[1])
    done = 0
    for batch in replay.batches(rows, cutoffs, ids_from, size, signals):
        for start in range(0, len(batch), size):
            stop = min(start + size, len(batch))
            part, inputs = slice(done + start, done + stop), batch.part(start, stop)
            first = request_of_row[part.start - 1] + 1 if part.start else 0  # that begins in this batch
            targets = (
                labels[part],
                real[part],
                request_of_row[part] - request_of_row[part.start],
                positions[part],
                log_slate_size[request_of_row[part]],
                outcomes[part],
            )
            yield TrainBatch(
                Inputs(*map(tensor, padded(inputs, -len(inputs.actions) % multiple, real.shape[1]))),
                tensor(batch.lengths[start:stop]),
                Targets(*map(tensor, targets)),
                replay.contract.history,
                int(logged[first : request_of_row[part][-1] + 1].sum()),
            )
        done += len(batch)


def _split_into_rows(requests: Requests) -> tuple[Requests, Array, Array]:
    """Splits the requests into rows of the width that wastes the least work.

    Returns the rows, each row's request, and a mask of the candidates that are not padding.
    """
    sizes, counts = np.unique(requests.sizes, return_counts=True)
    widths = np.arange(1, min(sizes[-1], 64) + 1)
    width = widths[np.argmin((-(-sizes // widths[:, None]) @ counts) * (widths + ROW_COST))]
    rows = -(-requests.sizes // width)
    request_of_row = np.repeat(np.arange(len(requests)), rows)
    places = spans(np.zeros(len(rows), np.int64), rows * width).reshape(-1, width)
    size = requests.sizes[request_of_row, None]
    candidates = requests.offsets[request_of_row, None] + places % size
    return (
        requests.arranged(request_of_row, np.full(len(request_of_row), width), candidates.ravel()),
        request_of_row,
        places < size,
    )
