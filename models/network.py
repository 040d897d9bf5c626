"""The base class of every model, with its embeddings and head: `encode` a history, then `score` candidates.

R requests, N events, C candidates a request, E the width of an item, K relations.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from seqrank.core.config.models import ModelConfig
from seqrank.core.errors import InputError
from seqrank.features.contract import RESERVED, UNKNOWN, Contract
from seqrank.features.encoding.vocabulary import BEHAVIOR, ITEM_ID
from seqrank.features.offline.dataset import Dataset
from seqrank.features.signals import assemble as columns
from seqrank.features.signals.assemble import Inputs
from seqrank.features.signals.pairwise import relation_groups
from seqrank.features.signals.registry import signal_groups
from seqrank.models.layers.blocks import BatchNorm, PiecewiseLinear, tower
from seqrank.models.layers.embeddings import Embedding, FieldEmbeddings
from seqrank.models.objective_heads import ObjectiveHeads
from seqrank.models.ops.jagged import SequenceOps
from seqrank.scoring.objectives import outputs_of


@dataclass(frozen=True)
class History:
    """The embedded events of all the requests, end to end. Reduce over them only through `layout`."""

    layout: SequenceOps
    items: Tensor  # [N, E] each event's item, with its attributes
    actions: Tensor  # [N, 4] behaviour, dwell bucket, gap bucket and position from the newest
    codes: Tensor  # [N, 1 + slots]

    @property
    def newest(self) -> Tensor:  # [N, 1]
        return self.actions[:, columns.POSITION, None] == 0


@dataclass(frozen=True)
class Candidates:
    """The embedded candidates, and the other inputs that the head reads."""

    items: Tensor  # [R, C, E]
    codes: Tensor  # [R, C, 1 + slots]
    relations: Tensor  # [N, C, K] to each event: same item, co-visited, same category...
    features: Sequence[Tensor]  # each [R, C or 1, width]: profile and context
    signals: Tensor | None  # [R, C, bins x F]
    # `Head` leaves its first hidden layer here, for the heads of the other objectives.
    hidden: list[Tensor] = field(default_factory=list)


class Scores(NamedTuple):
    logits: Tensor  # [R, C]
    attention: Tensor  # [N, C], or [N, 1] when it is the same for every candidate


class ActionEmbeddings(nn.Module):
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
            Embedding(names[column], sizes[column], width, sparse=False) for column in chosen
        )

    def forward(self, history: History) -> list[Tensor]:
        return [
            table(history.actions[:, column]) for column, table in zip(self.chosen, self.tables, strict=True)
        ]


class Head(nn.Module):
    """The MLP that gives the logits. It reads the profile, context, signals and candidate, and `width` more
    columns that the model drew from the history."""

    def __init__(self, network: Network[Any], width: int, normalise: bool = False) -> None:
        super().__init__()
        config, width = network.config, width + network.common_width
        self.normalise = BatchNorm(width) if normalise else nn.Identity()
        self.learnt_proj = nn.Linear(width, config.head[0])
        # A layer of its own, so that the backward pass computes no gradient for the signals.
        signals = network.bins.starts.numel()
        self.signals_proj = nn.Linear(signals, config.head[0], bias=False) if signals else None
        self.rest = tower(config.head, config.activation)

    def forward(self, candidates: Candidates, *parts: Tensor) -> Tensor:  # each [R, C or 1, *] -> [R, C]
        # Adding zeros is one node of the served graph, where `expand` would be five.
        zeros, every = (
            torch.zeros_like(candidates.items[:, :, :1]),
            (*candidates.features, candidates.items, *parts),
        )
        joined = [part + zeros if part.shape[1] == 1 else part for part in every]
        hidden = self.learnt_proj(self.normalise(torch.cat(joined, dim=2)))
        if self.signals_proj:
            hidden = hidden + self.signals_proj(candidates.signals)
        candidates.hidden.append(hidden)
        return self.rest(hidden).float()


class Network[State](nn.Module, ABC):
    """A ranking model. Its file defines a subclass of this, and assigns it to `NETWORK`."""

    Config: ClassVar[type[ModelConfig]] = ModelConfig
    ranking_loss = True  # whether the logits are trained on the requests' labels

    # The logits' calibration.
    slope: Tensor
    intercept: Tensor

    def __init__(self, contract: Contract, config: ModelConfig) -> None:
        super().__init__()
        self.contract, self.config = contract, config
        self.item_ids = Embedding(ITEM_ID, contract.items, config.width)
        self.attributes = FieldEmbeddings("item", contract.item_fields, contract.content_of("item"), config)
        self.profile = FieldEmbeddings("user", contract.user_fields, contract.content_of("user"), config)
        self.context = FieldEmbeddings(
            "context", contract.context_fields, contract.content_of("context"), config
        )
        self.signal_columns = _chosen(signal_groups(contract), config)
        self.relation_columns = _chosen(relation_groups(contract), config)
        self.bins = PiecewiseLinear(len(self.signal_columns), config.bins)
        reads_seen_as = "affinity" in config.signals
        self.seen_as = (
            Embedding(BEHAVIOR, contract.behaviors, config.small_width, sparse=False)
            if reads_seen_as
            else None
        )
        self.register_buffer("slope", torch.ones(()))
        self.register_buffer("intercept", torch.zeros(()))
        self.objective_heads = ObjectiveHeads(contract, config) if outputs_of(contract) else None

        self.item_width = config.width + self.attributes.width
        # The head's inputs that every model has.
        self.common_width = (
            self.item_width + self.profile.width + self.context.width + reads_seen_as * config.small_width
        )

    @abstractmethod
    def encode(self, history: History) -> State:
        """Does all the work that does not depend on the candidates. `score` gets what this returns."""

    @abstractmethod
    def score(self, state: State, candidates: Candidates) -> Scores:
        """Returns each candidate's logit, and the weight that each event had for it."""

    def auxiliary_loss(self, state: State, candidates: Candidates, clicked: Tensor) -> Tensor | float:
        """Added to the ranking loss. `clicked` [R, C] marks the positives."""
        return 0.0

    def prepare(self, dataset: Dataset, seed: int) -> None:
        """Called once before training from scratch, when the tables' counts are set."""

    def forward(self, inputs: Inputs, layout: SequenceOps) -> tuple[Scores, State, Candidates]:
        history, candidates = self.embed(inputs, layout)
        state = self.encode(history)
        logits, attention = self.score(state, candidates)
        return Scores(logits * self.slope + self.intercept, attention), state, candidates

    def outputs(self, logits: Tensor, candidates: Candidates) -> Tensor:  # [R, C] -> [R, C, outputs]
        """Returns the logits that `forward` gave, followed by the outputs for the other objectives."""
        if not self.objective_heads:
            return logits[:, :, None]
        if not candidates.hidden:
            raise InputError(
                f"objectives need a model that ranks through a `Head`, and {type(self).__name__} has none "
                "with these settings."
            )
        return torch.cat([logits[:, :, None], self.objective_heads(candidates.hidden[-1])], dim=2)

    def rescale(self, slopes: Sequence[float], shifts: Sequence[float]) -> None:
        """Multiplies each of the `outputs` by its slope, and then adds its shift."""
        own = [(self.slope, self.intercept)]
        if heads := self.objective_heads:
            own += zip(heads.slope, heads.intercept, strict=True)
        for (slope, intercept), factor, shift in zip(own, slopes, shifts, strict=True):
            slope.mul_(factor)
            intercept.mul_(factor).add_(shift)

    def embed(self, tensors: Any, layout: SequenceOps) -> tuple[History, Candidates]:
        """Looks up the embeddings. `tensors` are `Inputs` as tensors, with C candidates in every request."""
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
        """In training, replaces random codes by "unknown", so that its embedding is learnt.

        The first `ids` columns hold item ids. The other columns drop a tenth as often.
        """
        if not self.training or not self.config.id_dropout or not codes.numel():
            return codes
        chance = torch.rand(codes.shape, device=codes.device)
        chance[:, ids:] *= 10
        return codes.masked_fill((chance < self.config.id_dropout) & (codes >= RESERVED), UNKNOWN)


def _chosen(groups: Sequence[str], config: ModelConfig) -> list[int]:
    return [column for column, group in enumerate(groups) if group in config.signals]


def _columns(values: Tensor, chosen: list[int]) -> Tensor:
    """`values[:, chosen]`, by slices. A list would be copied from the host, which a CUDA graph cannot do."""
    if len(chosen) == values.shape[1]:
        return values
    runs = [[column for _, column in run] for _, run in groupby(enumerate(chosen), lambda at: at[1] - at[0])]
    return torch.cat([values[:, run[0] : run[-1] + 1] for run in runs] or [values[:, :0]], dim=1)
