"""One user's features as raw values: what the online store holds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

NAN = float("nan")


class UserEvent(NamedTuple):
    item_id: str
    time: int
    behavior: str
    dwell: float  # NaN when there is none
    key: int

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> UserEvent:
        """Builds one from a row with the log's columns."""
        dwell = row.get("dwell")
        return cls(
            row["item_id"], row["timestamp"], row["behavior"], NAN if dwell is None else dwell, row["key"]
        )


class UserHistory(NamedTuple):
    """Parallel lists, oldest first: ordered by time, then key."""

    item_ids: Sequence[str] = ()
    times: Sequence[int] = ()
    behaviors: Sequence[str] = ()
    dwells: Sequence[float] = ()  # NaN where there is none
    keys: Sequence[int] = ()

    def events(self) -> list[UserEvent]:
        return list(map(UserEvent, *self, strict=False))

    def merged(self, events: Iterable[UserEvent]) -> UserHistory:
        """Returns the history with these events added in order. Of two with one key, the first stays."""
        if not (events := list(events)):
            return self
        distinct = {event.key: event for event in reversed(self.events() + events)}
        ordered = sorted(distinct.values(), key=lambda event: (event.time, event.key))
        return UserHistory(*zip(*ordered, strict=True))

    def after(self, time: int) -> int:
        """Returns `time`, or the first moment after the newest event if that is later."""
        return max(time, self.times[-1] + 1) if self.times else time

    def last(self, count: int) -> UserHistory:
        return UserHistory._make(column[-count:] for column in self)


class UserFeatures(NamedTuple):
    history: UserHistory = UserHistory()
    profile: Mapping[str, Any] = {}
