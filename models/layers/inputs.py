"""A request after embedding: its history and its candidates.

R requests, N events, C candidates a request, E the width of an item, K relations.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from seqrank.features.encoding.contract import RESERVED, Contract
from seqrank.features.encoding.vocabulary import BEHAVIOR
from seqrank.features.signals import assemble as columns
from seqrank.models.layers.embeddings import Table
from seqrank.models.ops.jagged import Layout


@dataclass(frozen=True)
class History:
    layout: Layout
    items: Tensor  # [N, E] each event's item, with its attributes
    actions: Tensor  # [N, 4] behaviour, dwell bucket, gap bucket and position from the newest
    codes: Tensor  # [N, 1 + slots]

    @property
    def newest(self) -> Tensor:  # [N, 1]
        return self.actions[:, columns.POSITION, None] == 0


@dataclass(frozen=True)
class Candidates:
    items: Tensor  # [R, C, E]
    codes: Tensor  # [R, C, 1 + slots]
    relations: Tensor  # [N, C, K] to each event: same item, co-visited, same category...
    features: Sequence[Tensor]  # each [R, C or 1, width]: profile and context
    signals: Tensor | None  # [R, C, bins x F]


class Actions(nn.Module):
    """Joins the embeddings of the chosen columns of `History.actions`."""

    def __init__(self, contract: Contract, width: int, chosen: Sequence[int] = range(4)) -> None:
        super().__init__()
        sizes = (
            contract.behaviors,
            len(contract.dwell_cuts) + 1 + RESERVED,
            columns.GAP_BUCKETS,
            contract.history,
        )
        names = (BEHAVIOR, "", "", "")
        self.chosen, self.width = list(chosen), width * len(chosen)
        self.tables = nn.ModuleList(
            Table(names[column], sizes[column], width, sparse=False) for column in chosen
        )

    def forward(self, history: History) -> list[Tensor]:
        return [
            table(history.actions[:, column]) for column, table in zip(self.chosen, self.tables, strict=True)
        ]
