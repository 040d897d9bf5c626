"""Finds each item's top co-visited items, for several cut-off times in one pass.

It is a map-reduce. Each shard of users sends each range of items the interactions that are near those items
in a user's sequence. Sums are integers and ties go to the lower item number, so the result does not depend on
the shards or the ranges.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from seqrank.core.config.features import SimilarityConfig
from seqrank.core.storage.folder import Folder
from seqrank.features.data import arrays, shuffle
from seqrank.features.data.arrays import Array, grouped, offsets_of
from seqrank.features.data.tables import FirstInteractions

FOLLOW_WINDOW = 4
SHRINK = 3.0  # added to an item's users, so that one chance pairing of two rare items is not a perfect match
ONE = 2**28  # a weight of 1 in the fixed-point sums
BLOCK = 512  # items
# Users' item sequences are concatenated, with -1 between users. `since` is the first cut that includes a row.
SEQUENCE_COLUMNS: dict[str, Array] = {"item": np.zeros(0, np.int32), "since": np.zeros(0, np.uint8)}


@dataclass(frozen=True)
class Neighbours:
    """Each item's strongest neighbours, strongest first, as a sparse matrix by rows."""

    offsets: Array
    item: Array  # int32
    weight: Array  # float32

    @classmethod
    def join(cls, parts: Sequence[Neighbours]) -> Neighbours:
        columns = zip(*((np.diff(each.offsets), each.item, each.weight) for each in parts), strict=True)
        lengths, item, weight = map(np.concatenate, columns)
        return cls(offsets_of(lengths), item, weight)


@dataclass(frozen=True)
class Covisits:
    """The stages of one co-visitation job. Range r is the items from `bounds[r]` to `bounds[r + 1]`."""

    scratch: Folder
    cuts: Array
    config: SimilarityConfig
    bounds: Array

    def send(self, interactions: FirstInteractions, shard: int) -> None:
        """The map stage: sends each range of items the parts of a shard's sequences that it needs."""
        item, since = _sequences(interactions.offsets, interactions.item, interactions.time, self.cuts)
        range_of = np.append(np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds)), -1)
        places, offsets = grouped(range_of.astype(np.int32)[item], len(self.bounds) - 1)
        reach = max(self.config.window, FOLLOW_WINDOW)
        near = (_near(item, own, reach) for own in np.split(places, offsets[1:-1]))
        pieces = ({"item": item[rows], "since": since[rows]} for rows in near)
        shuffle.send(self.scratch / "sequences", shard, enumerate(pieces))

    def count(self, users: Array, part: int) -> None:
        """The reduce stage: stores the neighbours of one range of items, for each cut.

        `users` is [cuts, items]: how many users had interacted with each item.
        """
        item, since = shuffle.receive(self.scratch / "sequences", part, SEQUENCE_COLUMNS).values()
        start, stop = self.bounds[part : part + 2].tolist()
        places, offsets = grouped(np.where((start <= item) & (item < stop), item - start, -1), stop - start)
        damping = ((users + SHRINK) ** -0.5).astype(np.float32)
        buffers = np.full(users.shape[1], -1, np.int32), np.zeros(damping.shape, np.int64)
        for name, window, power in (
            ("covisited", self.config.window, -0.5),
            ("next_items", FOLLOW_WINDOW, -2.0),
        ):
            distance_weights = np.round(ONE * np.arange(1, window + 1) ** power).astype(np.int64)
            steps, blocks = (1, -1) if name == "covisited" else (1,), []
            for first in range(0, max(stop - start, 1), BLOCK):
                own = offsets[first : first + BLOCK + 1]
                best = np.zeros((len(self.cuts), len(own) - 1, self.config.neighbours), np.uint64)
                _top_neighbours(
                    (item, since, places, own),
                    start + first,
                    np.array(steps),
                    distance_weights,
                    damping,
                    buffers,
                    best,
                )
                best.sort()
                blocks.append([Neighbours(*_unpack(each)) for each in best])
            for cut, parts in zip(self.cuts, zip(*blocks, strict=True), strict=True):
                arrays.store(Neighbours.join(parts), self.scratch / f"{name}-{cut}-{part}")

    def neighbours(self, name: str, cut: int, items: int) -> Neighbours:
        """Loads the "covisited" or "next_items" neighbours of the first `items` items, for one cut."""
        parts = range(len(self.bounds) - 1)
        whole = Neighbours.join([arrays.read(Neighbours, self.scratch / f"{name}-{cut}-{n}") for n in parts])
        return Neighbours(whole.offsets[: items + 1], whole.item, whole.weight)


@njit(cache=True, nogil=True)
def _sequences(offsets: Array, item: Array, time: Array, cuts: Array) -> tuple[Array, Array]:
    """Returns the concatenated sequences, and the first cut that includes each row."""
    sequences, since = (
        np.full(len(item) + len(offsets), -1, np.int32),
        np.zeros(len(item) + len(offsets), np.uint8),
    )
    length = 1
    for user in range(len(offsets) - 1):
        for i in range(offsets[user], offsets[user + 1]):
            cut = np.searchsorted(cuts, time[i], side="right")
            if cut < len(cuts):
                sequences[length], since[length] = item[i], cut
                length += 1
        length += sequences[length - 1] >= 0
    return sequences[:length], since[:length]


@njit(cache=True, nogil=True)
def _near(item: Array, places: Array, reach: int) -> Array:
    """Returns the positions within `reach` of these places, without crossing into another user."""
    rows, count, done = np.empty(min(len(item), len(places) * (2 * reach + 1)), np.int32), 0, 0
    for place in places:
        row = max(place, done)
        while row > max(done, place - reach) and item[row] >= 0:
            row -= 1
        while row <= place or (row <= place + reach and item[row - 1] >= 0):
            rows[count] = row
            count, row = count + 1, row + 1
        done = row
    return rows[:count]


@njit(cache=True, nogil=True)
def _top_neighbours(
    sequences: tuple[Array, ...],
    first: int,
    steps: Array,
    distance_weights: Array,
    damping: Array,
    buffers: tuple[Array, ...],
    best: Array,
) -> None:
    """Fills `best`, [cuts, items from `first`, neighbours], with each item's top neighbours.

    An entry packs the weight and the item into one integer, so that sorting orders by both.
    """
    item, since, places, offsets = sequences
    slot_of, gains = buffers
    cuts, _, most = best.shape
    neighbour_items, sums = np.empty(len(slot_of), np.uint32), np.zeros(len(slot_of), np.int64)
    weight = np.empty(len(slot_of), np.float32)
    bits = weight.view(np.uint32)  # which sort as positive floats do
    for a in range(len(offsets) - 1):
        found = 0
        for i in places[offsets[a] : offsets[a + 1]]:
            for step in steps:
                for distance in range(len(distance_weights)):
                    j = i + step * (distance + 1)
                    if item[j] < 0:
                        break
                    slot = slot_of[item[j]]
                    if slot < 0:
                        slot = slot_of[item[j]] = found
                        neighbour_items[found] = item[j]
                        found += 1
                    gains[max(since[i], since[j]), slot] += distance_weights[distance]
        for cut in range(cuts):
            own = damping[cut, first + a] / np.float32(ONE)
            for slot in range(found):
                sums[slot] += gains[cut, slot]
                gains[cut, slot] = 0
                weight[slot] = np.float32(sums[slot]) * own * damping[cut, neighbour_items[slot]]
            # Skip the items below the current minimum of the previous cut's top k, which is nearly all.
            floor = np.uint32(1)
            if cut and found > most and best[cut - 1, a, 0]:
                floor = np.uint32(0xFFFFFFFF)
                for k in range(most):
                    floor = min(floor, bits[slot_of[np.int32(~best[cut - 1, a, k])]])
            for slot in range(found):
                if bits[slot] < floor:
                    continue
                packed = np.uint64(bits[slot]) << np.uint64(32) | np.uint64(
                    0xFFFFFFFF - neighbour_items[slot]
                )
                if found <= most:
                    best[cut, a, slot] = packed
                elif packed > best[cut, a, 0]:
                    at = 0  # in a heap whose root is the weakest
                    while 2 * at + 1 < most:
                        child = 2 * at + 1
                        child += best[cut, a, min(child + 1, most - 1)] < best[cut, a, child]
                        if best[cut, a, child] >= packed:
                            break
                        best[cut, a, at], at = best[cut, a, child], child
                    best[cut, a, at] = packed
        for slot in range(found):
            slot_of[neighbour_items[slot]], sums[slot] = -1, 0


@njit(cache=True, nogil=True)
def _unpack(best: Array) -> tuple[Array, Array, Array]:
    """Converts packed rows, sorted weakest first and padded with zeros, to the arrays of `Neighbours`."""
    offsets, count = np.zeros(len(best) + 1, np.int64), 0
    item, bits = np.empty(best.size, np.int32), np.empty(best.size, np.uint32)
    for a in range(len(best)):
        for packed in best[a, ::-1]:
            if not packed:
                break
            item[count], bits[count] = np.int32(~packed), packed >> np.uint64(32)
            count += 1
        offsets[a + 1] = count
    return offsets, item[:count].copy(), bits[:count].copy().view(np.float32)
