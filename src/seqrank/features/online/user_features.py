"""One user's features as raw values: what the online store holds."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

NAN = float("nan")
SequenceTable = Literal["events", "impressions"]  # the tables of which a user's last rows are kept
SEQUENCE_TABLES: tuple[SequenceTable, ...] = ("events", "impressions")


class UserEvent(NamedTuple):
    """An event, or an exposure: an item that was shown to the user."""

    item_id: str
    time: int
    behavior: str  # for an exposure, its categorical context as a JSON object
    dwell: float  # NaN when there is none
    key: int

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> UserEvent:
        """Builds an event from a row with the log's columns."""
        dwell = row.get("dwell")
        return cls(
            row["item_id"], row["timestamp"], row["behavior"], NAN if dwell is None else dwell, row["key"]
        )

    @classmethod
    def shown(cls, row: Mapping[str, Any], context: Iterable[str]) -> UserEvent:
        """Builds an exposure from an impression's row, with these fields of its context."""
        kept = json.dumps({name: row.get(name) for name in context}, separators=(",", ":"))
        return cls(row["item_id"], row["timestamp"], kept, NAN, row["key"])


type LiveEvents = dict[SequenceTable, list[UserEvent]]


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
        known = set(self.keys)
        new = {event.key: event for event in reversed(events) if event.key not in known}
        if not new:
            return self
        # Only the end of a long history is sorted again.
        kept = bisect_left(self.times, min(event.time for event in new.values()))
        end = [*UserHistory._make(column[kept:] for column in self).events(), *new.values()]
        columns = zip(*sorted(end, key=lambda event: (event.time, event.key)), strict=True)
        return UserHistory._make([*old[:kept], *added] for old, added in zip(self, columns, strict=True))

    def followed_by(self, later: UserHistory) -> UserHistory:
        return UserHistory._make([*ours, *theirs] for ours, theirs in zip(self, later, strict=True))

    def before(self, time: int) -> UserHistory:
        stop = bisect_left(self.times, time)
        return self if stop == len(self.times) else UserHistory._make(column[:stop] for column in self)

    def after(self, time: int) -> int:
        """Returns `time`, or the first moment after the newest event if that is later."""
        return max(time, self.times[-1] + 1) if self.times else time

    def last(self, count: int) -> UserHistory:
        start = len(self.times) - count
        return self if start <= 0 else UserHistory._make(column[start:] for column in self)


class UserFeatures(NamedTuple):
    history: UserHistory = UserHistory()
    profile: Mapping[str, Any] = {}
    exposures: UserHistory = UserHistory()
    key: int = -1  # `user_key` of their id

    def merged(self, live: LiveEvents) -> UserFeatures:
        """Returns the features with these events and exposures added."""
        history, exposures = (
            self.history.merged(live.get("events", ())),
            self.exposures.merged(live.get("impressions", ())),
        )
        return self._replace(history=history, exposures=exposures)
