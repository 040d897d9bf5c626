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
    """Per unit, over all leading dimensions."""

    counted: Tensor | None = None  # while training: which rows make up the batch's statistics

    def forward(self, values: Tensor) -> Tensor:
        rows = values.flatten(0, -2)
        # One row has no variance, so it is treated like a served one.
        from_batch = self.training and len(rows) > 1
        if from_batch and self.counted is not None and self.counted.numel() == len(rows):
            return (
                self._among_counted(rows.float(), self.counted.reshape(-1, 1)).to(rows.dtype).view_as(values)
            )
        statistics = (self.running_mean, self.running_var, self.weight, self.bias)
        return nn.functional.batch_norm(rows, *statistics, from_batch, MOMENTUM, self.eps).view_as(values)

    def _among_counted(self, rows: Tensor, counted: Tensor) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None
        count = counted.sum().clamp(min=1)
        mean = (rows * counted).sum(0) / count
        variance = ((rows - mean).square() * counted).sum(0) / count
        self.running_mean.lerp_(mean.detach(), MOMENTUM)
        self.running_var.lerp_(variance.detach() * count / (count - 1).clamp(min=1), MOMENTUM)
        normalised = (rows - mean) * (variance + self.eps).rsqrt()
        return normalised * self.weight + self.bias if self.affine else normalised


class Dice(nn.Module):
    """DIN's activation: a PReLU whose bend follows the distribution of its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.normalise = BatchNorm(width, eps=1e-8, affine=False)
        self.alpha = nn.Parameter(torch.zeros(width))

    def forward(self, values: Tensor) -> Tensor:
        alpha = self.alpha.to(values.dtype)
        return values * torch.addcmul(alpha, torch.sigmoid(self.normalise(values)), 1 - alpha)


class PReLU(nn.Module):
    """With a slope for each unit of the last dimension."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.slope = nn.Parameter(torch.full((width,), 0.25))

    def forward(self, values: Tensor) -> Tensor:
        # Written out, since the backward pass of PyTorch's own is several times slower on a CPU.
        positive = values.relu()
        return positive + (values - positive) * self.slope.to(values.dtype)


def activation(name: Activation, width: int) -> nn.Module:
    if name in ("dice", "prelu"):
        return Dice(width) if name == "dice" else PReLU(width)
    return nn.ReLU() if name == "relu" else nn.Sigmoid()


class Tower(nn.Sequential):
    """Layers that end in one output: [..., H] -> [...]."""

    def forward(self, values: Tensor) -> Tensor:
        # On a plain matrix, ONNX Runtime adds each bias within its product.
        return super().forward(values.flatten(0, -2)).view(values.shape[:-1])


def tower(widths: Sequence[int], name: Activation) -> Tower:
    """Everything after a first linear layer of `widths[0]` units."""
    layers: list[nn.Module] = []
    for width, following in zip(widths, [*widths[1:], 1], strict=True):
        layers += [activation(name, width), nn.Linear(width, following)]
    return Tower(*layers)


class AttentionBias(NamedTuple):
    """What is added to the first layer of an attention."""

    events: Tensor | None = None  # [N, H]
    pairs: Tensor | None = None  # [N, C, H]

    def with_events(self, term: Tensor) -> Tensor:
        return term if self.events is None else term + self.events


class FourWayJoin(nn.Module):
    """A linear layer on [q, e, q - e, q * e], without building it: only the last part is per pair."""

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
        """[R, C, E], [N, E] -> [N, C, H], activated by `bend`."""
        return layout.join(queries, events, self._on(events, bias), activation)

    def paired(self, queries: Tensor, events: Tensor, bias: AttentionBias) -> Tensor:
        """The same, not yet activated, for queries [N, C, E] that differ from event to event."""
        of_product, query_proj, event_term, pair_term = self._on(events, bias)
        hidden = nn.functional.linear(queries * events[:, None], of_product) + event_term[:, None]
        hidden = hidden + nn.functional.linear(queries, query_proj)
        return hidden if pair_term is None else hidden + pair_term

    def _on(self, events: Tensor, bias: AttentionBias) -> Join:
        width = self.linear.in_features // 4
        query_proj, event_proj, of_difference, of_product = self.linear.weight.split(width, dim=1)
        event_term = nn.functional.linear(events, event_proj - of_difference, self.linear.bias)
        return Join(of_product, query_proj + of_difference, bias.with_events(event_term), bias.pairs)


class PiecewiseLinear(nn.Module):
    """Piecewise-linear encoding: lets a network bend a counter where a tree would split it."""

    starts: Tensor
    slopes: Tensor

    def __init__(self, signals: int, bins: int) -> None:
        super().__init__()
        self.register_buffer("starts", torch.zeros(bins, signals))
        self.register_buffer("slopes", torch.ones(bins, signals))

    def fit(self, sample: Tensor) -> None:  # [rows, F]
        shares = torch.linspace(0, 1, len(self.starts) + 1)
        low, high = sample.amin(0), sample.amax(0)
        # Many signals rest at their lowest value, which would otherwise take most of the bins.
        quantiles = sample.masked_fill(sample == low, torch.nan).nanquantile(shares, dim=0).nan_to_num()
        quantiles[0] = low
        # The even part keeps each bin wide enough not to magnify rounding.
        edges = 0.75 * quantiles + 0.25 * (low + shares[:, None] * (high - low))
        varies = high - low > 1e-3
        self.starts.copy_(edges[:-1] * varies)
        self.slopes.copy_(torch.where(varies, 1 / edges.diff(dim=0), 0))

    def forward(self, signals: Tensor) -> Tensor:  # [R, C, F] -> [R, C, bins x F]
        offsets = -self.starts * self.slopes - 0.5
        return torch.addcmul(offsets, signals[:, :, None], self.slopes).clamp_(-0.5, 0.5).flatten(2)
