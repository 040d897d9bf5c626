"""How events belong to requests. A model is written once against this, and runs on every layout.

R requests, N events, C candidates a request, E and H widths.
"""

from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

MASKED = -1e9


class Join(NamedTuple):
    """A linear layer on a candidate q, an event e and their element-wise product."""

    of_product: Tensor  # [H, E]
    candidate_proj: Tensor  # [H, E]
    event_term: Tensor  # [N, H], with the bias
    pair_term: Tensor | None  # [N, C, H]


class SequenceOps(Protocol):
    def by_request(self, of_candidates: Tensor) -> Tensor:
        """[R x C, E] -> [R, C, E]"""

    def broadcast_to_events(self, of_requests: Tensor) -> Tensor:
        """[R, ...] -> broadcastable to [N, ...]: each event gets its request's row."""

    def sum(self, of_events: Tensor) -> Tensor:
        """[N, ...] -> [R, ...]"""

    def softmax(self, scores: Tensor, keep: Tensor | None = None) -> Tensor:
        """[N, C] -> [N, C], within each request and over the events to `keep` [N, 1]."""

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        """[N, C], [N, E] -> [R, C, E]"""

    def add_and_activate(
        self, pairs: Tensor | None, candidates: Tensor, events: Tensor, activation: nn.Module
    ) -> Tensor:
        """The activation of the sum of [N, C, H], [R, C, H] and [N, H]. It may overwrite `pairs`."""
        total = self.broadcast_to_events(candidates) + events[:, None]
        return activation(total if pairs is None else total + pairs)

    def join(self, candidates: Tensor, events: Tensor, layer: Join, activation: nn.Module) -> Tensor:
        """[R, C, E], [N, E] -> [N, C, H]"""

    def run_rnn(self, layer: nn.RNNBase, steps: Tensor) -> Tensor:
        """[N, E] -> [N, H]: a recurrent layer along each history."""


class JaggedOps(SequenceOps):
    """Many requests with their events end to end, on any device. No shape depends on a tensor's values.

    Of the `rows`, those after the events are filler: they belong to no request and affect nothing. They make
    sizes recur, so that the matrix library's kernels, or a GPU's graph, serve more than one step.
    """

    def __init__(self, lengths: Tensor, rows: int, longest: int) -> None:
        self.lengths, self.requests, self._rows, self._longest = lengths, len(lengths), rows, longest

    @cached_property
    def owner(self) -> Tensor:
        """[N] each row's request; R for filler."""
        rows = torch.arange(self._rows, device=self.lengths.device)
        return torch.searchsorted(self.lengths.cumsum(0), rows, right=True)

    def by_request(self, of_candidates: Tensor) -> Tensor:
        return of_candidates.unflatten(0, (self.requests, len(of_candidates) // self.requests))

    def broadcast_to_events(self, of_requests: Tensor) -> Tensor:
        return of_requests.index_select(0, self.owner.clamp(max=self.requests - 1))

    def sum(self, of_events: Tensor) -> Tensor:
        total = of_events.new_zeros((self.requests + 1, *of_events.shape[1:]), dtype=torch.float32)
        return total.index_add_(0, self.owner, of_events.float())[:-1]

    def softmax(self, scores: Tensor, keep: Tensor | None = None) -> Tensor:
        scores = scores.float() if keep is None else scores.float().masked_fill(~keep, MASKED)
        peaks = scores.new_full((self.requests + 1, scores.shape[1]), MASKED)
        peaks.scatter_reduce_(0, self.owner[:, None].expand_as(scores), scores.detach(), "amax")
        odds = (scores - peaks.index_select(0, self.owner)).exp()
        weights = odds / torch.zeros_like(peaks).index_add_(0, self.owner, odds).index_select(0, self.owner)
        return weights if keep is None else weights * keep

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        # One batched product on a grid moves far less memory than an [N, C, E] tensor would.
        with torch.autocast("cuda" if values.is_cuda else "cpu", enabled=False):
            return self._grid(weights.float()).transpose(1, 2) @ self._grid(values.float())

    def products(self, candidates: Tensor, events: Tensor, dtype: torch.dtype) -> Tensor:
        return self.broadcast_to_events(candidates.to(dtype)) * events.to(dtype)[:, None]

    def join(self, candidates: Tensor, events: Tensor, layer: Join, activation: nn.Module) -> Tensor:
        candidate_term = nn.functional.linear(candidates, layer.candidate_proj)
        # Under mixed precision that term is bf16, and the large per-pair tensors should be too.
        pairs = nn.functional.linear(
            self.products(candidates, events, candidate_term.dtype), layer.of_product
        )
        if layer.pair_term is not None:
            pairs = pairs + layer.pair_term
        return self.add_and_activate(pairs, candidate_term, layer.event_term, activation)

    def run_rnn(self, layer: nn.RNNBase, steps: Tensor) -> Tensor:
        with torch.autocast("cuda" if steps.is_cuda else "cpu", enabled=False):
            states = layer(self._grid(steps.float()).transpose(0, 1))[0].transpose(0, 1).flatten(0, 1)
        return states.index_select(0, self._cell.clamp(max=len(states) - 1))

    @cached_property
    def _cell(self) -> Tensor:
        """[N] each row's place in a grid of padded histories; one past its end for filler."""
        starts = nn.functional.pad(self.lengths.cumsum(0), (1, 0))
        step = torch.arange(self._rows, device=starts.device) - starts[self.owner]
        return (self.owner * self._longest + step).clamp(max=self.requests * self._longest)

    def _grid(self, of_events: Tensor) -> Tensor:
        grid = of_events.new_zeros((self.requests * self._longest + 1, of_events.shape[1]))
        return grid.index_copy_(0, self._cell, of_events)[:-1].view(self.requests, self._longest, -1)


class SingleRequestOps(SequenceOps):
    """One request, whose history may end in padding. This is what the served graph is traced from."""

    def __init__(self, real: Tensor) -> None:
        self.real = real[:, None]  # [N, 1]
        self._ones = real[None].float()

    def by_request(self, of_candidates: Tensor) -> Tensor:
        return of_candidates[None]

    def broadcast_to_events(self, of_requests: Tensor) -> Tensor:
        return of_requests

    def sum(self, of_events: Tensor) -> Tensor:
        if of_events.dim() == 2:
            return self._ones @ of_events.float()
        return (self._ones @ of_events.flatten(1)).view(1, -1, int(of_events.shape[2]))

    def softmax(self, scores: Tensor, keep: Tensor | None = None) -> Tensor:
        keep = self.real if keep is None else keep & self.real
        return scores.masked_fill(~keep, MASKED).softmax(0) * keep

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        return (weights.t() @ (values * self.real))[None]

    def join(self, candidates: Tensor, events: Tensor, layer: Join, activation: nn.Module) -> Tensor:
        # Folding each event into the weights leaves a plain matrix product.
        weights = events[:, :, None] * layer.of_product.t() + layer.candidate_proj.t()  # [N, E, H]
        weights = torch.cat([weights, layer.event_term[:, None]], dim=1)
        pairs = nn.functional.pad(candidates, (0, 1), value=1) @ weights
        return activation(pairs if layer.pair_term is None else pairs + layer.pair_term)

    def run_rnn(self, layer: nn.RNNBase, steps: Tensor) -> Tensor:
        return layer(steps[:, None])[0][:, 0]
