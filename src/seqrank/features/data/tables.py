"""Some users' part of the log as sorted arrays, in which a history is two offsets.

Items are numbered from 0 across the site, and users within a timeline. A number past the end of an array is
an entity of which nothing is known, so callers give strangers fresh numbers and nothing needs to grow.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from seqrank.features.data.arrays import Array, offsets_of, spans


@dataclass(frozen=True)
class Events:
    """Sorted by user, time and key."""

    offsets: Array  # [users + 1]
    item: Array  # int32
    time: Array
    behavior: Array  # int32, a row of Timeline.behaviors
    dwell: Array  # float32 seconds; NaN when there is none
    key: Array

    def histories(self, users: Array, before: Array, length: int) -> tuple[Array, Array]:
        """Start and length of each user's last events strictly before a time."""
        return _histories(self.offsets, self.time, users, before, length)

    def users(self) -> Array:
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))


@dataclass(frozen=True)
class Stream:
    """What happened to items, in time order: the input of the counters."""

    item: Array  # int32
    time: Array
    kind: Array  # int32

    def between(self, start: int, stop: int) -> Stream:
        rows = slice(*np.searchsorted(self.time, [start, stop]))
        return Stream(self.item[rows], self.time[rows], self.kind[rows])


@dataclass(frozen=True)
class StreamUsers:
    """Who is behind each row of a stream."""

    user: Array  # `user_key` of their id
    counted: Array  # whether the row is within their quota
    key: Array  # orders rows with equal times; kept for the newest stretches only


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

    @classmethod
    def unlabelled(cls, user: Array, time: Array, sizes: Array, item: Array, context: pa.Table) -> Self:
        """`context` has a row for each candidate, or no columns."""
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
        )

    def __len__(self) -> int:
        return len(self.time)

    @property
    def sizes(self) -> Array:
        return np.diff(self.offsets)

    def arranged(self, requests: Array, sizes: Array, candidates: Array) -> Requests:
        """The given requests, owning `sizes` of the given candidates in turn."""
        return Requests(
            self.user[requests],
            self.time[requests],
            offsets_of(sizes),
            self.item[candidates],
            self.label[candidates],
            self.position[candidates],
            self.context_row[candidates],
            self.context,
        )

    def take(self, requests: Array) -> Requests:
        starts = self.offsets[requests]
        sizes = self.offsets[requests + 1] - starts
        return self.arranged(requests, sizes, spans(starts, sizes))


@dataclass(frozen=True)
class Attributes:
    """Entities and the versions of their attributes. Row 0 of `values` is the version that knows nothing."""

    ids: pa.Table  # one column, "id"
    newest: Array  # [entities] int32, the row of each entity's newest version
    previous: Array  # [rows] int32, the row of the version before
    valid_from: Array  # [rows]
    values: pa.Table

    def __len__(self) -> int:
        return self.ids.num_rows

    def rows(self, entities: Array, before: Array) -> Array:
        return version_rows(self.newest, self.previous, self.valid_from, entities, before)

    def numbers(self, ids: pa.ChunkedArray) -> Array:
        return numbers_in(self.ids, ids)


def numbers_in(known: pa.Table, ids: pa.ChunkedArray) -> Array:
    """Each id's row in the column "id"; strangers get fresh numbers past the end."""
    listed = known["id"].combine_chunks()
    distinct = ids.combine_chunks().cast(listed.type).dictionary_encode()
    numbers = pc.index_in(distinct.dictionary, listed).fill_null(-1).to_numpy().copy()
    numbers[numbers < 0] = len(listed) + np.arange((numbers < 0).sum())
    return numbers[distinct.indices.to_numpy()]


@dataclass(frozen=True)
class FirstInteractions:
    """Each user's first event on each item, in the user's order."""

    offsets: Array  # [users + 1]
    item: Array
    time: Array

    @classmethod
    def of(cls, events: Events, items: int) -> Self:
        offsets, keep = _first_touches(events.offsets, events.item, items)
        return cls(offsets, events.item[keep], events.time[keep])


@dataclass(frozen=True)
class Shard:
    """All that is known of some users."""

    users: Attributes
    events: Events
    touches: FirstInteractions
    impressions: Requests  # those with a ripe label, sorted by user, time and key
    impression_keys: Array  # [requests]


@dataclass(frozen=True)
class GlobalTables:
    """What all users have in common."""

    behaviors: pa.Table  # one column, "name"
    items: Attributes
    anonymous: Array  # [items] whether the item only stands in for an event's attributes
    first_seen: Array  # [items] the time of its first event, or MAX_TIME


@dataclass(frozen=True)
class Timeline(Shard, GlobalTables):
    end: int  # the first moment after all that the crowd did


SHOWN, CLICKED = 0, 1


def exposure_key[T: (int, Array)](item: T, kind: T) -> T:
    """Orders exposures with equal times."""
    return 2 * item + kind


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
def _histories(offsets: Array, time: Array, users: Array, before: Array, length: int) -> tuple[Array, Array]:
    starts, lengths = np.zeros(len(users), np.int64), np.zeros(len(users), np.int64)
    for i, user in enumerate(users):
        if user < len(offsets) - 1:
            earlier = np.searchsorted(time[offsets[user] : offsets[user + 1]], before[i])
            lengths[i] = min(earlier, length)
            starts[i] = offsets[user] + earlier - lengths[i]
    return starts, lengths


@njit(cache=True, nogil=True)
def _first_touches(offsets: Array, item: Array, items: int) -> tuple[Array, Array]:
    kept, keep = np.zeros_like(offsets), np.zeros(len(item), np.bool_)
    touched_by = np.full(items, -1, np.int32)
    for user in range(len(offsets) - 1):
        kept[user + 1] = kept[user]
        for i in range(offsets[user], offsets[user + 1]):
            if touched_by[item[i]] != user:
                touched_by[item[i]], keep[i] = user, True
                kept[user + 1] += 1
    return kept, keep
