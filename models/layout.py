"""How events belong to requests. A model is written once against this, and runs on both layouts.

R requests, N events, C candidates a request, E and H widths.
"""

from typing import Protocol

import torch
from torch import Tensor, nn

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
    """Many requests with their events end to end, and no padding. For training."""

    def __init__(self, lengths: Tensor, device: torch.device | str = "cpu") -> None:
        """`lengths` stays on the host, so that no shape has to be read back from a GPU."""
        self.requests, self.longest = len(lengths), max(int(lengths.max()), 1)
        self._lengths, self._owner = lengths, torch.repeat_interleave(lengths)
        self._step = torch.arange(len(self._owner)) - (lengths.cumsum(0) - lengths)[self._owner]
        self.owner = self._owner.to(device, non_blocking=True)
        self._cell = (self._owner * self.longest + self._step).to(device, non_blocking=True)

    def spread(self, of_requests: Tensor) -> Tensor:
        return of_requests.index_select(0, self.owner)

    def sum(self, of_events: Tensor) -> Tensor:
        total = of_events.new_zeros((self.requests, *of_events.shape[1:]), dtype=torch.float32)
        return total.index_add_(0, self.owner, of_events.float())

    def softmax(self, scores: Tensor, keep: Tensor | None = None) -> Tensor:
        scores = scores.float() if keep is None else scores.float().masked_fill(~keep, MASKED)
        weights = self._grid(scores, MASKED).softmax(1).flatten(0, 1).index_select(0, self._cell)
        return weights if keep is None else weights * keep

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        # One batched product on a grid moves far less memory than an [N, C, E] tensor would.
        with torch.autocast(values.device.type, enabled=False):
            return self._grid(weights.float(), 0).transpose(1, 2) @ self._grid(values.float(), 0)

    def product_linear(self, candidates: Tensor, events: Tensor, weight: Tensor) -> Tensor:
        return nn.functional.linear(self.spread(candidates) * events[:, None], weight)

    def recur(self, layer: nn.RNNBase, steps: Tensor) -> Tensor:
        if not len(steps):
            return steps.new_zeros(0, layer.hidden_size)
        # A packed sequence lists all first steps, then all second steps, with the longest history first.
        rank = torch.argsort(torch.argsort(self._lengths, descending=True, stable=True))
        running = torch.bincount(self._step)
        place = ((running.cumsum(0) - running)[self._step] + rank[self._owner]).to(steps.device)
        packed = nn.utils.rnn.PackedSequence(torch.empty_like(steps).index_copy(0, place, steps), running)
        with torch.autocast(steps.device.type, enabled=False):
            return layer(packed.float())[0].data.index_select(0, place)

    def _grid(self, of_events: Tensor, fill: float) -> Tensor:
        grid = of_events.new_full((self.requests * self.longest, of_events.shape[1]), fill)
        return grid.index_copy_(0, self._cell, of_events).view(self.requests, self.longest, -1)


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
