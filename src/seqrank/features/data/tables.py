"""The log as sorted arrays, in which a user's history is a contiguous range of rows.

Items are numbered from 0 across the site, and users within a timeline. A number past the end of an array
means an unknown entity, so callers give unknown ids new numbers and no array has to grow.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from seqrank.features.data.arrays import Array, offsets_of, spans


def _all_on_time() -> Array:
    return np.zeros(0, np.int64)


def _none_linked() -> Array:
    return np.zeros(0, bool)


@dataclass(frozen=True)
class Events:
    """Users' events, sorted by user, time and key.

    A user also has a copy of each event of the visitors that signed in as them. It arrives with the login,
    and is only history: the visitor's own row is the one that is counted and trained on.
    """

    offsets: Array  # [users + 1]
    item: Array  # int32
    time: Array
    behavior: Array  # int32, a row of Timeline.behaviors
    dwell: Array  # float32 seconds; NaN when there is none
    value: Array  # float32; NaN when there is none
    key: Array
    known: Array = field(default_factory=_all_on_time)  # when each arrived; empty if all were on time
    linked: Array = field(
        default_factory=_none_linked
    )  # whether each is a copy; empty in a log without links

    @property
    def own_item(self) -> Array:
        """Each event's item, or -1 for the copy of a visitor's event."""
        return np.where(self.linked, np.int32(-1), self.item) if len(self.linked) else self.item

    def histories(self, users: Array, before: Array, length: int) -> tuple[Array, Array]:
        """Finds each user's last events that arrived strictly before a time. Pass the result to `rows`.

        Returns the row where each history starts, and its length.
        """
        return _histories(self.offsets, self.time, self.known, users, before, length)

    def rows(self, starts: Array, lengths: Array, before: Array) -> Array:
        """Returns the rows of these histories, end to end. It skips those that had not arrived."""
        return _arrived(self.known, starts, lengths, before) if len(self.known) else spans(starts, lengths)

    def users(self) -> Array:
        """Returns each event's user."""
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))


@dataclass(frozen=True)
class UserExposures:
    """Every item that each user was shown, labelled or not, sorted by user, time and key."""

    offsets: Array  # [users + 1]
    item: Array  # int32
    time: Array
    key: Array
    context: pa.Table  # the categorical fields
    known: Array = field(default_factory=_all_on_time)

    def histories(self, users: Array, before: Array, length: int) -> tuple[Array, Array]:
        """Like `Events.histories`."""
        return _histories(self.offsets, self.time, self.known, users, before, length)

    def rows(self, starts: Array, lengths: Array, before: Array) -> Array:
        return _arrived(self.known, starts, lengths, before) if len(self.known) else spans(starts, lengths)


@dataclass(frozen=True)
class Stream:
    """Events or exposures in time order, without their users: the input of the counters."""

    item: Array  # int32
    time: Array
    kind: Array  # int32

    def between(self, start: int, stop: int) -> Stream:
        rows = slice(*np.searchsorted(self.time, [start, stop]))
        return Stream(self.item[rows], self.time[rows], self.kind[rows])


@dataclass(frozen=True)
class StreamUsers:
    """The user of each row of a `Stream`."""

    user: Array  # `user_key` of their id
    counted: Array  # whether the row is within their quota
    key: Array  # orders rows with equal times; kept for the newest time partitions only


@dataclass(frozen=True)
class Requests:
    """R requests with M candidates in all."""

    user: Array  # [R] int32
    time: Array  # [R]
    offsets: Array  # [R + 1] into the candidates
    item: Array  # [M] int32
    label: Array  # [M] int8; -1 when unknown
    position: Array  # [M] int32; -1 when unknown
    context_row: Array  # [M] a row of `context`
    context: pa.Table
    outcomes: Array  # [M, objectives] int8: whether each behaviour followed; no columns when unknown
    values: Array  # [M, valued objectives] float32: the sum of its events' values; NaN when there is none

    @classmethod
    def unlabelled(cls, user: Array, time: Array, sizes: Array, item: Array, context: pa.Table) -> Self:
        """Builds requests without labels. `context` has a row for each candidate, or no columns."""
        unknown = np.full(len(item), -1, np.int32)
        return cls(
            user,
            time,
            offsets_of(sizes),
            item,
            unknown.astype(np.int8),
            unknown,
            np.arange(len(item)),
            context,
            np.zeros((len(item), 0), np.int8),
            np.zeros((len(item), 0), np.float32),
        )

    def __len__(self) -> int:
        return len(self.time)

    @property
    def sizes(self) -> Array:
        return np.diff(self.offsets)

    def arranged(self, requests: Array, sizes: Array, candidates: Array) -> Requests:
        """Returns the given requests with new candidate lists: `candidates`, split by `sizes`."""
        return Requests(
            self.user[requests],
            self.time[requests],
            offsets_of(sizes),
            self.item[candidates],
            self.label[candidates],
            self.position[candidates],
            self.context_row[candidates],
            self.context,
            self.outcomes[candidates],
            self.values[candidates],
        )

    def take(self, requests: Array) -> Requests:
        starts = self.offsets[requests]
        sizes = self.offsets[requests + 1] - starts
        return self.arranged(requests, sizes, spans(starts, sizes))


@dataclass(frozen=True)
class Attributes:
    """Users or items, with every version of their attributes. Row 0 of `values` is all unknown."""

    ids: pa.Table  # one column, "id"
    newest: Array  # [entities] int32, the row of each entity's newest version
    previous: Array  # [rows] int32, the row of the version before
    valid_from: Array  # [rows]
    values: pa.Table

    def __len__(self) -> int:
        return self.ids.num_rows

    def rows(self, entities: Array, before: Array) -> Array:
        """Returns the row of each entity's newest version that was valid strictly before its time."""
        return version_rows(self.newest, self.previous, self.valid_from, entities, before)

    def numbers(self, ids: pa.ChunkedArray) -> Array:
        return numbers_in(self.ids, ids)


def numbers_in(known: pa.Table, ids: pa.ChunkedArray) -> Array:
    """Returns each id's row in the column "id". Unknown ids get new numbers past the end."""
    listed = known["id"].combine_chunks()
    distinct = ids.combine_chunks().cast(listed.type).dictionary_encode()
    numbers = pc.index_in(distinct.dictionary, listed).fill_null(-1).to_numpy().copy()
    numbers[numbers < 0] = len(listed) + np.arange((numbers < 0).sum())
    return numbers[distinct.indices.to_numpy()]


@dataclass(frozen=True)
class FirstInteractions:
    """Each user's first event on each item, sorted by user and time."""

    offsets: Array  # [users + 1]
    item: Array
    time: Array

    @classmethod
    def of(cls, events: Events, items: int) -> Self:
        offsets, keep = _first_interactions(events.offsets, events.own_item, items)
        return cls(offsets, events.item[keep], events.time[keep])

    @classmethod
    def arrived_before(cls, events: Events, items: int, cut: int, linked: bool = False) -> Self:
        """Like `of`, for the events that arrived before a time. With `linked`, visitors' events count too."""
        rows = np.flatnonzero(events.known < cut)
        arrived = np.searchsorted(rows, events.offsets), (events.item if linked else events.own_item)[rows]
        offsets, keep = _first_interactions(*arrived, items)
        return cls(offsets, events.item[rows[keep]], events.time[rows[keep]])


@dataclass(frozen=True)
class UserKeys:
    """Each user's `user_key`, which is the same in every shard and in the service."""

    key: Array


@dataclass(frozen=True)
class Shard:
    """All the data of a subset of the users."""

    users: Attributes
    events: Events
    first_interactions: FirstInteractions = field(metadata={"stored_as": "touches"})
    impressions: Requests  # those whose label is final, sorted by user, time and key
    impression_keys: Array  # [requests]
    exposures: UserExposures
    user_keys: UserKeys


@dataclass(frozen=True)
class GlobalTables:
    """The tables that all shards share."""

    behaviors: pa.Table  # one column, "name"
    items: Attributes
    anonymous: Array  # [items] whether it is a placeholder for events with attributes and no item id
    first_seen: Array  # [items] when its first event arrived, or MAX_TIME


@dataclass(frozen=True)
class Timeline(Shard, GlobalTables):
    """A shard together with the global tables."""

    end: int  # as `SortedLogInfo.end`


SHOWN, CLICKED = 0, 1
# A SHOWN row also carries the size of its slate, up to MAX_SLATE: its kind is SHOWN + SLATE_UNIT * size.
SLATE_UNIT, MAX_SLATE = 1 << 20, 64


def exposure_key[T: (int, Array)](item: T, kind: T) -> T:
    """Returns the sort key that breaks ties between exposures with equal times."""
    return (2 * item + kind % SLATE_UNIT) * (MAX_SLATE + 1) + kind // SLATE_UNIT


@njit(cache=True, nogil=True)
def version_rows(newest: Array, previous: Array, valid_from: Array, entities: Array, before: Array) -> Array:
    rows = np.zeros(len(entities), np.int32)
    for i, entity in enumerate(entities):
        row = newest[entity] if entity < len(newest) else 0
        while row > 0 and valid_from[row] >= before[i]:
            row = previous[row]
        rows[i] = row
    return rows


@njit(cache=True, nogil=True)
def _histories(
    offsets: Array, time: Array, known: Array, users: Array, before: Array, length: int
) -> tuple[Array, Array]:
    starts, lengths = np.zeros(len(users), np.int64), np.zeros(len(users), np.int64)
    for i, user in enumerate(users):
        if user < len(offsets) - 1:
            earlier = np.searchsorted(time[offsets[user] : offsets[user + 1]], before[i])
            lengths[i] = min(earlier, length)
            starts[i] = offsets[user] + earlier - lengths[i]
            if len(known):
                starts[i], lengths[i] = offsets[user] + earlier, 0
                while starts[i] > offsets[user] and lengths[i] < length:
                    starts[i] -= 1
                    lengths[i] += known[starts[i]] < before[i]
    return starts, lengths


@njit(cache=True, nogil=True)
def _arrived(known: Array, starts: Array, lengths: Array, before: Array) -> Array:
    rows, found = np.empty(lengths.sum(), np.int64), 0
    for i in range(len(starts)):
        row, stop = starts[i], found + lengths[i]
        while found < stop:
            rows[found] = row
            found += known[row] < before[i]
            row += 1
    return rows


@njit(cache=True, nogil=True)
def _first_interactions(offsets: Array, item: Array, items: int) -> tuple[Array, Array]:
    kept, keep = np.zeros_like(offsets), np.zeros(len(item), np.bool_)
    last_user = np.full(items, -1, np.int32)
    for user in range(len(offsets) - 1):
        kept[user + 1] = kept[user]
        for i in range(offsets[user], offsets[user + 1]):
            if item[i] >= 0 and last_user[item[i]] != user:
                last_user[item[i]], keep[i] = user, True
                kept[user + 1] += 1
    return kept, keep
