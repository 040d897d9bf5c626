"""Extra attention inputs that the default presets add to the published models.

They are each event's actions (behaviour, dwell, gap and position) and its relations to the candidate.

R requests, N events, C candidates a request, H the attention's width, K relations.
"""

import torch
from torch import Tensor, nn

from seqrank.models.layers.blocks import AttentionBias
from seqrank.models.network import ActionEmbeddings, Candidates, History, Network


class AttentionFeatures(nn.Module):
    def __init__(self, network: Network, hidden: int) -> None:
        super().__init__()
        config, relations = network.config, len(network.relation_columns)
        self.actions = ActionEmbeddings(network.contract, config.small_width) if config.actions else None
        self.actions_proj = nn.Linear(self.actions.width, hidden, bias=False) if self.actions else None
        self.relations_proj = nn.Linear(relations, hidden, bias=False) if relations else None
        # The total width of the tensors that `summary` returns.
        self.width = (self.actions.width if self.actions else 0) + relations

    def encode(self, history: History) -> Tensor | None:  # [N, A]
        """Embeds each event's actions. Returns None if the config turns them off."""
        return torch.cat(self.actions(history), dim=1) if self.actions else None

    def bias(self, actions: Tensor | None, candidates: Candidates) -> AttentionBias:
        """Projects the actions and the relations onto the attention's first layer."""
        return AttentionBias(
            self.actions_proj(actions) if self.actions_proj else None,
            self.relations_proj(candidates.relations) if self.relations_proj else None,
        )

    def summary(
        self,
        history: History,
        actions: Tensor | None,
        candidates: Candidates,
        weights: Tensor,
    ) -> list[Tensor]:
        """Returns inputs for the head: the newest event's actions, and the relations' weighted sum.

        `weights` [N, C] are the attention weights.
        """
        layout, parts = history.layout, []
        if actions is not None:
            parts.append(layout.sum(actions * history.newest)[:, None])
        if self.relations_proj:
            parts.append(layout.sum(weights[:, :, None] * candidates.relations))
        return parts
