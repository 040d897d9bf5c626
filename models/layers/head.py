"""The layers that turn all that a model knows about a candidate into its logit."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from seqrank.models.layers.blocks import BatchNorm, tower
from seqrank.models.layers.inputs import Candidates

if TYPE_CHECKING:
    from seqrank.models.network import Network


class Head(nn.Module):
    """Profile, context, signals, the candidate, and `width` more that a model drew from the history."""

    def __init__(self, network: Network[Any], width: int, normalise: bool = False) -> None:
        super().__init__()
        config, width = network.config, width + network.common_width
        self.normalise = BatchNorm(width) if normalise else nn.Identity()
        self.of_learnt = nn.Linear(width, config.head[0])
        # Apart from the rest, since nothing upstream of the signals needs a gradient.
        signals = network.bins.starts.numel()
        self.of_signals = nn.Linear(signals, config.head[0], bias=False) if signals else None
        self.rest = tower(config.head, config.activation)

    def forward(self, candidates: Candidates, *parts: Tensor) -> Tensor:  # each [R, C or 1, *] -> [R, C]
        # Adding zeros is one node of the served graph, where `expand` would be five.
        zeros, every = (
            torch.zeros_like(candidates.items[:, :, :1]),
            (*candidates.features, candidates.items, *parts),
        )
        joined = [part + zeros if part.shape[1] == 1 else part for part in every]
        hidden = self.of_learnt(self.normalise(torch.cat(joined, dim=2)))
        if self.of_signals:
            hidden = hidden + self.of_signals(candidates.signals)
        return self.rest(hidden).float()
