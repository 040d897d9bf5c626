"""Trends and live co-visitation, from the site's newest events.

An event's age is the number of later events, so both follow the site's own pace and never the clock.
"""

import numpy as np
from numba import njit

from seqrank.features.counters.recent_events import ITEM, TIME, USER, WINDOW
from seqrank.features.data.arrays import Array
from seqrank.features.signals.aggregation import NO_KEY, slot_of, table_size

HALF_LIVES = (100, 500, 3000, 20_000)  # in events
FASTEST, FAST, SLOW, SLOWEST = range(len(HALF_LIVES))
_DECAY = np.exp2(-np.arange(WINDOW)[:, None] / HALF_LIVES).astype(np.float32)  # [age, half-lives]
# The columns of `Trends.covisits`: what users chose just after the newest seed, soon after any recent seed,
# and at any time if they share seeds. Each comes with fast and with slow decay.
NEXT, NEXT_SLOW, SOON, SOON_SLOW, ALIKE, ALIKE_SLOW, COVISIT_COLUMNS = range(7)
FADING = 0.6  # of a seed's weight, with each later event of the user


class Trends:
    """Counts over a `RecentEvents.window`. Arrays have a row for each of `items`, then one of zeros."""

    def __init__(self, window: Array) -> None:
        self.window = window
        time, user, item = (window[:, column].copy() for column in (TIME, USER, ITEM))
        self._item, self.items, self._index = _numbered(item)
        self._user, users, _ = _numbered(user)
        self._users = len(users)
        self._age, self.counts = _counts(time, self._item, len(self.items), _DECAY)
        self.totals = np.ones(len(self.counts), np.float32) @ self.counts

    def rows(self, items: Array) -> Array:
        """Returns each item's row, or -1 for the row of zeros."""
        return _find(self._index, items.astype(np.int64))

    def covisits(self, seeds: Array) -> Array:
        """Returns [rows, COVISIT_COLUMNS] for a user's items, oldest first. The seeds themselves get 0."""
        events = (self._user, self._item, self._age)
        return _covisits(self.rows(seeds), events, self._users, self.counts, _DECAY)


@njit(cache=True, nogil=True)
def _numbered(keys: Array) -> tuple[Array, Array, tuple[Array, Array]]:
    """Numbers keys by first appearance. Returns the numbers, the distinct keys, and a hash table of them."""
    table = np.full(table_size(2 * len(keys)), NO_KEY, np.int64)
    number_at, numbers = np.full(len(table), -1, np.int32), np.empty(len(keys), np.int32)
    distinct, found = np.empty(len(keys), np.int64), 0
    for row in range(len(keys)):
        slot = slot_of(table, keys[row])
        if number_at[slot] < 0:
            table[slot], number_at[slot], distinct[found] = keys[row], found, keys[row]
            found += 1
        numbers[row] = number_at[slot]
    return numbers, distinct[:found], (table, number_at)


@njit(cache=True, nogil=True)
def _find(index: tuple[Array, Array], keys: Array) -> Array:
    numbers = np.empty(len(keys), np.int32)
    for row in range(len(keys)):
        numbers[row] = index[1][slot_of(index[0], keys[row])]
    return numbers


@njit(cache=True, nogil=True, fastmath=True)
def _counts(time: Array, item: Array, items: int, decay: Array) -> tuple[Array, Array]:
    """Returns each event's age, and the items' decayed counts. Events of one time have one age."""
    ages, counts, age = np.empty(len(time), np.int32), np.zeros((items + 1, decay.shape[1]), np.float32), 0
    for row in range(len(time) - 1, -1, -1):
        if row + 1 < len(time) and time[row] < time[row + 1]:
            age = len(time) - 1 - row
        ages[row] = age
        for column in range(decay.shape[1]):
            counts[item[row], column] += decay[age, column]
    return ages, counts


@njit(cache=True, nogil=True, fastmath=True)
def _covisits(seeds: Array, events: tuple[Array, ...], users: int, counts: Array, decay: Array) -> Array:
    user, item, age = events
    out = np.zeros((len(counts), COVISIT_COLUMNS), np.float32)
    # A popular seed says less about a user than a rare one.
    recent, shared = np.zeros(len(counts), np.float32), np.zeros(len(counts), np.float32)
    for place, seed in enumerate(seeds):
        if seed >= 0:
            back, rarity = len(seeds) - 1 - place, 1 / np.sqrt(counts[seed, SLOWEST] + 3)
            recent[seed], shared[seed] = FADING**back * rarity, 0.95**back * rarity
    if not shared.any():
        return out
    previous, length = np.full(users, -2, np.int32), np.zeros(users, np.float32)
    lately, overlap = np.zeros(users, np.float32), np.zeros(users, np.float32)
    for row in range(len(user)):
        u, i = user[row], item[row]
        if previous[u] == i:
            continue
        if lately[u] > 0:
            fast, slow = decay[age[row], FAST], decay[age[row], SLOWEST]
            out[i, SOON] += lately[u] * fast
            out[i, SOON_SLOW] += lately[u] * slow
            if previous[u] == seeds[-1]:
                out[i, NEXT] += fast
                out[i, NEXT_SLOW] += slow
        previous[u], lately[u] = i, lately[u] * FADING * (lately[u] > 1e-6) + recent[i]
        overlap[u] += shared[i]
        length[u] += 1
    alike = overlap / np.sqrt(length + 1)
    for row in range(len(user)):
        if alike[user[row]] > 0:
            out[item[row], ALIKE] += alike[user[row]] * decay[age[row], FAST]
            out[item[row], ALIKE_SLOW] += alike[user[row]] * decay[age[row], SLOWEST]
    for seed in seeds:
        out[seed] = 0
    return out
