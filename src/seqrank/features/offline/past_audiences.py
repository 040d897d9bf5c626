"""Computes what `AudienceSums` would have held at the times of past requests."""

from collections.abc import Iterable

import numpy as np
from numba import njit

from seqrank.features.counters.late_rows import first_to_see
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Requests
from seqrank.features.similarity.tastes import Tastes


def audience_sums(
    requests: Requests, cuts: Array, visible: Array, tastes: Tastes, changes: Iterable[Array]
) -> Array:
    """Returns a row for each candidate.

    A request sees the changes that happened before its `visible` time and arrived before its cut-off time.
    `changes` come from `SortedLog.counted_events`.
    """
    items, slots = np.unique(requests.item, return_inverse=True)
    order, parts = np.argsort(cuts, kind="stable"), [np.zeros((4, 0), np.int64)]
    visible, cuts = visible[order], cuts[order]
    for part in changes:
        item, time, known, weight, user = part[:, np.isin(part[0], items)]
        due = first_to_see(visible, cuts, time, known)
        found, rows = tastes.find(user)
        parts.append(np.stack([due[found], items.searchsorted(item[found]), rows, weight[found]]))
    every = np.hstack(parts)
    every = np.ascontiguousarray(every[:, np.argsort(every[0], kind="stable")])
    return _sums(order, requests.offsets, slots, len(items), every, tastes.rows)


@njit(cache=True, nogil=True)
def _sums(order: Array, offsets: Array, slots: Array, items: int, changes: Array, tastes: Array) -> Array:
    width, done = tastes.shape[1], 0
    sums, out = np.zeros((items, width)), np.empty((len(slots), width), np.float32)
    for turn, request in enumerate(order):
        while done < changes.shape[1] and changes[0, done] <= turn:
            slot, user, weight = changes[1, done], changes[2, done], changes[3, done]
            for k in range(width):
                sums[slot, k] += weight * tastes[user, k]
            done += 1
        for m in range(offsets[request], offsets[request + 1]):
            for k in range(width):
                out[m, k] = sums[slots[m], k]
    return out
