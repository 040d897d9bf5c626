"""DMR: Deep Match to Rank (Lyu et al., AAAI 2020).

R requests, N events, C candidates a request, E the width of an item, P that of a query, V of an output row.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from seqrank.core.config.models import DmrConfig
from seqrank.core.errors import InputError
from seqrank.features.contract import RESERVED, Contract
from seqrank.features.encoding.vocabulary import ITEM_ID
from seqrank.features.signals.assemble import BEHAVIOR, POSITION
from seqrank.models.attention_features import AttentionFeatures
from seqrank.models.layers.blocks import AttentionBias, FourWayJoin, PReLU, Tower, tower
from seqrank.models.layers.embeddings import Embedding, SampledOutput, tables_of
from seqrank.models.network import ActionEmbeddings, Candidates, Head, History, Network, Scores

MLP_ATTENTION = (80, 40)


class PositionalAttention(nn.Module):
    """Returns an attention score for each event.

    The query is the event's position and behaviour, plus the candidate if there is one.
    """

    def __init__(self, contract: Contract, config: DmrConfig, width: int, with_candidate: bool) -> None:
        super().__init__()
        self.query = ActionEmbeddings(
            contract, config.small_width, [BEHAVIOR, POSITION][: 1 + config.positions]
        )
        additive = config.attention == "tanh"
        self.hidden = config.attention_width if additive else MLP_ATTENTION[0]
        projected = self.hidden if additive else width
        self.query_proj = nn.Linear(self.query.width, projected)
        self.candidate_proj = nn.Linear(width, projected, bias=False) if with_candidate else None
        self.event_proj = nn.Linear(width, self.hidden, bias=False) if additive else None
        if additive:
            self.finish = Tower(nn.Tanh(), nn.Linear(self.hidden, 1, bias=False))
        else:
            self.query_activation, self.join = PReLU(width), FourWayJoin(width, self.hidden)
            self.finish = tower(MLP_ATTENTION, "sigmoid")

    def forward(
        self, history: History, candidates: Tensor | None, bias: AttentionBias
    ) -> Tensor:  # [N, C or 1]
        layout, query = history.layout, self.query_proj(torch.cat(self.query(history), dim=1))
        candidate_query = self.candidate_proj(candidates) if self.candidate_proj else None
        if not self.event_proj:
            query = (
                query[:, None]
                if candidate_query is None
                else query[:, None] + layout.broadcast_to_events(candidate_query)
            )
            return self.finish(self.join.paired(self.query_activation(query), history.items, bias))
        query = bias.with_events(query + self.event_proj(history.items))
        if candidate_query is None:
            return self.finish(query[:, None])
        return self.finish[1:](layout.add_and_activate(bias.pairs, candidate_query, query, self.finish[0]))


class DmrState(NamedTuple):
    history: History
    actions: Tensor | None
    attention: Tensor | None  # [N, 1] of the user-to-item network, before its softmax
    user: Tensor | None  # [R, 1, V]


class Dmr(Network[DmrState]):
    Config = DmrConfig
    config: DmrConfig

    def __init__(self, contract: Contract, config: DmrConfig) -> None:
        super().__init__(contract, config)
        width = self.item_width
        head = 2 * width * config.sum_features
        if config.user_to_item:
            self.match_column, inputs = self._match_target(config.match_on)
            self.output = (
                inputs if config.shared_table else Embedding(inputs.name, len(inputs.weight), config.width)
            )
            self.sampler = SampledOutput(self.output, config.auxiliary_negatives)
            self.user_attention = PositionalAttention(contract, config, width, with_candidate=False)
            self.to_user = nn.Sequential(nn.Linear(width, self.output.width), PReLU(self.output.width))
            head += 1
        if config.item_to_item:
            self.item_attention = PositionalAttention(contract, config, width, with_candidate=True)
            self.attention_features = AttentionFeatures(self, self.item_attention.hidden)
            head += width + 1 + self.attention_features.width
        self.head = Head(self, head, normalise=config.batch_norm)

    def encode(self, history: History) -> DmrState:
        actions = self.attention_features.encode(history) if self.config.item_to_item else None
        if not self.config.user_to_item:
            return DmrState(history, actions, None, None)
        attention = self.user_attention(history, None, AttentionBias())
        return DmrState(history, actions, attention, self._user_vector(history, attention))

    def score(self, state: DmrState, candidates: Candidates) -> Scores:
        history, layout = state.history, state.history.layout
        parts, weights = [], history.items[:, :1] * 0
        if state.user is not None and state.attention is not None:
            rows = self.output(candidates.codes[:, :, self.match_column])  # [R, C, V]
            parts.append((state.user * rows).sum(2, keepdim=True))
            weights = state.attention
        if self.config.item_to_item:
            raw = self.item_attention(
                history, candidates.items, self.attention_features.bias(state.actions, candidates)
            )
            weights = layout.softmax(raw)
            parts += [layout.weighted_sum(weights, history.items), layout.sum(raw)[:, :, None]]
            parts += self.attention_features.summary(history, state.actions, candidates, weights)
        if self.config.sum_features:
            total = layout.sum(history.items)[:, None]
            parts += [total, total * candidates.items]
        return Scores(self.head(candidates, *parts), weights)

    def auxiliary_loss(self, state: DmrState, candidates: Candidates, clicked: Tensor) -> Tensor | float:
        """Returns the auxiliary match loss, for predicting event T from the events before it."""
        if state.attention is None or not self.config.auxiliary_weight:
            return 0.0
        history, layout = state.history, state.history.layout
        user = self._user_vector(history, state.attention, keep=~history.newest)[:, 0]
        target = layout.sum(history.codes[:, self.match_column, None] * history.newest)[:, 0].long()
        has_target = (layout.sum(~history.newest)[:, 0] > 0) & (target >= RESERVED)
        softmax = self.config.auxiliary == "sampled_softmax"
        losses = (self.sampler.softmax_loss if softmax else self.sampler.negative_sampling_loss)(user, target)
        return self.config.auxiliary_weight * (losses * has_target).sum() / has_target.sum().clamp(min=1)

    def _user_vector(self, history: History, attention: Tensor, keep: Tensor | None = None) -> Tensor:
        """Returns the user vector: the attention-weighted history, projected to the output table's width."""
        weights = history.layout.softmax(attention, keep)
        return self.to_user(history.layout.sum(weights * history.items))[:, None]

    def _match_target(self, name: str) -> tuple[int, Embedding]:
        """Returns the code column that the user-to-item network predicts, and its input embedding table."""
        if name == ITEM_ID:
            return 0, self.item_ids
        column = 1
        for field, table in zip(self.attributes.coded, tables_of(self.attributes), strict=True):
            if field.name == name and field.kind == "categorical":
                return column, table
            column += field.slots
        raise InputError(f'models.dmr.match_on: the items have no categorical attribute "{name}".')


NETWORK = Dmr
