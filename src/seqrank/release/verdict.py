"""The gate's decision, with its reasons in words."""

from typing import ClassVar, Literal

from pydantic import Field

from seqrank.core.documents import Document, Record
from seqrank.features.contract import ObjectiveSpec
from seqrank.scoring.top_metrics import TopMetrics

# What the challenger is compared with, by their names in the scores and the figures.
CHAMPION = "champion"
# Rankings by a count of the item's events: of all time, and at the half-life that ranks best.
BASELINES = POPULARITY, RECENT_COUNT = "popularity", "recent count"
TRENDING = "trending count"  # recommends the items with the most recent events
NIGHTLY = "challenger, nightly"  # its scores with features from a nightly load only

CheckOutcome = Literal["passed", "failed", "unchecked"]


class GateCheck(Record):
    name: str
    outcome: CheckOutcome
    finding: str


class ModelMetrics(Record):
    """One model's metrics on the gate window. None means that a metric is undefined there."""

    gauc: float | None
    interval: tuple[float, float] | None  # 95%
    gauc_per_request: float | None
    gauc_nightly: float | None = None  # with features from a nightly load only
    validation_gauc: float | None = None
    predicted_over_observed: float | None = None


class ObjectiveResult(Record):
    """How well each model predicts one objective."""

    objective: ObjectiveSpec
    users: int  # whose rows differ in it
    # A baseline, or a champion that does not predict it, is judged by its one score.
    figures: dict[str, ModelMetrics]


class Verdict(Document):
    FILE: ClassVar[str] = "verdict.json"

    promote: bool
    reason: str
    challenger: str  # the model's name
    candidates: dict[str, str]  # the id of each model's bundle
    against: str | None  # the champion's version
    run: str  # names the data and the config that trained the candidates
    figures: dict[str, ModelMetrics]  # each model's, the champion's and the baselines'
    checks: list[GateCheck]
    recent_half_life_hours: float | None = None  # of the recent count
    users: int
    users_left_out: int
    requests: int
    sampled_negatives: bool
    simulated: bool
    # With objectives, `figures` are those of the blend.
    objectives: dict[str, ObjectiveResult] = Field({}, exclude_if=lambda objectives: not objectives)
    # On the whole catalogue: the challenger's, the champion's and the trending count's.
    recommendations: dict[str, TopMetrics] = Field({}, exclude_if=lambda figures: not figures)

    @property
    def basis(self) -> str:
        """The kind of data and labels that the metrics were measured on, to show with them."""
        labels = "sampled negatives" if self.sampled_negatives else "logged impressions"
        return f"simulated data, {labels}" if self.simulated else labels

    @property
    def blend(self) -> str:
        """The score's formula, such as "click + 5 x like". It is empty without objectives."""
        terms = ""
        for each in (result.objective for result in self.objectives.values() if result.objective.weight):
            factor = "" if abs(each.weight) == 1 else f"{abs(each.weight):g} x "
            terms += f" {'-' if each.weight < 0 else '+'} {factor}{each.title}"
        return terms.removeprefix(" +").strip()

    @property
    def baseline_warning(self) -> str | None:
        """Says so if the model that the gate prefers ranks worse than the recent count."""
        name = self.challenger if self.promote or not self.against else CHAMPION
        ours, count = self.figures[name].gauc, self.figures.get(RECENT_COUNT)
        if ours is None or count is None or count.gauc is None or ours >= count.gauc:
            return None
        return (
            f"{f'The champion {self.against}' if name == CHAMPION else name} loses to a count of each item's "
            f"events with a half-life of {self.recent_half_life_hours:g} hours: "
            f"GAUC {ours:.4f} against {count.gauc:.4f}."
        )
