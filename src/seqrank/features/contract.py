"""The feature contract: everything that decides what a model's inputs mean."""

import pydantic

from seqrank.core.config.features import SimilarityConfig
from seqrank.core.documents import Record, digest
from seqrank.core.schema import FieldKind

PADDING, UNKNOWN = 0, 1
RESERVED = 2  # codes before the first real value
MULTI_SLOTS = 8  # values kept of a multi-valued field


class FieldSpec(Record):
    name: str
    kind: FieldKind
    size: int = 0  # codes, the reserved ones among them
    mean: float = 0  # of a numeric field's signed logarithm
    scale: float = 1

    @property
    def slots(self) -> int:
        """Columns taken among the codes."""
        return {"categorical": 1, "multi": MULTI_SLOTS, "numeric": 0}[self.kind]


class StateSpec(Record):
    """What the item state is computed by. Bundles with equal specs share one published state."""

    half_lives_hours: tuple[float, ...]
    counted_behaviors: tuple[str, ...]  # those with counters of their own
    exposures: bool
    similarity: SimilarityConfig
    # Whether the counters follow crowd.py. Models of format 1 learnt from counters that do not.
    bounded: bool = pydantic.Field(False, exclude_if=lambda bounded: not bounded)

    @property
    def version(self) -> str:
        return digest(self)


class Contract(Record):
    state: StateSpec
    history: int
    dwell_cuts: tuple[float, ...]
    max_lag: int  # the largest gap between the watermark and a request that was trained on
    items: int  # codes of the item id
    behaviors: int
    item_fields: tuple[FieldSpec, ...]
    user_fields: tuple[FieldSpec, ...]
    context_fields: tuple[FieldSpec, ...]

    def meaning(self) -> object:
        """Equal for two contracts that differ only in what was fitted on their data."""
        groups = (self.item_fields, self.user_fields, self.context_fields)
        names = [[(field.name, field.kind) for field in fields] for fields in groups]
        return self.state, self.history, self.dwell_cuts, names
