"""How events belong to requests. A model is written once against this, and runs on both layouts.

R requests, N events, C candidates a request, E and H widths.
"""

from typing import Protocol

import torch
from torch import Tensor, nn

from seqrank.models.gru import packed_gru

MASKED = -1e9


class Layout(Protocol):
    def spread(self, of_requests: Tensor) -> Tensor:
        """[R, ...] -> broadcastable to [N, ...]: each event gets its request's row."""

    def sum(self, of_events: Tensor) -> Tensor:
        """[N, ...] -> [R, ...]"""

    def softmax(self, scores: Tensor, keep: Tensor | None = None) -> Tensor:
        """[N, C] -> [N, C], within each request and over the events to `keep` [N, 1]."""

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        """[N, C], [N, E] -> [R, C, E]"""

    def product_linear(self, candidates: Tensor, events: Tensor, weight: Tensor) -> Tensor:
        """[R, C, E], [N, E], [H, E] -> [N, C, H]: a linear layer on each pair's element-wise product."""

    def recur(self, layer: nn.RNNBase, steps: Tensor) -> Tensor:
        """[N, E] -> [N, H]: a recurrent layer along each history."""


class Jagged:
    """Many requests with their events end to end. For training.

    `filler` rows after the events belong to no request and affect nothing. A few of them make sizes recur,
    which spares the matrix library from compiling a kernel for every step.
    """

    def __init__(self, lengths: Tensor, device: torch.device | str = "cpu", filler: int = 0) -> None:
        """`lengths` stays on the host, so that no shape has to be read back from a GPU."""
        self.requests, self.longest = len(lengths), max(int(lengths.max()), 1)
        self._lengths, self._owner, self._filler = lengths, torch.repeat_interleave(lengths), filler
        self._step = torch.arange(len(self._owner)) - (lengths.cumsum(0) - lengths)[self._owner]

        def placed(rows: Tensor, spare: int) -> Tensor:
            return nn.functional.pad(rows, (0, filler), value=spare).to(device, non_blocking=True)

        self.owner, self._sink = placed(self._owner, 0), placed(self._owner, self.requests)
        self._cell = placed(self._owner * self.longest + self._step, self.requests * self.longest)

    def spread(self, of_requests: Tensor) -> Tensor:
        return of_requests.index_select(0, self.owner)

    def sum(self, of_events: Tensor) -> Tensor:
        total = of_events.new_zeros((self.requests + 1, *of_events.shape[1:]), dtype=torch.float32)
        return total.index_add_(0, self._sink, of_events.float())[:-1]

    def softmax(self, scores: Tensor, keep: Tensor | None = None) -> Tensor:
        scores = scores.float() if keep is None else scores.float().masked_fill(~keep, MASKED)
        peaks = scores.new_full((self.requests + 1, scores.shape[1]), MASKED)
        peaks.scatter_reduce_(0, self._sink[:, None].expand_as(scores), scores.detach(), "amax")
        odds = (scores - peaks.index_select(0, self._sink)).exp()
        weights = odds / torch.zeros_like(peaks).index_add_(0, self._sink, odds).index_select(0, self._sink)
        return weights if keep is None else weights * keep

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        # One batched product on a grid moves far less memory than an [N, C, E] tensor would.
        with torch.autocast(values.device.type, enabled=False):
            return self._grid(weights.float()).transpose(1, 2) @ self._grid(values.float())

    def product_linear(self, candidates: Tensor, events: Tensor, weight: Tensor) -> Tensor:
        pairs = self.spread(candidates)
        # A broadcast product is vectorised only where the width suits the processor; a flat one always is.
        return nn.functional.linear(pairs * events[:, None].expand_as(pairs).contiguous(), weight)

    def recur(self, layer: nn.RNNBase, steps: Tensor) -> Tensor:
        if not len(self._owner):
            return steps.new_zeros(len(steps), layer.hidden_size)
        # A packed sequence lists all first steps, then all second steps, with the longest history first.
        rank = torch.argsort(torch.argsort(self._lengths, descending=True, stable=True))
        running = torch.bincount(self._step)
        place = ((running.cumsum(0) - running)[self._step] + rank[self._owner]).to(steps.device)
        packed = steps.new_empty(len(place), steps.shape[1]).index_copy_(0, place, steps[: len(place)])
        with torch.autocast(steps.device.type, enabled=False):
            if isinstance(layer, nn.GRU) and steps.is_cpu:
                states = packed_gru(layer, packed, running.tolist())
            else:
                states = layer(nn.utils.rnn.PackedSequence(packed, running))[0].data
        return states.index_select(0, nn.functional.pad(place, (0, self._filler)))

    def _grid(self, of_events: Tensor) -> Tensor:
        grid = of_events.new_zeros((self.requests * self.longest + 1, of_events.shape[1]))
        return grid.index_copy_(0, self._cell, of_events)[:-1].view(self.requests, self.longest, -1)


class Single:
    """One request, whose history may end in padding. This is what the served graph is traced from."""

    def __init__(self, real: Tensor) -> None:
        self.real = real[:, None]  # [N, 1]

    def spread(self, of_requests: Tensor) -> Tensor:
        return of_requests

    def sum(self, of_events: Tensor) -> Tensor:
        real = self.real if of_events.dim() == 2 else self.real[:, :, None]
        return (of_events * real).sum(0, keepdim=True)

    def softmax(self, scores: Tensor, keep: Tensor | None = None) -> Tensor:
        keep = self.real if keep is None else keep & self.real
        return scores.masked_fill(~keep, MASKED).softmax(0) * keep

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        return (weights.t() @ (values * self.real))[None]

    def product_linear(self, candidates: Tensor, events: Tensor, weight: Tensor) -> Tensor:
        # Folding each event into the weights leaves a plain matrix product.
        return candidates @ (events[:, :, None] * weight.t())

    def recur(self, layer: nn.RNNBase, steps: Tensor) -> Tensor:
        return layer(steps[:, None])[0][:, 0]
