"""DIN: Deep Interest Network (Zhou et al., KDD 2018).

R requests, N events, C candidates a request, E the width of an item.
"""

from torch import Tensor

from seqrank.core.config.models import DinConfig
from seqrank.features.contract import Contract
from seqrank.models.attention_features import AttentionFeatures
from seqrank.models.layers.blocks import FourWayJoin, tower
from seqrank.models.network import Candidates, Head, History, Network, Scores

State = tuple[History, Tensor | None]


class Din(Network[State]):
    Config = DinConfig
    config: DinConfig

    def __init__(self, contract: Contract, config: DinConfig) -> None:
        super().__init__(contract, config)
        self.join = FourWayJoin(self.item_width, config.attention[0])
        self.unit = tower(config.attention, config.activation)
        self.attention_features = AttentionFeatures(self, config.attention[0])
        self.head = Head(self, (1 + config.product) * self.item_width + self.attention_features.width)

    def encode(self, history: History) -> State:
        return history, self.attention_features.encode(history)

    def score(self, state: State, candidates: Candidates) -> Scores:
        history, actions = state
        layout, bias = history.layout, self.attention_features.bias(actions, candidates)
        hidden = self.join(layout, candidates.items, history.items, bias, self.unit[0])
        # No softmax unless asked for: the sum of the weights measures the strength of the interest.
        weights = self.unit[1:](hidden)  # [N, C]
        if self.config.softmax:
            weights = layout.softmax(weights)
        interest = layout.weighted_sum(weights, history.items)  # [R, C, E]
        parts = [interest, interest * candidates.items] if self.config.product else [interest]
        attention_features = self.attention_features.summary(history, actions, candidates, weights)
        return Scores(self.head(candidates, *parts, *attention_features), weights)


NETWORK = Din
