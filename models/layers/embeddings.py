"""Embedding tables, and sampled losses for predicting one row of a table."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from seqrank.core.config.models import ModelConfig
from seqrank.features.contract import PADDING, RESERVED, ContentSpec, FieldSpec

LARGE_VOCABULARY = 1000


class Embedding(nn.Module):
    """An embedding table with a row for each code of the vocabulary `name`.

    `SparseOptimizer` updates a `sparse` table. A table of a few dozen rows is cheaper as a dense parameter.
    """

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
        """Starts recording lookups. Their gradients go to copies of the rows, and not to the whole table."""
        self._lookups = []

    def take_lookups(self) -> list[tuple[Tensor, Tensor]]:
        """Stops recording, and returns each lookup's codes and rows."""
        lookups, self._lookups = self._lookups or [], None
        return lookups


class VectorEmbedding(nn.Linear):
    """A learnt linear map of a vector's coordinates in the projection `space`."""

    def __init__(self, field: ContentSpec, width: int) -> None:
        super().__init__(field.numbers, width, bias=False)
        self.space = field.space


class FieldEmbeddings(nn.Module):
    """Embeds the categorical fields, and appends the numeric ones.

    A multi-valued field is the mean of its values' embeddings, and a text that of its first words'.
    """

    def __init__(
        self, owner: str, fields: Sequence[FieldSpec], content: Sequence[ContentSpec], config: ModelConfig
    ) -> None:
        super().__init__()
        self.coded: list[FieldSpec | ContentSpec] = [field for field in fields if field.slots]
        self.coded += [field for field in content if field.slots]
        self.tables = nn.ModuleList(
            Embedding(
                f"{owner}.{field.name}",
                field.size,
                config.width
                if field.size > LARGE_VOCABULARY and field.kind != "text"
                else config.small_width,
            )
            for field in self.coded
        )
        projected = [field for field in content if field.space]
        self.vectors = nn.ModuleList(VectorEmbedding(field, config.small_width) for field in projected)
        self.numbers = 2 * sum(not field.slots for field in fields)
        self.splits = [self.numbers, *(field.numbers for field in projected)]
        self.width = sum(table.width for table in tables_of(self)) + self.numbers
        self.width += len(projected) * config.small_width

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
        if self.vectors:
            numbers, *coordinates = numbers.split(self.splits, dim=1)
            parts += [layer(each).float() for layer, each in zip(self.vectors, coordinates, strict=True)]
        # Scaled down to the size of an embedding's entries.
        return [*parts, numbers * 0.2] if self.numbers else parts


class SampledOutput:
    """Losses for predicting a target row of a table, against negatives that the whole batch shares.

    R requests, V the table's width. A row is drawn in proportion to its count to the power 0.75.
    """

    def __init__(self, table: Embedding, negatives: int, first: int = RESERVED) -> None:
        """Codes below `first` are never targets, so they are not drawn as negatives either."""
        self.table, self.negatives, self.first = table, negatives, first

    @cached_property
    def _distribution(self) -> tuple[Tensor, Tensor]:
        """Each row's probability of being drawn, and the cumulative sum of those."""
        weights = self.table.counts.double().clamp(min=1) ** 0.75
        weights[: self.first] = 0
        return weights / weights.sum(), weights.cumsum(0) / weights.sum()

    def draw(self) -> Tensor:
        cumulative = self._distribution[1]
        points = torch.rand(self.negatives, dtype=torch.float64, device=cumulative.device)
        return torch.searchsorted(cumulative, points, right=True).clamp_(max=len(cumulative) - 1)

    def softmax_loss(self, users: Tensor, targets: Tensor) -> Tensor:  # [R, V], [R] -> [R]
        """Returns the sampled softmax loss with logQ correction, or the exact loss for a small table."""
        rows = len(self.table.weight)
        if rows <= self.negatives:
            positive_logits, negative_logits = self._logits(
                users, targets, torch.arange(self.first, rows, device=users.device)
            )
        else:
            negatives = self.draw()
            positive_logits, negative_logits = self._logits(users, targets, negatives)
            positive_logits, negative_logits = (
                positive_logits - self._log_q(targets),
                negative_logits - self._log_q(negatives),
            )
        return -torch.cat([positive_logits[:, None], negative_logits], 1).log_softmax(1)[:, 0]

    def negative_sampling_loss(self, users: Tensor, targets: Tensor) -> Tensor:
        positive_logits, negative_logits = self._logits(users, targets, self.draw())
        return (
            nn.functional.softplus(-positive_logits) + nn.functional.softplus(negative_logits).sum(1).float()
        )

    def _log_q(self, codes: Tensor) -> Tensor:
        return self._distribution[0][codes].clamp(min=1e-12).log().float()

    def _logits(self, users: Tensor, targets: Tensor, negatives: Tensor) -> tuple[Tensor, Tensor]:
        rows = self.table(torch.cat([targets, negatives]))
        negative_logits = users @ rows[len(targets) :].t()
        accidental_hits = targets[:, None] == negatives
        return (users * rows[: len(targets)]).sum(1), negative_logits.masked_fill_(accidental_hits, -1e4)


def tables_of(module: nn.Module) -> list[Embedding]:
    return [each for each in module.modules() if isinstance(each, Embedding)]
