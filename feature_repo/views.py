"""Describes the feature views. A view's name ends in a digest of its definition, so a change renames it."""

import re
from abc import abstractmethod
from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from seqrank.core.documents import Document, Record, digest
from seqrank.core.schema import FieldKind
from seqrank.core.workspace.feature_pointer import StoreLocation
from seqrank.features.contract import Contract, StateSpec
from seqrank.features.counters.decayed import activity_channels
from seqrank.features.online.user_features import SequenceTable

Type = Literal["text", "texts", "integer", "integers", "floats", "double", "doubles"]

TIMESTAMP = "timestamp"
NO_DWELL = -1.0  # Feast's arrays have no null, and its converters disagree about NaN
SEQUENCES: dict[str, Type] = {
    "item_ids": "texts",
    "times": "integers",
    "behaviors": "texts",
    "dwells": "floats",
    "keys": "integers",
}
EXPOSURES: dict[str, Type] = {
    "item_ids": "texts",
    "times": "integers",
    "contexts": "texts",
    "keys": "integers",
}
_FIELD_TYPES: dict[FieldKind, Type] = {
    "categorical": "text",
    "multi": "texts",
    "numeric": "double",
    "text": "text",
    "vector": "floats",
}


class _View(Record):
    ENTITY: ClassVar[str] = "user_id"

    kind: str

    @property
    @abstractmethod
    def columns(self) -> dict[str, Type]: ...

    @property
    def name(self) -> str:
        return f"{self.kind}_{digest(self, repr(self.columns))[:8]}"


class HistoryView(_View):
    """A user's last events in the log, as parallel arrays, oldest first. Times are Unix ms."""

    kind: Literal["history"] = "history"
    length: int

    @property
    def columns(self) -> dict[str, Type]:
        return SEQUENCES


class RecentView(_View):
    """A user's live events since the last run, each with the offset of its journal entry."""

    kind: Literal["recent"] = "recent"

    @property
    def columns(self) -> dict[str, Type]:
        return SEQUENCES | {"offsets": "integers"}


class ExposuresView(_View):
    """The items that a user was last shown, as parallel arrays, oldest first. A context is a JSON object."""

    kind: Literal["exposures"] = "exposures"
    length: int
    context: tuple[str, ...]

    @property
    def columns(self) -> dict[str, Type]:
        return EXPOSURES


class RecentExposuresView(_View):
    """The items that a user was shown since the last run, each with the offset of its journal entry."""

    kind: Literal["recent_exposures"] = "recent_exposures"

    @property
    def columns(self) -> dict[str, Type]:
        return EXPOSURES | {"offsets": "integers"}


class ProfileView(_View):
    """A user's attributes."""

    kind: Literal["profile"] = "profile"
    fields: dict[str, FieldKind]

    @property
    def columns(self) -> dict[str, Type]:
        return {feature_name(name): _FIELD_TYPES[kind] for name, kind in self.fields.items()}


class CountersView(_View):
    """An item's decayed event counts, as they stood at its last event."""

    ENTITY: ClassVar[str] = "item_id"

    kind: Literal["item_counters"] = "item_counters"
    state: StateSpec

    @property
    def columns(self) -> dict[str, Type]:
        return {"counts": "doubles", "first_event": "integer", "last_event": "integer"}

    @property
    def channels(self) -> list[tuple[str | None, float]]:
        """The behaviour (None for all) and the half-life in hours of each of `counts`."""
        behaviors = self.state.counted_behaviors
        return [
            (behaviors[kind] if kind >= 0 else None, hours) for kind, hours in activity_channels(self.state)
        ]


class SyncMarkerView(_View):
    """A digest of what a run last wrote to each view, which shows when the store was emptied or restored."""

    ENTITY: ClassVar[str] = "view_name"

    kind: Literal["seal"] = "seal"  # stored workspaces know the view by this name

    @property
    def columns(self) -> dict[str, Type]:
        return {"content": "text"}


UserView = HistoryView | ExposuresView | ProfileView
LoggedView = UserView | CountersView
LiveView = RecentView | RecentExposuresView
View = Annotated[LoggedView | LiveView | SyncMarkerView, Field(discriminator="kind")]
RECENT, RECENT_EXPOSURES, SYNC_MARKER = RecentView(), RecentExposuresView(), SyncMarkerView()
# For each table, the view of its live rows, and the name of the push source that feeds it.
LIVE: dict[SequenceTable, tuple[LiveView, str]] = {
    "events": (RECENT, "live_events"),
    "impressions": (RECENT_EXPOSURES, "live_impressions"),
}


class UserViews(Record):
    """The views that one model reads for a user. They make one Feast feature service."""

    history: HistoryView
    profile: ProfileView | None
    exposures: ExposuresView | None = Field(None, exclude_if=lambda view: view is None)

    @classmethod
    def of(cls, contract: Contract) -> Self:
        fields = contract.kinds_of("user")
        profile = ProfileView(fields=fields) if fields else None
        context = tuple(field.name for field in contract.remembered_context)
        exposures = ExposuresView(length=contract.user_exposures, context=context)
        return cls(
            history=HistoryView(length=contract.events_read),
            profile=profile,
            exposures=exposures if exposures.length else None,
        )

    @property
    def name(self) -> str:
        return f"ranking_{digest(*(view.name for view in self.views))[:8]}"

    @property
    def views(self) -> list[View]:
        shown: list[View] = [self.exposures, RECENT_EXPOSURES] if self.exposures else []
        return [self.history, RECENT, *shown, *([self.profile] if self.profile else [])]

    @property
    def logged(self) -> list[UserView]:
        return [view for view in (self.history, self.exposures, self.profile) if view]


class Definitions(Document):
    """Everything that is registered in Feast."""

    FILE: ClassVar[str] = "definitions.json"
    FORMAT: ClassVar[int] = 2

    store: StoreLocation
    services: list[UserViews]
    counters: list[CountersView]

    @classmethod
    def of(cls, store: StoreLocation, contracts: Iterable[Contract]) -> Self:
        services, counters = {}, {}
        for contract in contracts:
            service, counted = UserViews.of(contract), CountersView(state=contract.state)
            services[service.name], counters[counted.name] = service, counted
        return cls(
            store=store,
            services=[services[name] for name in sorted(services)],
            counters=[counters[name] for name in sorted(counters)],
        )

    @property
    def logged(self) -> list[LoggedView]:
        """The views that are computed from the log."""
        of_users = (view for each in self.services for view in each.logged)
        return [*{view.name: view for view in of_users}.values(), *self.counters]


def feature_name(field: str) -> str:
    """Returns a column's name in Feast: its own where Feast allows that, or else one made from a digest."""
    plain = re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", field)
    taken = field in (TIMESTAMP, "event_timestamp", "entity_row_id", *RECENT.columns)
    return field if plain and not taken else f"field_{digest(field)[:8]}"
