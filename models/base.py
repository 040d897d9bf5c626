"""The DIN paper's baseline: sum pooling of the history's embeddings, followed by the shared head."""

from torch import Tensor

from seqrank.core.config.models import ModelConfig
from seqrank.features.contract import Contract
from seqrank.models.network import Candidates, Head, History, Network, Scores


class Base(Network[tuple[Tensor, Tensor]]):
    def __init__(self, contract: Contract, config: ModelConfig) -> None:
        super().__init__(contract, config)
        self.head = Head(self, self.item_width)

    def encode(self, history: History) -> tuple[Tensor, Tensor]:
        return history.layout.sum(history.items), history.items[:, :1] * 0 + 1

    def score(self, state: tuple[Tensor, Tensor], candidates: Candidates) -> Scores:
        total, weights = state
        return Scores(self.head(candidates, total[:, None]), weights)


NETWORK = Base
