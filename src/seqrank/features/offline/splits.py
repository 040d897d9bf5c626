"""Finds a log's requests, and splits them by time into the training, validation and gate windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from operator import add
from typing import Any

import numpy as np
from numba import njit

from seqrank.core import clock
from seqrank.core.clock import MAX_TIME, MIN_TIME
from seqrank.core.config.features import RequestsConfig
from seqrank.core.errors import InputError
from seqrank.core.executor import Executor
from seqrank.core.storage.folder import Folder
from seqrank.features.data import arrays
from seqrank.features.data.arrays import Array, ordered
from seqrank.features.offline.sorted_log import SortedLog

NAMES = ("training", "validation", "catch_up", "gate")


@dataclass(frozen=True)
class Window:
    """Requests in order of time and key. `index` is a row of the events, or of the impressions if any."""

    index: Array
    user: Array
    time: Array
    key: Array

    @classmethod
    def join(cls, windows: Sequence[Window]) -> Window:
        return cls(*map(np.concatenate, zip(*(vars(each).values() for each in windows), strict=True)))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: Array | slice) -> Window:
        return Window(self.index[which], self.user[which], self.time[which], self.key[which])

    def between(self, start: int, stop: int) -> Window:
        return self[slice(*np.searchsorted(self.time, [start, stop]))]

    def in_order(self) -> Window:
        return self[ordered(self.time, self.key)]


@dataclass(frozen=True)
class Windows:
    training: Window
    validation: Window
    catch_up: Window  # the validation period with training's per-user limit, for a final pass
    gate: Window
    validation_from: int
    gate_from: int

    def each(self, change: Callable[[Window], Window]) -> Windows:
        changed: dict[str, Any] = {name: change(getattr(self, name)) for name in NAMES}
        return replace(self, **changed)


@dataclass(frozen=True)
class Split:
    """Where the windows of the whole log start."""

    requests: Folder  # of each shard
    config: RequestsConfig
    training_from: tuple[int, int]  # a time and a key
    validation_from: int
    gate_from: int

    def windows(self, shard: int) -> Windows:
        requests = arrays.load(Window, self.requests / str(shard))
        config, (time, key) = self.config, self.training_from
        training = _newest(requests, time, self.validation_from, config.max_per_user)
        validation = partial(_newest, requests, self.validation_from, self.gate_from)
        return Windows(
            training[(training.time > time) | (training.key >= key)],
            validation(config.window_per_user),
            validation(config.max_per_user),
            _newest(requests, self.gate_from, MAX_TIME, config.window_per_user),
            self.validation_from,
            self.gate_from,
        ).each(Window.in_order)


def split(executor: Executor, log: SortedLog, config: RequestsConfig, scratch: Folder) -> tuple[Split, Array]:
    """Chooses where the windows start, and returns that with the time of every training request.

    Each shard reports only its newest requests, so memory does not grow with the log.
    """
    executor.run(lambda shard: arrays.store(_requests(log, config, shard), scratch / str(shard)), log.shards)
    most_users = config.window_users

    def count(start: int, stop: int) -> int:
        return executor.map_reduce(
            partial(_count, scratch, (start, stop, config.max_per_user)), log.shards, add
        )

    def newest(most: int, start: int, stop: int, per_user: int) -> Array:
        own = partial(_times_and_keys, scratch, (start, stop, per_user), most)
        return executor.map_reduce(own, log.shards, partial(_last, most))

    usable = count(MIN_TIME, MAX_TIME)
    max_requests = max(usable // 10, 1)

    def window_start(fixed: datetime | None, stop: int) -> int:
        """Returns the start of the shortest window that ends at `stop` and has enough users with both labels.

        The window holds at most `max_requests`, unless one timestamp alone has more.
        """
        if fixed:
            return clock.from_datetime(fixed)
        own = partial(_both_labels_since, log, scratch, stop, most_users)
        starts = executor.map_reduce(own, log.shards, partial(_last, most_users))[0]
        since = starts[0] if len(starts) == most_users else MIN_TIME
        # One busy user must not fill the window.
        times = newest(max_requests + 1, since, stop, max(config.window_per_user, max_requests // 10))[0]
        if len(times) <= max_requests:
            return int(times[0]) if len(times) else MAX_TIME
        # A timestamp is never split: if taking all of one is too much, start at the next.
        return int(times[min(np.searchsorted(times, times[0], side="right"), max_requests)])

    gate_from = window_start(config.gate_from, MAX_TIME)
    validation_from = window_start(config.validation_from, gate_from)
    times, keys = newest(config.max_training, MIN_TIME, validation_from, config.max_per_user)
    sizes = len(times), count(validation_from, gate_from), count(gate_from, MAX_TIME)
    for name, size in zip(("training", "validation", "gate"), sizes, strict=True):
        if not size:
            raise InputError(
                f"The {name} window is empty: the log has {usable:,} usable requests, which must split by "
                "time into three. Without impressions, a request is a target event on an item that had an "
                "earlier event."
            )
    return Split(scratch, config, (int(times[0]), int(keys[0])), validation_from, gate_from), times


def _requests(log: SortedLog, config: RequestsConfig, shard: int) -> Window:
    """Returns all of a shard's requests, sorted by user and then by time."""
    timeline = log.timeline(shard)
    if log.extent.has_exposures:
        shown = timeline.impressions
        return Window(np.arange(len(shown)), shown.user, shown.time, timeline.impression_keys)
    events, first_seen = timeline.events, np.where(timeline.anonymous, MAX_TIME, timeline.first_seen)
    item = events.own_item
    eligible = (item >= 0) & (first_seen[item] < events.time) & (events.time <= log.extent.labelled_until)
    if not config.repeats:
        eligible &= _is_first(events.offsets, item, events.time, len(first_seen))
    names, targets = timeline.behaviors["name"].to_pylist(), config.target_behaviors
    is_target = ~np.isin(names, log.extent.history_only) if targets is None else np.isin(names, targets)
    eligible &= is_target[events.behavior]
    index = np.flatnonzero(eligible)
    return Window(index, events.users()[index], events.time[index], events.key[index])


def _newest(requests: Window, start: int, stop: int, per_user: int) -> Window:
    """Returns each user's newest requests in a time range. `requests` must be sorted by user."""
    return requests[_newest_rows(requests.user, requests.time, start, stop, per_user)]


def _count(requests: Folder, limits: tuple[int, int, int], shard: int) -> int:
    own = arrays.load(Window, requests / str(shard))
    return len(_newest_rows(own.user, own.time, *limits))


def _times_and_keys(requests: Folder, limits: tuple[int, int, int], most: int, shard: int) -> Array:
    own = arrays.load(Window, requests / str(shard))
    rows = _newest_rows(own.user, own.time, *limits)
    return _last(most, np.stack([own.time[rows], own.key[rows]]))


def _both_labels_since(log: SortedLog, requests: Folder, stop: int, most: int, shard: int) -> Array:
    """Returns, for the `most` newest users, the latest start of a window in which they have both labels.

    Only such users have an AUC. With sampled negatives, every request has both.
    """
    own = arrays.load(Window, requests / str(shard))
    if not log.extent.has_exposures or not len(own):
        return _times_and_keys(requests, (MIN_TIME, stop, 1), most, shard)
    shown = log.shard(shard).impressions
    clicks = np.add.reduceat(shown.label, shown.offsets[:-1], dtype=np.int64)
    clicked, skipped = (_newest(own[has], MIN_TIME, stop, 1) for has in (clicks > 0, clicks < shown.sizes))
    _, left, right = np.intersect1d(clicked.user, skipped.user, assume_unique=True, return_indices=True)
    return _last(most, np.stack([np.minimum(clicked.time[left], skipped.time[right]), clicked.key[left]]))


def _last(most: int, *parts: Array) -> Array:
    """Returns the `most` newest columns of the [2, requests] arrays of times and keys, in order."""
    both = np.concatenate(parts, axis=1)
    if both.shape[1] > most:
        both = both[:, both[0] >= np.partition(both[0], -most)[-most]]
    return both[:, ordered(*both)[-most:]]


@njit(cache=True, nogil=True)
def _newest_rows(user: Array, time: Array, start: int, stop: int, most: int) -> Array:
    rows, first, taken = np.empty(len(user), np.int64), len(user), 0
    for i in range(len(user) - 1, -1, -1):
        if i + 1 < len(user) and user[i] != user[i + 1]:
            taken = 0
        if start <= time[i] < stop and taken < most:
            first, taken = first - 1, taken + 1
            rows[first] = i
    return rows[first:]


@njit(cache=True, nogil=True)
def _is_first(offsets: Array, item: Array, time: Array, items: int) -> Array:
    """Returns, for each event, whether the user has no strictly earlier event on its item."""
    is_first = np.zeros(len(item), np.bool_)
    last_user, first_time = np.full(items, -1, np.int64), np.zeros(items, np.int64)
    for user in range(len(offsets) - 1):
        for i in range(offsets[user], offsets[user + 1]):
            if item[i] < 0:
                continue
            if last_user[item[i]] != user:
                last_user[item[i]], first_time[item[i]] = user, time[i]
            is_first[i] = first_time[item[i]] == time[i]
    return is_first
