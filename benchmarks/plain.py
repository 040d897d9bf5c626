"""Straightforward PyTorch versions of DMR and RIB, with a padded row per candidate and dense tables.

They have the layers of the `paper` presets. B rows, T events, E the width of an item.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from seqrank.core.config.models import DmrConfig, RibConfig
from seqrank.features.contract import Contract

Rows = Mapping[str, Tensor]


class Items(nn.Module):
    def __init__(self, contract: Contract, width: int) -> None:
        super().__init__()
        sizes = [contract.items, *(field.size for field in contract.item_fields)]
        self.tables, self.width = (
            nn.ModuleList(nn.Embedding(size, width) for size in sizes),
            width * len(sizes),
        )

    def forward(self, codes: Tensor) -> Tensor:  # [B, fields, ...] -> [B, ..., E]
        return torch.cat([table(codes[:, field]) for field, table in enumerate(self.tables)], -1)


def pooled(scores: Tensor, real: Tensor, values: Tensor) -> Tensor:  # [B, T], [B, T], [B, T, E] -> [B, E]
    return (scores.masked_fill(~real, -1e9).softmax(1)[:, None] @ values)[:, 0]


def mlp(widths: Sequence[int]) -> nn.Sequential:
    layers = (
        layer for left, right in pairwise(widths) for layer in (nn.Linear(left, right), nn.PReLU(right))
    )
    return nn.Sequential(nn.BatchNorm1d(widths[0]), *layers, nn.Linear(widths[-1], 1))


class PlainDmr(nn.Module):
    def __init__(self, contract: Contract, config: DmrConfig) -> None:
        super().__init__()
        self.config, self.items = config, Items(contract, config.width)
        width, hidden, query = self.items.width, config.attention_width, 2 * config.small_width
        self.positions = nn.ModuleList(nn.Embedding(contract.history, query) for _ in range(2))
        self.of_events = nn.ModuleList(nn.Linear(query + width, hidden) for _ in range(2))
        self.finish = nn.ModuleList(nn.Linear(hidden, 1, bias=False) for _ in range(2))
        self.candidate_proj = nn.Linear(width, hidden, bias=False)
        self.to_user = nn.Sequential(nn.Linear(width, config.width), nn.PReLU(config.width))
        self.output, self.head = (
            nn.Embedding(contract.items, config.width),
            mlp([2 * width + 2, *config.head]),
        )

    def forward(self, rows: Rows) -> Tensor:
        """The loss."""
        events, candidate = self.items(rows["history"]), self.items(rows["candidates"])
        back = rows["length"][:, None] - 1 - torch.arange(events.shape[1])
        of_user, of_item = (
            self.finish[net](
                (
                    self.of_events[net](torch.cat([self.positions[net](back.clamp(min=0)), events], 2))
                    + added
                ).tanh()
            )[:, :, 0]
            for net, added in enumerate((0, self.candidate_proj(candidate)[:, None]))
        )
        match = (
            self.to_user(pooled(of_user, back >= 0, events)) * self.output(rows["candidates"][:, 0])
        ).sum(1)
        relevances = torch.stack([match, (of_item * (back >= 0)).sum(1)], 1)
        logits = self.head(torch.cat([candidate, pooled(of_item, back >= 0, events), relevances], 1))[:, 0]

        before, last = (
            self.to_user(pooled(of_user, back > 0, events)),
            (rows["history"][:, 0] * (back == 0)).sum(1),
        )
        negatives = self.output(torch.randint(self.output.num_embeddings, (self.config.auxiliary_negatives,)))
        missed = nn.functional.softplus(before @ negatives.t()).sum(1)
        auxiliary = (nn.functional.softplus(-(before * self.output(last)).sum(1)) + missed).mean()
        ranking = nn.functional.binary_cross_entropy_with_logits(logits, rows["label"])
        return ranking + self.config.auxiliary_weight * auxiliary


class PlainRib(nn.Module):
    def __init__(self, contract: Contract, config: RibConfig) -> None:
        super().__init__()
        self.config, self.items = config, Items(contract, config.width)
        self.actions = nn.Embedding(contract.behaviors, 2 * config.small_width)  # behaviour and dwell
        self.recurrent = nn.GRU(self.items.width + 2 * config.small_width, config.hidden, batch_first=True)
        self.attend = nn.Sequential(
            nn.Linear(config.hidden, config.hidden), nn.Tanh(), nn.Linear(config.hidden, 1)
        )
        self.output = nn.Embedding(contract.items, config.hidden)

    def forward(self, rows: Rows) -> Tensor:
        events = self.items(rows["history"])
        real = torch.arange(events.shape[1]) < rows["length"][:, None]
        steps = self.recurrent(torch.cat([events, self.actions(real.long())], 2))[0]
        state = nn.functional.dropout(pooled(self.attend(steps)[:, :, 0], real, steps), self.config.dropout)
        negatives = self.output(torch.randint(self.output.num_embeddings, (self.config.next_item_negatives,)))
        hit = (state * self.output(rows["candidates"][:, 0])).sum(1, keepdim=True)
        return -(torch.cat([hit, state @ negatives.t()], 1).log_softmax(1)[:, 0] * rows["label"]).mean()
