"""Operations that relate a request's events to its candidates.

A model is written once against `SequenceOps`. `JaggedOps` implements it for training batches, and
`SingleRequestOps` for the exported graph.

R requests, N events, C candidates a request, E and H widths.
"""

from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

MASKED = -1e9


class Join(NamedTuple):
    """The terms of a linear layer on a candidate, an event and their element-wise product."""

    product_weight: Tensor  # [H, E]
    candidate_weight: Tensor  # [H, E]
    event_term: Tensor  # [N, H], with the bias
    pair_term: Tensor | None  # [N, C, H]


class SequenceOps(Protocol):
    """What a model may do with tensors that have a row for each event."""

    def by_request(self, candidates: Tensor) -> Tensor:
        """Groups candidate rows by request: [R x C, E] -> [R, C, E]."""

    def broadcast_to_events(self, requests: Tensor) -> Tensor:
        """Gives each event its request's row: [R, ...] -> a shape that broadcasts to [N, ...]."""

    def sum(self, events: Tensor) -> Tensor:
        """Sums over each request's events: [N, ...] -> [R, ...]."""

    def softmax(self, scores: Tensor, keep: Tensor | None = None) -> Tensor:
        """Takes the softmax of [N, C] over each request's events, or over those in the mask `keep` [N, 1]."""

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        """Sums each request's values with each candidate's weights: [N, C], [N, E] -> [R, C, E]."""

    def add_and_activate(
        self, pairs: Tensor | None, candidates: Tensor, events: Tensor, activation: nn.Module
    ) -> Tensor:
        """Adds [N, C, H], [R, C, H] and [N, H], and applies the activation. It may overwrite `pairs`."""
        total = self.broadcast_to_events(candidates) + events[:, None]
        return activation(total if pairs is None else total + pairs)

    def join(self, candidates: Tensor, events: Tensor, layer: Join, activation: nn.Module) -> Tensor:
        """Applies the layer and the activation to every pair: [R, C, E], [N, E] -> [N, C, H]."""

    def run_rnn(self, layer: nn.RNNBase, steps: Tensor) -> Tensor:
        """Runs a recurrent layer along each history: [N, E] -> [N, H]."""


class JaggedOps(SequenceOps):
    """A batch of requests whose events are concatenated. No shape depends on a tensor's values.

    The events may be followed by padding, up to `rows` rows, which affects no result. Padding makes shapes
    repeat, so that the matrix library's kernels or a CUDA graph can be reused.
    """

    def __init__(self, lengths: Tensor, rows: int, longest: int) -> None:
        self.lengths, self.requests, self._rows, self._longest = lengths, len(lengths), rows, longest

    @cached_property
    def segment_ids(self) -> Tensor:
        """[N] the request that each row belongs to; R for padding."""
        rows = torch.arange(self._rows, device=self.lengths.device)
        return torch.searchsorted(self.lengths.cumsum(0), rows, right=True)

    def by_request(self, candidates: Tensor) -> Tensor:
        return candidates.unflatten(0, (self.requests, len(candidates) // self.requests))

    def broadcast_to_events(self, requests: Tensor) -> Tensor:
        return requests.index_select(0, self.segment_ids.clamp(max=self.requests - 1))

    def sum(self, events: Tensor) -> Tensor:
        total = events.new_zeros((self.requests + 1, *events.shape[1:]), dtype=torch.float32)
        return total.index_add_(0, self.segment_ids, events.float())[:-1]

    def softmax(self, scores: Tensor, keep: Tensor | None = None) -> Tensor:
        scores = scores.float() if keep is None else scores.float().masked_fill(~keep, MASKED)
        maxima = scores.new_full((self.requests + 1, scores.shape[1]), MASKED)
        maxima.scatter_reduce_(0, self.segment_ids[:, None].expand_as(scores), scores.detach(), "amax")
        exponentials = (scores - maxima.index_select(0, self.segment_ids)).exp()
        weights = exponentials / torch.zeros_like(maxima).index_add_(
            0, self.segment_ids, exponentials
        ).index_select(0, self.segment_ids)
        return weights if keep is None else weights * keep

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        # One batched product on padded histories moves far less memory than an [N, C, E] tensor would.
        with torch.autocast("cuda" if values.is_cuda else "cpu", enabled=False):
            return self._to_padded(weights.float()).transpose(1, 2) @ self._to_padded(values.float())

    def products(self, candidates: Tensor, events: Tensor, dtype: torch.dtype) -> Tensor:
        return self.broadcast_to_events(candidates.to(dtype)) * events.to(dtype)[:, None]

    def join(self, candidates: Tensor, events: Tensor, layer: Join, activation: nn.Module) -> Tensor:
        candidate_term = nn.functional.linear(candidates, layer.candidate_weight)
        # Under mixed precision that term is bf16, and the large per-pair tensors should be too.
        pairs = nn.functional.linear(
            self.products(candidates, events, candidate_term.dtype), layer.product_weight
        )
        if layer.pair_term is not None:
            pairs = pairs + layer.pair_term
        return self.add_and_activate(pairs, candidate_term, layer.event_term, activation)

    def run_rnn(self, layer: nn.RNNBase, steps: Tensor) -> Tensor:
        with torch.autocast("cuda" if steps.is_cuda else "cpu", enabled=False):
            states = layer(self._to_padded(steps.float()).transpose(0, 1))[0].transpose(0, 1).flatten(0, 1)
        return states.index_select(0, self._padded_index.clamp(max=len(states) - 1))

    @cached_property
    def _padded_index(self) -> Tensor:
        """[N] each row's index in the flattened [R, longest] layout; one past its end for padding."""
        starts = nn.functional.pad(self.lengths.cumsum(0), (1, 0))
        step = torch.arange(self._rows, device=starts.device) - starts[self.segment_ids]
        return (self.segment_ids * self._longest + step).clamp(max=self.requests * self._longest)

    def _to_padded(self, events: Tensor) -> Tensor:
        """Pads each history with zeros: [N, E] -> [R, longest, E]."""
        padded = events.new_zeros((self.requests * self._longest + 1, events.shape[1]))
        return padded.index_copy_(0, self._padded_index, events)[:-1].view(self.requests, self._longest, -1)


class SingleRequestOps(SequenceOps):
    """One request, whose history may end in padding. The ONNX graph is traced with this."""

    def __init__(self, real: Tensor) -> None:
        self.real = real[:, None]  # [N, 1]
        self._ones = real[None].float()

    def by_request(self, candidates: Tensor) -> Tensor:
        return candidates[None]

    def broadcast_to_events(self, requests: Tensor) -> Tensor:
        return requests

    def sum(self, events: Tensor) -> Tensor:
        if events.dim() == 2:
            return self._ones @ events.float()
        return (self._ones @ events.flatten(1)).view(1, -1, int(events.shape[2]))

    def softmax(self, scores: Tensor, keep: Tensor | None = None) -> Tensor:
        keep = self.real if keep is None else keep & self.real
        return scores.masked_fill(~keep, MASKED).softmax(0) * keep

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        return (weights.t() @ (values * self.real))[None]

    def join(self, candidates: Tensor, events: Tensor, layer: Join, activation: nn.Module) -> Tensor:
        # Folding each event into the weights leaves a plain matrix product.
        weights = events[:, :, None] * layer.product_weight.t() + layer.candidate_weight.t()  # [N, E, H]
        weights = torch.cat([weights, layer.event_term[:, None]], dim=1)
        pairs = nn.functional.pad(candidates, (0, 1), value=1) @ weights
        return activation(pairs if layer.pair_term is None else pairs + layer.pair_term)

    def run_rnn(self, layer: nn.RNNBase, steps: Tensor) -> Tensor:
        return layer(steps[:, None])[0][:, 0]
