"""The feature contract: everything that decides what a model's inputs mean."""

import pydantic

from seqrank.core.config.features import SimilarityConfig
from seqrank.core.documents import Record, digest
from seqrank.core.schema import FieldKind

PADDING, UNKNOWN = 0, 1
RESERVED = 2  # codes before the first real value
CLICK = "click"  # the objective that is an impression's label
MULTI_SLOTS = 8  # values kept of a multi-valued field
FORMAT_1_EXPOSURE_HALF_LIVES = (1, 24, 720)
# What a bundle of format 1 reads, in this order. It does not name its signals.
FORMAT_1_SIGNALS = (
    *("freshness.counters", "user_activity.idle", "user_activity.events", "freshness.similarity"),
    *("item_events.count", "item_events.share", "item_events.trend", "item_events.share_for_age"),
    *("item_age", "item_behaviors", "item_exposures", "item_click_rate", "freshness.exposures"),
    *("shared_neighbours", "usual_popularity", "usual_amounts", "missed_sessions"),
    *(
        f"{relation}.{summary}"
        for summary in ("mean", "recent", "session", "newest", "strongest")
        for relation in ("same_item", "item_similarity", "same_attribute")
    ),
)


class FieldSpec(Record):
    name: str
    kind: FieldKind
    size: int = 0  # how many codes it has, with the reserved ones
    mean: float = 0  # of a numeric field's signed logarithm
    scale: float = 1

    @property
    def slots(self) -> int:
        """How many columns of codes the field takes."""
        return {"categorical": 1, "multi": MULTI_SLOTS, "numeric": 0}[self.kind]


class StateSpec(Record):
    """The settings of the item counters and similarities. Bundles with equal specs share one item state."""

    half_lives_hours: tuple[float, ...]
    counted_behaviors: tuple[str, ...]  # those with counters of their own
    exposures: bool
    similarity: SimilarityConfig
    # Whether counters/user_limits.py bounds each user's weight. Models of format 1 learnt without that.
    bounded: bool = pydantic.Field(False, exclude_if=lambda bounded: not bounded)
    exposure_half_lives_hours: tuple[float, ...] = pydantic.Field(
        FORMAT_1_EXPOSURE_HALF_LIVES, exclude_if=lambda hours: hours == FORMAT_1_EXPOSURE_HALF_LIVES
    )

    @property
    def version(self) -> str:
        return digest(self)


class ObjectiveSpec(Record):
    """A behaviour that a model predicts."""

    name: str
    weight: float
    valued: bool  # whether it is weighted by its events' `value`
    window: int  # how many ms after a request it counts
    is_label: bool  # whether it is the impressions' click label, which the model's main output predicts
    # Measured on the training window.
    rate_after_click: float = 0
    rate_without_click: float = 0
    mean_value: float = 0
    max_value: float = 0  # larger values count as this much

    @property
    def title(self) -> str:
        return f"{self.name} value" if self.valued else self.name

    def meaning(self) -> object:
        return self.name, self.valued, self.window, self.is_label


class Contract(Record):
    state: StateSpec
    history: int
    dwell_cuts: tuple[float, ...]
    max_lag: int  # the largest gap between the watermark and a request that was trained on
    items: int  # how many codes the item id has
    behaviors: int
    item_fields: tuple[FieldSpec, ...]
    user_fields: tuple[FieldSpec, ...]
    context_fields: tuple[FieldSpec, ...]
    # The names of the signals, in the order of their columns.
    signals: tuple[str, ...] | None = pydantic.Field(None, exclude_if=lambda names: names is None)

    # The most events that the long-history signals read, and the most exposures of a user that are kept.
    long_history: int = pydantic.Field(0, exclude_if=lambda events: not events)
    user_exposures: int = pydantic.Field(0, exclude_if=lambda exposures: not exposures)
    # The behaviours that count as responses to an exposure, with their codes.
    responses: dict[str, int] = pydantic.Field({}, exclude_if=lambda responses: not responses)
    objectives: tuple[ObjectiveSpec, ...] = pydantic.Field((), exclude_if=lambda objectives: not objectives)

    @property
    def events_read(self) -> int:
        """The most events of a user that any feature reads."""
        return max(self.history, self.long_history)

    @property
    def remembered_context(self) -> list[FieldSpec]:
        """The context that is kept with each of a user's exposures."""
        return [field for field in self.context_fields if field.kind == "categorical" and self.user_exposures]

    @property
    def signal_names(self) -> tuple[str, ...]:
        return self.signals or FORMAT_1_SIGNALS

    def meaning(self) -> object:
        """Equal for two contracts that differ only in what was fitted on their data."""
        groups = (self.item_fields, self.user_fields, self.context_fields)
        names = [[(field.name, field.kind) for field in fields] for fields in groups]
        lengths = (self.history, self.events_read, self.user_exposures)
        behaviors = (list(self.responses), [objective.meaning() for objective in self.objectives])
        return self.state, lengths, self.dwell_cuts, names, self.signal_names, behaviors
