"""Each user's taste at the time of a snapshot, and the sums of the tastes of an item's later audience.

A snapshot knows nothing of an item that came after it. But as soon as some users touch the item, their tastes
say whom it suits. On a news site that holds for nearly every candidate.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from seqrank.features.data.arrays import Array, grown, offsets_of
from seqrank.features.data.tables import FirstInteractions
from seqrank.features.encoding.projection import unit_vectors

MAX_USERS = 500_000  # the most recently active ones have a taste


@dataclass(frozen=True)
class Tastes:
    """A row for each user, sorted by key.

    A row is the direction of the sum of their items' vectors, then the logarithm of their number of items,
    and then a 1, which counts the users in a sum of rows.
    """

    key: Array
    newest: Array  # the time of the user's last new item
    rows: Array  # [users, width + 2] float32

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 0), np.float32))

    @classmethod
    def of(cls, interactions: FirstInteractions, keys: Array, vectors: Array, cut: int) -> Tastes:
        """Returns the tastes of one shard's users, from their interactions before `cut`."""
        before = interactions.time < cut
        counts = np.diff(offsets_of(before)[interactions.offsets])
        users = np.flatnonzero(counts)
        offsets, items = offsets_of(counts[users]), interactions.item[before]
        touched = csr_array((np.ones(len(items), np.float32), items, offsets), (len(users), len(vectors)))
        columns = unit_vectors(touched @ vectors), np.log(counts[users]), np.ones(len(users))
        newest = interactions.time[before][offsets[1:] - 1]
        return cls(keys[users], newest, np.column_stack(columns).astype(np.float32))._newest_users()

    def joined(self, other: Tastes) -> Tastes:
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return Tastes(*map(np.concatenate, columns))._newest_users()

    def centred(self) -> Tastes:
        """Subtracts the mean user, so that a product of two rows says how far they differ in the same way."""
        rows = self.rows.copy()
        rows[:, :-1] -= rows[:, :-1].sum(axis=0, dtype=np.float64) / max(len(rows), 1)
        return Tastes(self.key, self.newest, rows)

    def without(self, keys: Array) -> Tastes:
        return self._take(~np.isin(self.key, keys))

    def find(self, keys: Array) -> tuple[Array, Array]:
        """Returns the positions in `keys` of the users who have a taste, and the numbers of their rows."""
        rows = np.searchsorted(self.key, keys)
        inside = np.flatnonzero(rows < len(self.key))
        found = inside[self.key[rows[inside]] == keys[inside]]
        return found, rows[found]

    def of_users(self, keys: Array) -> Array:
        """Returns each user's row, or zeros."""
        out, (found, rows) = np.zeros((len(keys), self.rows.shape[1]), np.float32), self.find(keys)
        out[found] = self.rows[rows]
        return out

    def _newest_users(self) -> Tastes:
        kept = np.lexsort((self.key, self.newest))[-MAX_USERS:]
        return self._take(kept[np.argsort(self.key[kept])])

    def _take(self, users: Array) -> Tastes:
        return Tastes(self.key[users], self.newest[users], self.rows[users])


class AudienceSums:
    """For each item, the sum of the tastes of the users of its events. Only items with events take memory."""

    def __init__(self, tastes: Tastes) -> None:
        self._tastes, self._slots = tastes, dict[int, int]()
        self._sums = np.zeros((1, tastes.rows.shape[1]))  # row 0 is for items without events

    def add(self, items: Array, users: Array, weights: Array) -> None:
        found, rows = self._tastes.find(users)
        slots = [self._slots.setdefault(item, len(self._slots) + 1) for item in items[found].tolist()]
        self._sums = grown(self._sums, len(self._slots) + 1)
        np.add.at(self._sums, np.array(slots, np.int64), self._tastes.rows[rows] * weights[found, None])

    def read(self, items: Array) -> Array:
        return self._sums[[self._slots.get(item, 0) for item in items.tolist()]].astype(np.float32)
