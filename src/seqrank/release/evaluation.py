"""The evaluate step's output, which the gate reads: every model's scores on the gate window."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import pyarrow as pa

from seqrank.core.documents import Document, Record
from seqrank.features.contract import ObjectiveSpec
from seqrank.features.data.arrays import Array
from seqrank.scoring.top_metrics import TopMetrics


class ChampionRef(Document):
    """The champion that a run is judged against."""

    FILE: ClassVar[str] = "standing.json"

    run: str  # identifies the data and the config that train the candidates
    version: str | None = None
    bundle: str | None = None


class CandidateModel(Record):
    bundle: str
    validation_gauc: float | None
    export_gap: float


class Evaluation(Document):
    FILE: ClassVar[str] = "evaluation.json"

    standing: ChampionRef
    candidates: dict[str, CandidateModel]
    challenger: str
    latency_ms: float
    recent_half_life_hours: float | None = None
    sampled_negatives: bool
    simulated: bool
    objectives: tuple[ObjectiveSpec, ...] = ()  # the candidates'
    # Those that the champion predicts too, and whether its score is the same blend as the candidates'.
    champion_objectives: list[str] = []
    champion_has_same_blend: bool = True
    recommendations: dict[str, TopMetrics] = {}  # the challenger's, the champion's and the trending count's


@dataclass(frozen=True)
class ScoredRows:
    """The gate window's labels and scores, with a row for each candidate item of each request."""

    user: Array
    request: Array
    label: Array  # with objectives, the gain: the blend of what happened
    new_user: Array  # the user had no event before the window
    new_item: Array  # the request's positive had no event in the training window
    scores: pa.Table  # a column for each model
    history: Array  # how many of the user's events the request saw
    outcomes: pa.Table = field(default_factory=lambda: pa.table({}))  # a label column for each objective
    predictions: pa.Table = field(default_factory=lambda: pa.table({}))  # columns named "model/objective"
    # A row for each replayed recommendation: its "user", and for each model whether its list had their item.
    hits: pa.Table = field(default_factory=lambda: pa.table({}))

    def of(self, name: str) -> Array:
        return self.scores[name].to_numpy()

    def for_objective(self, objective: str) -> ScoredRows:
        """Returns the rows with one objective's labels, and each model's prediction of it."""
        models = (name.partition("/") for name in self.predictions.column_names)
        scores = {model: self.predictions[f"{model}/{own}"] for model, _, own in models if own == objective}
        return replace(self, label=self.outcomes[objective].to_numpy(), scores=pa.table(scores))
