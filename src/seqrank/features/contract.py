"""The feature contract: everything that decides what a model's inputs mean."""

from typing import Literal

import pydantic

from seqrank.core.config.features import SimilarityConfig
from seqrank.core.documents import Record, digest
from seqrank.core.schema import FieldKind

Owner = Literal["item", "user", "context"]

PADDING, UNKNOWN = 0, 1
RESERVED = 2  # codes before the first real value
CLICK = "click"  # the objective that is an impression's label
MULTI_SLOTS = 8  # values kept of a multi-valued field
WORD_SLOTS = 16  # words of a text whose embeddings the network reads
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


class ContentSpec(Record):
    """A `text` or `vector` field. Its columns follow those of its owner's other fields."""

    owner: Owner
    name: str
    kind: Literal["text", "vector"]
    size: int = 0  # how many codes a text's words have, with the reserved ones
    # The name of its projection in the vocabulary. A text has one only with a sentence model.
    space: str = ""
    length: int = 0  # of its vectors, before the projection
    dimensions: int = 0  # after it

    @property
    def key(self) -> str:
        return f"{self.owner}.{self.name}"

    @property
    def slots(self) -> int:
        """How many columns of codes the field takes."""
        return WORD_SLOTS if self.kind == "text" else 0

    @property
    def numbers(self) -> int:
        """How many columns of numbers it takes: a direction, and the vector's norm."""
        return self.dimensions + 1 if self.space else 0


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

    content: tuple[ContentSpec, ...] = pydantic.Field((), exclude_if=lambda fields: not fields)
    # The digest of the sentence model's files, which the bundle holds.
    sentence_model: str | None = pydantic.Field(None, exclude_if=lambda model: model is None)

    def content_of(self, owner: Owner) -> list[ContentSpec]:
        return [field for field in self.content if field.owner == owner]

    def kinds_of(self, owner: Owner) -> dict[str, FieldKind]:
        """The name and kind of every field that the model reads of an item, a user or a request."""
        plain = {"item": self.item_fields, "user": self.user_fields, "context": self.context_fields}[owner]
        return {each.name: each.kind for each in plain} | {
            each.name: each.kind for each in self.content_of(owner)
        }

    @property
    def events_read(self) -> int:
        """The most events of a user that any feature reads."""
        return max(self.history, self.long_history)

    @property
    def reads_audiences(self) -> bool:
        return self.state.exposures and "live_audience" in self.signal_names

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
        content = [field.model_copy(update={"size": 0}) for field in self.content], self.sentence_model
        lengths = (self.history, self.events_read, self.user_exposures)
        behaviors = (list(self.responses), [objective.meaning() for objective in self.objectives])
        return self.state, lengths, self.dwell_cuts, names, content, self.signal_names, behaviors
