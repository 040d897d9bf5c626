"""RIB: Recommendation from mIcro Behaviours (Zhou et al., WSDM 2018).

R requests, N events, C candidates a request, H the recurrent width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from seqrank.core.config.models import RibConfig
from seqrank.features.contract import RESERVED, UNKNOWN, Contract
from seqrank.features.encoding.vocabulary import ITEM_ID
from seqrank.features.offline.dataset import Dataset
from seqrank.features.offline.word2vec import skip_gram, training_sequences
from seqrank.features.signals.assemble import BEHAVIOR, DWELL, GAP
from seqrank.models.layers.embeddings import Embedding, SampledOutput, tables_of
from seqrank.models.network import ActionEmbeddings, Candidates, Head, History, Network, Scores


class RibState(NamedTuple):
    history: History
    attention: Tensor  # [N, 1]
    summary: Tensor  # [R, H + 1]; the last column is 1, and multiplies the output layer's bias


class Rib(Network[RibState]):
    Config = RibConfig
    config: RibConfig

    def __init__(self, contract: Contract, config: RibConfig) -> None:
        super().__init__(contract, config)
        wanted = {BEHAVIOR: config.behavior, DWELL: config.dwell, GAP: config.actions}
        self.actions = ActionEmbeddings(
            contract, config.small_width, [column for column in wanted if wanted[column]]
        )
        cell = nn.GRU if config.cell == "gru" else nn.LSTM
        self.recurrent = cell(self.item_width + self.actions.width, config.hidden)
        self.attend = nn.Sequential(
            nn.Linear(config.hidden, config.hidden), nn.Tanh(), nn.Linear(config.hidden, 1, bias=False)
        )
        self.dropout = nn.Dropout(config.dropout)
        self.output = Embedding(ITEM_ID, contract.items, config.hidden + 1)
        self.ranking_loss = not config.rank_by_logit
        # With a head, the ranking loss trains the "unknown" row. Without, it is a next-item target too.
        first = RESERVED if self.ranking_loss else UNKNOWN
        self.sampler = SampledOutput(self.output, config.next_item_negatives, first)
        if self.ranking_loss:
            self.head = Head(self, config.hidden + 2 + len(self.relation_columns))

    def encode(self, history: History) -> RibState:
        layout = history.layout
        steps = layout.run_rnn(
            self.recurrent, torch.cat([history.items, *self.actions(history)], dim=1)
        )  # [N, H]
        attention = layout.softmax(self.attend(steps))
        summary = self.dropout(layout.sum(attention * steps))
        return RibState(history, attention, nn.functional.pad(summary, (0, 1), value=1))

    def score(self, state: RibState, candidates: Candidates) -> Scores:
        summary = state.summary[:, None]
        logits = (summary * self.output(candidates.codes[:, :, 0])).sum(2)  # [R, C]
        if self.ranking_loss:
            parts = [summary, logits[:, :, None]]
            if self.relation_columns:
                parts.append(state.history.layout.sum(state.attention[:, :, None] * candidates.relations))
            logits = self.head(candidates, *parts)
        return Scores(logits, state.attention)

    def auxiliary_loss(self, state: RibState, candidates: Candidates, clicked: Tensor) -> Tensor | float:
        """Returns the cross-entropy of predicting the next item, which is the request's first positive."""
        if not self.config.next_item_weight:
            return 0.0
        target = candidates.codes[:, :, 0].gather(1, clicked.int().argmax(1, keepdim=True))[:, 0]
        has_target = clicked.any(1) & (target >= self.sampler.first)
        losses = self.sampler.softmax_loss(state.summary, target)
        return self.config.next_item_weight * (losses * has_target).sum() / has_target.sum().clamp(min=1)

    def prepare(self, dataset: Dataset, seed: int) -> None:
        """Initialises the item, behaviour and dwell embeddings with word2vec, if the config asks for it."""
        if not self.config.word2vec:
            return
        offsets, items, actions = training_sequences(dataset)
        tables = zip(self.actions.chosen, tables_of(self.actions), strict=True)
        sequences = [(actions[column], table) for column, table in tables if column in actions]
        for tokens, table in [(items, self.item_ids), *sequences]:
            vectors = skip_gram(offsets, tokens, len(table.weight), table.width, seed)
            table.weight.data.copy_(torch.from_numpy(vectors))


NETWORK = Rib
