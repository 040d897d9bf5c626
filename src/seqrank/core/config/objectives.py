"""The `objectives` key: the behaviours to predict, and their weights in the score."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from seqrank.core.config.section import Section

MAX_OBJECTIVES, MAX_WEIGHT = 16, 1_000_000


class Objective(Section):
    """One behaviour to predict. A bare weight, such as `like: 5`, is enough."""

    weight: float = Field(1, ge=-MAX_WEIGHT, le=MAX_WEIGHT)
    """Its weight. Negative for a behaviour to avoid; with 0, only a request can ask for it."""
    value: bool = False
    """Predict the expected `value` of the behaviour's events, in place of its probability."""
    window_minutes: float | None = Field(None, gt=0, le=365 * 24 * 60)
    """How long after a request the behaviour counts. Null means `data.attribution.window_minutes`."""

    @model_validator(mode="before")
    @classmethod
    def _bare_weight(cls, given: Any) -> Any:
        return {"weight": given} if isinstance(given, int | float | str) else given


def _by_name(given: Any) -> Any:
    """Accepts a list of names, or one name, which all get the weight 1."""
    names = [given] if isinstance(given, str) else [] if given is None else given
    if not isinstance(names, list | tuple):
        return given
    if not all(isinstance(name, str | int) for name in names):
        raise ValueError("write a list such as [click, like], or weights such as {click: 1, like: 5}.")
    return {str(name): {} for name in names}


def _has_a_goal(objectives: dict[str, Objective]) -> dict[str, Objective]:
    if objectives and not any(each.weight > 0 for each in objectives.values()):
        raise ValueError("at least one weight must be above 0.")
    return objectives


Objectives = Annotated[
    dict[str, Objective],
    Field(max_length=MAX_OBJECTIVES),
    BeforeValidator(_by_name),
    AfterValidator(_has_a_goal),
]
