"""Embedding tables, and the losses for picking one row out of a whole table."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from seqrank.core.config.models import ModelConfig
from seqrank.features.contract import PADDING, RESERVED, FieldSpec

LARGE_VOCABULARY = 1000


class Embedding(nn.Module):
    """A row for each code of the vocabulary `name`. A table of a few dozen rows need not be `sparse`."""

    counts: Tensor

    def __init__(self, name: str, size: int, width: int, sparse: bool = True) -> None:
        super().__init__()
        self.name, self.width, self.sparse = name, width, sparse
        self.weight = nn.Parameter(torch.randn(size, width) * (0.05 if sparse else 0.2))
        # How often each code occurs in training. Only training reads it.
        self.register_buffer("counts", torch.ones(size), persistent=False)
        self._lookups: list[tuple[Tensor, Tensor]] | None = None

    def forward(self, codes: Tensor) -> Tensor:
        if not self.sparse:
            return self.weight.index_select(0, codes)
        if self._lookups is None:
            return nn.functional.embedding(codes, self.weight)
        rows = nn.functional.embedding(codes, self.weight.detach()).requires_grad_()
        self._lookups.append((codes, rows))
        return rows

    def record(self) -> None:
        """Until `take_lookups`, gradients stop at the rows that were looked up, and never reach the table."""
        self._lookups = []

    def take_lookups(self) -> list[tuple[Tensor, Tensor]]:
        lookups, self._lookups = self._lookups or [], None
        return lookups


class FieldEmbeddings(nn.Module):
    """Joins the embeddings of some fields and their numbers. A multi-valued field is its values' mean."""

    def __init__(self, owner: str, fields: Sequence[FieldSpec], config: ModelConfig) -> None:
        super().__init__()
        self.coded = [field for field in fields if field.slots]
        self.tables = nn.ModuleList(
            Embedding(
                f"{owner}.{field.name}",
                field.size,
                config.width if field.size > LARGE_VOCABULARY else config.small_width,
            )
            for field in self.coded
        )
        self.numbers = 2 * (len(fields) - len(self.coded))
        self.width = sum(table.width for table in tables_of(self)) + self.numbers

    def forward(self, codes: Tensor, numbers: Tensor) -> list[Tensor]:  # [rows, slots], [rows, numbers]
        parts, slot = [], 0
        for field, table in zip(self.coded, self.tables, strict=True):
            if field.kind == "categorical":
                parts.append(table(codes[:, slot]))
            else:
                values = codes[:, slot : slot + field.slots]
                real = (values != PADDING).float()[:, :, None]
                parts.append((table(values) * real).sum(1) / real.sum(1).clamp(min=1))
            slot += field.slots
        # Scaled down to the size of an embedding's entries.
        return [*parts, numbers * 0.2] if self.numbers else parts


class SampledOutput:
    """Losses for picking a target out of a whole table, against negatives that a batch shares.

    R requests, V the table's width. Negatives are drawn by the table's counts.
    """

    def __init__(self, table: Embedding, negatives: int, first: int = RESERVED) -> None:
        """Codes before `first` are never targets. As negatives they would only ever be pushed away."""
        self.table, self.negatives, self.first = table, negatives, first

    @cached_property
    def _shares(self) -> tuple[Tensor, Tensor]:
        odds = self.table.counts.double().clamp(min=1) ** 0.75
        odds[: self.first] = 0
        return odds / odds.sum(), odds.cumsum(0) / odds.sum()

    def draw(self) -> Tensor:
        cumulative = self._shares[1]
        points = torch.rand(self.negatives, dtype=torch.float64, device=cumulative.device)
        return torch.searchsorted(cumulative, points, right=True).clamp_(max=len(cumulative) - 1)

    def softmax_loss(self, users: Tensor, targets: Tensor) -> Tensor:  # [R, V], [R] -> [R]
        """Exact when the table has no more rows than there would be negatives."""
        rows = len(self.table.weight)
        if rows <= self.negatives:
            hit, missed = self._logits(users, targets, torch.arange(self.first, rows, device=users.device))
        else:
            negatives = self.draw()
            hit, missed = self._logits(users, targets, negatives)
            hit, missed = hit - self._log_q(targets), missed - self._log_q(negatives)
        return -torch.cat([hit[:, None], missed], 1).log_softmax(1)[:, 0]

    def negative_sampling_loss(self, users: Tensor, targets: Tensor) -> Tensor:
        hit, missed = self._logits(users, targets, self.draw())
        return nn.functional.softplus(-hit) + nn.functional.softplus(missed).sum(1).float()

    def _log_q(self, codes: Tensor) -> Tensor:
        return self._shares[0][codes].clamp(min=1e-12).log().float()

    def _logits(self, users: Tensor, targets: Tensor, negatives: Tensor) -> tuple[Tensor, Tensor]:
        rows = self.table(torch.cat([targets, negatives]))
        missed = users @ rows[len(targets) :].t()
        accidental = targets[:, None] == negatives
        return (users * rows[: len(targets)]).sum(1), missed.masked_fill_(accidental, -1e4)


def tables_of(module: nn.Module) -> list[Embedding]:
    return [each for each in module.modules() if isinstance(each, Embedding)]
