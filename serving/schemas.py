"""The pydantic models of the endpoints' requests and responses."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    StrictBool,
    StrictInt,
    StringConstraints,
)

MAX_BOOSTS, MAX_FACTOR, MAX_CAPPED_FIELDS, MAX_ANCHORS = 10, 1000, 4, 50

Text = Annotated[str, StringConstraints(strict=True, max_length=512, pattern=r"^[^\x00-\x1f]*$")]
Number = Annotated[float, Field(strict=True, gt=-1e38, lt=1e38)]
Id = Annotated[Text | StrictInt, Field(description="Text. The number 42 is the id `42`.")]
SessionId = Annotated[
    Id | None, Field(description="A row without a user belongs to the user `session:` plus this id.")
]
Time = Annotated[
    StrictInt | Number | Text, Field(description="ISO 8601, or Unix time in seconds, ms, microseconds or ns.")
]
# A string may be a `text` field, so its limits are checked once its column is known.
Value = (
    Annotated[str, StringConstraints(strict=True, min_length=0)]
    | StrictInt
    | Number
    | StrictBool
    | Annotated[list[Text | StrictInt | Number], Field(max_length=4096, fail_fast=True)]
    | None
)

# Validation stops at a list's first error, so a large bad body is cheap to reject.
type Many[T] = Annotated[list[T], FailFast()]


class HttpError(Exception):
    """An error to send to the client, with its HTTP status and the field that caused it."""

    def __init__(
        self, status: int, message: str, field: str | None = None, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.status, self.field, self.headers = status, field, headers or {}


class _Request(BaseModel):
    # Ids seldom repeat, and looking each up in pydantic's cache of strings triples the time to parse.
    model_config = ConfigDict(extra="forbid", cache_strings="keys")


class _Row(BaseModel):
    """Any other key is an attribute or context column of the log."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Value]


class VisitEvent(_Row):
    """Any other key is an attribute of the item. With those, `item_id` may be left out."""

    user_id: Id | None = None
    item_id: Id | None = None
    timestamp: Time
    received_at: Time | None = Field(None, description="When it arrived, for training. Null means at once.")
    behavior: Id | None = None
    dwell: Annotated[Number, Field(ge=0)] | None = Field(None, description="Seconds.")
    value: Number | Text | None = Field(None, description="An amount, such as revenue.")
    event_id: Id | None = Field(
        None, description="Without one, the user, item, behaviour and time identify it."
    )


class Event(VisitEvent):
    """Any other key is an attribute of the item. With those, `item_id` may be left out."""

    user_id: Id | None = Field(None, description="Null for a guest.")
    session_id: SessionId = None


class Impression(_Row):
    """An item that was shown. Any other key is context, as it was sent to /rank for that item."""

    user_id: Id | None = Field(None, description="Null for a guest.")
    session_id: SessionId = None
    item_id: Id
    timestamp: Time
    label: Literal[0, 1] | StrictBool | None = Field(None, description="Null leaves it to the click events.")
    request_id: Id | None = None
    received_at: Time | None = Field(None, description="When it arrived, for training. Null means at once.")
    position: Annotated[StrictInt, Field(ge=0, le=10**9)] | None = None


class Item(_Row):
    """Any other key is an attribute. One that is left out, or null, stays as it was."""

    item_id: Id
    available: StrictBool | None = Field(None, description="False keeps it out of every ranking.")
    valid_from: Time | None = Field(None, description="When the attributes take effect. Null means now.")


Label = Text | StrictInt | Number | StrictBool


class Condition(_Request):
    """What one item field must be. An item that lacks the field passes only `not`."""

    any_of: Many[Label] | None = Field(None, alias="in", description="It has one of these values.")
    none_of: Many[Label] | None = Field(None, alias="not", description="It has none of these values.")
    min: Number | Text | None = Field(None, description="For a numeric field. The bound is included.")
    max: Number | Text | None = None


def _spelled_out(given: object) -> object:
    """Reads a value, or a list of values, as short for `{"in": [...]}`."""
    if isinstance(given, Mapping):
        return given
    return {"in": given if isinstance(given, list | tuple | set) else [given]}


Filter = dict[
    Text,
    Annotated[
        Condition, BeforeValidator(_spelled_out, json_schema_input_type=Condition | list[Label] | Label)
    ],
]


class Boost(_Request):
    where: Filter
    factor: Annotated[float, Field(strict=True, ge=1 / MAX_FACTOR, le=MAX_FACTOR)]


class PageRules(_Request):
    filter: Filter | None = Field(
        None,
        description="By item field, or `item_id`. Only items that pass every condition are returned.",
        examples=[{"category": ["mug"], "price": {"max": 20}, "brand": {"not": ["b1"]}}],
    )
    boost: Annotated[list[Boost], Field(max_length=MAX_BOOSTS)] | None = Field(
        None,
        description="Multiplies the scores of the items that pass `where`.",
        examples=[[{"where": {"brand": ["b2"]}, "factor": 1.5}]],
    )
    max_per: (
        Annotated[dict[Text, Annotated[StrictInt, Field(ge=1)]], Field(max_length=MAX_CAPPED_FIELDS)] | None
    ) = Field(
        None, description="By item field, the most items that may share a value.", examples=[{"category": 2}]
    )


class _RankingRequest(PageRules):
    user_id: Id | None = Field(None, description="Required, unless there is a session or anchor items.")
    session_id: Id | None = Field(None, description="Without a user, the visitor to rank for.")
    context: dict[str, Value] | None = None
    timestamp: Time | None = Field(None, description="Null means now.")
    events: Many[VisitEvent] = Field([], description="The current visit. They are used, and not stored.")
    explain: StrictBool = Field(False, description="Also return the events that weighed most for each item.")
    objective: Text | dict[Text, Number] | None = Field(
        None,
        description="One objective's name, or weights by name, in place of the model's own blend.",
        examples=["like", {"click": 1, "like": 5}],
    )


class RankRequest(_RankingRequest):
    item_ids: Many[Id] = Field(description="A repeated id is ranked once; an unavailable one is left out.")
    top_k: Annotated[StrictInt, Field(ge=1)] | None = None
    item_attributes: dict[str, dict[str, Value]] = Field(
        {}, description="By item id, for items that the catalogue does not describe. Used, and not stored."
    )
    item_context: dict[str, dict[str, Value]] = Field(
        {}, description="By item id, context that differs between the candidates, such as a search score."
    )


class RecommendRequest(_RankingRequest):
    top_k: Annotated[StrictInt, Field(ge=1)] = 10
    exclude: Many[Id] = []
    exclude_seen: StrictBool | Annotated[list[Id], Field(max_length=100, fail_fast=True)] = Field(
        True,
        description="Leave out the items that the user has ever had an event on, or one of these behaviours.",
        examples=[True, ["buy"]],
    )
    anchor_items: Annotated[list[Id], Field(max_length=MAX_ANCHORS, fail_fast=True)] = Field(
        [],
        description="Items that the answer should go with: a page's product, or a cart.",
        examples=[["i1"]],
    )
    explore: Annotated[float, Field(strict=True, ge=0, le=1)] = Field(
        0, description="The share of places that go to new items, at random.", examples=[0.1]
    )


class EventsRequest(_Request):
    events: Many[Event]


class ImpressionsRequest(_Request):
    impressions: Many[Impression]


class ItemsRequest(_Request):
    items: Many[Item]


class IdentifyRequest(_Request):
    anonymous_id: Id = Field(description="The `session_id` of the visitor's rows.")
    user_id: Id
    timestamp: Time | None = Field(None, description="When the visitor signed in. Null means now.")


class Cause(BaseModel):
    item_id: str | None = Field(description="Null for an event that had attributes but no item id.")
    timestamp: int = Field(description="Unix ms.")
    behavior: str
    weight: float = Field(
        description="The model's attention, of either sign. It compares events within one item."
    )


class Ranked(BaseModel):
    item_id: str
    score: float
    explored: bool = Field(False, description="Only on a new item that `explore` put there.")
    explanation: list[Cause] = Field([], description="Only with `explain`.")


_IGNORED: Any = Field([], description="Keys that are no column of the log, if there were any.")
_UNKNOWN: Any = Field([], description="Behaviours that the log does not have, if there were any.")


class Ranking(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    request_id: str
    model_version: str
    degraded: bool = Field(
        description="The store was out of reach, so stored features were not used. Or it lost rows."
    )
    items: list[Ranked] = Field(description="Best first, except for explored items.")
    ignored: list[str] = _IGNORED
    unknown_behaviors: list[str] = _UNKNOWN
    missing_context: list[str] = Field([], description="Context that the model reads and a candidate lacked.")
    missing_objectives: list[str] = Field(
        [], description="Asked for, and not predicted by this version. It ranked by its own blend instead."
    )
    data_loss: str | None = Field(None, description="Only while rows that the store lost are on record.")


class Accepted(BaseModel):
    accepted: int = Field(description="Rows that are on disk now. A repeat is accepted, and counts once.")
    without_user: int = Field(0, description="Rows that were skipped, as they have no user and no session.")
    ignored: list[str] = _IGNORED
    unknown_behaviors: list[str] = _UNKNOWN


class Identified(BaseModel):
    linked: bool
    reason: Literal["shared", "erased"] | None = Field(
        None, description="Why not: two users have signed in with this anonymous id, or an id was erased."
    )


class Problem(BaseModel):
    error: str
    field: str | None = Field(description="Such as `events[3].timestamp`.")
