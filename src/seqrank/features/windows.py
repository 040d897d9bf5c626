"""Which requests a log holds, and their split by time into training, validation and the gate."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from seqrank.core import clock
from seqrank.core.config.features import RequestsConfig
from seqrank.core.errors import InputError
from seqrank.features.arrays import Array
from seqrank.features.timeline import Timeline


@dataclass(frozen=True)
class Window:
    """Requests in time order. `index` is a row of the events, or of the impressions where there are any."""

    index: Array
    user: Array
    time: Array

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: Array | slice) -> "Window":
        return Window(self.index[which], self.user[which], self.time[which])

    def between(self, start: int, stop: int) -> "Window":
        return self[slice(*np.searchsorted(self.time, [start, stop]))]

    def newest_per_user(self, most: int) -> "Window":
        return self[self.later_by_user() < most]

    def later_by_user(self) -> Array:
        """How many later requests each request's user has."""
        order = np.argsort(self.user, kind="stable")
        later = np.empty(len(self), np.int64)
        later[order] = np.cumsum(np.bincount(self.user))[self.user[order]] - 1 - np.arange(len(self))
        return later


@dataclass(frozen=True)
class Windows:
    training: Window
    validation: Window
    catch_up: Window  # the validation stretch with training's limits, for a last pass
    gate: Window
    validation_from: int
    gate_from: int


def split(timeline: Timeline, config: RequestsConfig) -> Windows:
    requests = _requests(timeline, config)
    tenth = len(requests.newest_per_user(config.max_per_user)) // 10

    def start(fixed: datetime | None, stop: int) -> int:
        if fixed:
            return clock.from_datetime(fixed)
        # One busy user must not use up the window's room.
        counted = requests.between(clock.DAWN, stop).newest_per_user(max(config.window_per_user, tenth // 10))
        return _window_start(counted, tenth, config.window_users)

    gate_from = start(config.gate_from, clock.NEVER)
    validation_from = start(config.validation_from, gate_from)
    training = requests.between(clock.DAWN, validation_from).newest_per_user(config.max_per_user)
    validation = requests.between(validation_from, gate_from)
    windows = Windows(
        training[-config.max_training :],
        validation.newest_per_user(config.window_per_user),
        validation.newest_per_user(config.max_per_user),
        requests.between(gate_from, clock.NEVER).newest_per_user(config.window_per_user),
        validation_from,
        gate_from,
    )
    for name in ("training", "validation", "gate"):
        if not len(getattr(windows, name)):
            raise InputError(
                f"The {name} window is empty: the log has {len(requests):,} usable requests at "
                f"{len(np.unique(requests.time)):,} distinct times, and must split by time into three. "
                "Without impressions, a request is a target event on an item that had an earlier event."
            )
    return windows


def _requests(timeline: Timeline, config: RequestsConfig) -> Window:
    if len(timeline.exposures.time):
        shown = timeline.impressions
        return Window(np.arange(len(shown)), shown.user, shown.time)
    events = timeline.events
    eligible = (timeline.touches.debuts()[events.item] < events.time) & ~timeline.anonymous[events.item]
    if not config.repeats:
        eligible &= timeline.touches.is_first
    if config.target_behaviors is not None:
        names = timeline.behaviors["name"].to_pylist()
        if missing := sorted(set(config.target_behaviors) - set(names)):
            raise InputError(f"requests.target_behaviors names {missing}, but the log has only {names}.")
        eligible &= np.isin(names, config.target_behaviors)[events.behavior]
    index = np.flatnonzero(eligible)
    index = index[np.argsort(events.time[index], kind="stable")]
    return Window(index, events.users()[index], events.time[index])


def _window_start(requests: Window, most: int, users: int) -> int:
    """Where the shortest closing stretch with enough users starts, within `most` requests if it can."""
    if not len(requests):
        return clock.NEVER
    time, earliest = requests.time, len(requests) - min(max(most, 1), len(requests))
    last_visits = np.flatnonzero(requests.later_by_user() == 0)
    start = time[max(last_visits[-users] if len(last_visits) >= users else 0, earliest)]
    # A timestamp is never split: if taking all of this one is too much, start at the next.
    if np.searchsorted(time, start) < earliest and start < time[-1]:
        start = time[np.searchsorted(time, start, side="right")]
    return int(start)
