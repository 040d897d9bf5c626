"""Activations, the head's layers, and attention between candidates and events.

R requests, N events, C candidates a request, E and H widths, F signals.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from seqrank.core.config.models import Activation
from seqrank.models.ops.jagged import Join, SequenceOps

MOMENTUM = 0.05


class BatchNorm(nn.BatchNorm1d):
    """Batch normalisation of the last dimension, which can leave padding out of its statistics."""

    mask: Tensor | None = None  # in training: the rows that count in the batch statistics

    def forward(self, values: Tensor) -> Tensor:
        rows = values.flatten(0, -2)
        # One row has no variance, so it uses the running statistics.
        from_batch = self.training and len(rows) > 1
        if from_batch and self.mask is not None and self.mask.numel() == len(rows):
            return (
                self._masked_batch_norm(rows.float(), self.mask.reshape(-1, 1)).to(rows.dtype).view_as(values)
            )
        statistics = (self.running_mean, self.running_var, self.weight, self.bias)
        return nn.functional.batch_norm(rows, *statistics, from_batch, MOMENTUM, self.eps).view_as(values)

    def _masked_batch_norm(self, rows: Tensor, mask: Tensor) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None
        count = mask.sum().clamp(min=1)
        mean = (rows * mask).sum(0) / count
        variance = ((rows - mean).square() * mask).sum(0) / count
        self.running_mean.lerp_(mean.detach(), MOMENTUM)
        self.running_var.lerp_(variance.detach() * count / (count - 1).clamp(min=1), MOMENTUM)
        normalised = (rows - mean) * (variance + self.eps).rsqrt()
        return normalised * self.weight + self.bias if self.affine else normalised


class Dice(nn.Module):
    """DIN's activation: a PReLU whose switch point adapts to the distribution of its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.normalise = BatchNorm(width, eps=1e-8, affine=False)
        self.alpha = nn.Parameter(torch.zeros(width))

    def forward(self, values: Tensor) -> Tensor:
        alpha = self.alpha.to(values.dtype)
        return values * torch.addcmul(alpha, torch.sigmoid(self.normalise(values)), 1 - alpha)


class PReLU(nn.Module):
    """A PReLU with one slope for each unit of the last dimension."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.slope = nn.Parameter(torch.full((width,), 0.25))

    def forward(self, values: Tensor) -> Tensor:
        return nn.functional.prelu(values.flatten(0, -2), self.slope.to(values.dtype)).view_as(values)


def activation(name: Activation, width: int) -> nn.Module:
    if name in ("dice", "prelu"):
        return Dice(width) if name == "dice" else PReLU(width)
    return nn.ReLU() if name == "relu" else nn.Sigmoid()


class Tower(nn.Sequential):
    """An MLP with a single output: [..., H] -> [...]."""

    def forward(self, values: Tensor) -> Tensor:
        # On a 2-D input, ONNX Runtime fuses each matrix product with its bias.
        return super().forward(values.flatten(0, -2)).view(values.shape[:-1])


def tower(widths: Sequence[int], name: Activation) -> Tower:
    """Builds the layers of an MLP that follow its first linear layer, which has `widths[0]` units."""
    layers: list[nn.Module] = []
    for width, next_width in zip(widths, [*widths[1:], 1], strict=True):
        layers += [activation(name, width), nn.Linear(width, next_width)]
    return Tower(*layers)


class AttentionBias(NamedTuple):
    """Terms that are added to the output of an attention's first linear layer."""

    events: Tensor | None = None  # [N, H]
    pairs: Tensor | None = None  # [N, C, H]

    def with_events(self, term: Tensor) -> Tensor:
        return term if self.events is None else term + self.events


class FourWayJoin(nn.Module):
    """A linear layer on the concatenation [q, e, q - e, q * e] of a query q and an event e.

    The concatenation is never built. Only the term q * e has to be computed for every pair.
    """

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.linear = nn.Linear(4 * width, hidden)

    def forward(
        self,
        layout: SequenceOps,
        queries: Tensor,
        events: Tensor,
        bias: AttentionBias,
        activation: nn.Module,
    ) -> Tensor:
        """Applies the layer and `activation` to every pair: [R, C, E], [N, E] -> [N, C, H]."""
        return layout.join(queries, events, self._terms(events, bias), activation)

    def paired(self, queries: Tensor, events: Tensor, bias: AttentionBias) -> Tensor:
        """Applies the layer, without an activation, to queries [N, C, E] that differ for each event."""
        product_weight, query_weight, event_term, pair_term = self._terms(events, bias)
        hidden = nn.functional.linear(queries * events[:, None], product_weight) + event_term[:, None]
        hidden = hidden + nn.functional.linear(queries, query_weight)
        return hidden if pair_term is None else hidden + pair_term

    def _terms(self, events: Tensor, bias: AttentionBias) -> Join:
        """Splits the weight matrix into its four blocks, and applies those that need only the events."""
        width = self.linear.in_features // 4
        query_weight, event_weight, difference_weight, product_weight = self.linear.weight.split(width, dim=1)
        event_term = nn.functional.linear(events, event_weight - difference_weight, self.linear.bias)
        return Join(
            product_weight, query_weight + difference_weight, bias.with_events(event_term), bias.pairs
        )


class PiecewiseLinear(nn.Module):
    """Encodes each signal as piecewise-linear bins, so that a network can learn thresholds on it."""

    starts: Tensor
    slopes: Tensor

    def __init__(self, signals: int, bins: int) -> None:
        super().__init__()
        self.register_buffer("starts", torch.zeros(bins, signals))
        self.register_buffer("slopes", torch.ones(bins, signals))

    def fit(self, sample: Tensor) -> None:  # [rows, F]
        """Sets the bins' edges from a sample of the signals."""
        levels = torch.linspace(0, 1, len(self.starts) + 1)
        low, high = sample.amin(0), sample.amax(0)
        # Many signals are mostly at their minimum, which would otherwise take most of the bins.
        quantiles = sample.masked_fill(sample == low, torch.nan).nanquantile(levels, dim=0).nan_to_num()
        quantiles[0] = low
        # Blending in evenly spaced edges keeps each bin wide enough not to magnify rounding errors.
        edges = 0.75 * quantiles + 0.25 * (low + levels[:, None] * (high - low))
        varies = high - low > 1e-3
        self.starts.copy_(edges[:-1] * varies)
        self.slopes.copy_(torch.where(varies, 1 / edges.diff(dim=0), 0))

    def forward(self, signals: Tensor) -> Tensor:  # [R, C, F] -> [R, C, bins x F]
        offsets = -self.starts * self.slopes - 0.5
        return torch.addcmul(offsets, signals[:, :, None], self.slopes).clamp_(-0.5, 0.5).flatten(2)
