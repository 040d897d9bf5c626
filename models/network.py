"""What every model is: `encode` a history once, then `score` candidates against it.

R requests, N events, C candidates a request, E the width of an item, K relations.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from seqrank.core.config.models import ModelConfig
from seqrank.features.encoding.contract import RESERVED, UNKNOWN, Contract
from seqrank.features.encoding.vocabulary import BEHAVIOR, ITEM_ID
from seqrank.features.offline.dataset import Dataset
from seqrank.features.signals import assemble as columns
from seqrank.features.signals.assemble import Inputs
from seqrank.models.layers.blocks import Bins
from seqrank.models.layers.embeddings import Fields, Table
from seqrank.models.layers.inputs import Candidates, History
from seqrank.models.ops.jagged import Layout


class Scores(NamedTuple):
    logits: Tensor  # [R, C]
    attention: Tensor  # [N, C], or [N, 1] when it is the same for every candidate


class Network[State](nn.Module, ABC):
    """A model's file defines a subclass, and names it NETWORK."""

    Config: ClassVar[type[ModelConfig]] = ModelConfig
    ranking_loss = True  # whether the logits are trained on the requests' labels

    # The logits' calibration.
    slope: Tensor
    intercept: Tensor

    def __init__(self, contract: Contract, config: ModelConfig) -> None:
        super().__init__()
        self.contract, self.config = contract, config
        self.item_ids = Table(ITEM_ID, contract.items, config.width)
        self.attributes = Fields("item", contract.item_fields, config)
        self.profile = Fields("user", contract.user_fields, config)
        self.context = Fields("context", contract.context_fields, config)
        self.signal_columns = _chosen(columns.signal_groups(contract), config)
        self.relation_columns = _chosen(columns.relation_groups(contract), config)
        self.bins = Bins(len(self.signal_columns), config.bins)
        remembers = "affinity" in config.signals
        self.seen_as = (
            Table(BEHAVIOR, contract.behaviors, config.small_width, sparse=False) if remembers else None
        )
        self.register_buffer("slope", torch.ones(()))
        self.register_buffer("intercept", torch.zeros(()))

        self.item_width = config.width + self.attributes.width
        # The head's inputs that every model has.
        self.common_width = (
            self.item_width + self.profile.width + self.context.width + remembers * config.small_width
        )

    @abstractmethod
    def encode(self, history: History) -> State:
        """All the work that does not depend on the candidates."""

    @abstractmethod
    def score(self, state: State, candidates: Candidates) -> Scores: ...

    def auxiliary_loss(self, state: State, candidates: Candidates, clicked: Tensor) -> Tensor | float:
        """Added to the ranking loss. `clicked` [R, C] marks the positives."""
        return 0.0

    def prepare(self, dataset: Dataset, seed: int) -> None:
        """Called once before training from scratch, when the tables' counts are set."""

    def forward(self, inputs: Inputs, layout: Layout) -> tuple[Scores, State, Candidates]:
        history, candidates = self.embed(inputs, layout)
        state = self.encode(history)
        logits, attention = self.score(state, candidates)
        return Scores(logits * self.slope + self.intercept, attention), state, candidates

    def embed(self, tensors: Any, layout: Layout) -> tuple[History, Candidates]:
        """`tensors` are `Inputs` as tensors, with as many candidates in every request."""
        events, by_request = tensors.actions.shape[0], layout.by_request
        codes = self._dropped(torch.cat([tensors.event_codes, tensors.candidate_codes]))
        numbers = torch.cat([tensors.event_numbers, tensors.candidate_numbers])
        items = torch.cat([self.item_ids(codes[:, 0]), *self.attributes(codes[:, 1:], numbers)], dim=1)
        features = [
            *(
                part[:, None]
                for part in self.profile(self._dropped(tensors.profile_codes, 0), tensors.profile_numbers)
            ),
            *map(by_request, self.context(self._dropped(tensors.context_codes, 0), tensors.context_numbers)),
        ]
        signals = (
            self.bins(by_request(_columns(tensors.signals, self.signal_columns)))
            if self.signal_columns
            else None
        )
        if self.seen_as:
            features.append(by_request(self.seen_as(tensors.seen_as)))
        asked = by_request(items[events:])
        relations = _columns(tensors.relations, self.relation_columns)
        relations = relations.view(events, asked.shape[1], len(self.relation_columns))
        history = History(layout, items[:events], tensors.actions, codes[:events])
        return history, Candidates(asked, by_request(codes[events:]), relations, features, signals)

    def _dropped(self, codes: Tensor, ids: int = 1) -> Tensor:
        """Trains the "unknown" rows: item ids (the first `ids` columns) drop often, other values seldom."""
        if not self.training or not self.config.id_dropout or not codes.numel():
            return codes
        chance = torch.rand(codes.shape, device=codes.device)
        chance[:, ids:] *= 10
        return codes.masked_fill((chance < self.config.id_dropout) & (codes >= RESERVED), UNKNOWN)


def _chosen(groups: Sequence[str], config: ModelConfig) -> list[int]:
    return [column for column, group in enumerate(groups) if group in config.signals]


def _columns(values: Tensor, chosen: list[int]) -> Tensor:
    """By slices: indexing with a list would copy it from the host, which a CUDA graph cannot capture."""
    if len(chosen) == values.shape[1]:
        return values
    runs = [[column for _, column in run] for _, run in groupby(enumerate(chosen), lambda at: at[1] - at[0])]
    return torch.cat([values[:, run[0] : run[-1] + 1] for run in runs] or [values[:, :0]], dim=1)
