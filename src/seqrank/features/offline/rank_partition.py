"""The unit in which a training process reads a dataset: one shard's windows and the data that they need."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from seqrank.core.clock import MAX_TIME
from seqrank.features.data import arrays, shard_slices
from seqrank.features.data.shard_slices import Reach
from seqrank.features.data.tables import Shard
from seqrank.features.offline.sorted_log import SortedLog
from seqrank.features.offline.splits import NAMES, Window, Windows


@dataclass(frozen=True)
class RankPartition:
    """A shard's windows and the user data that they need. Its size does not grow with the log's length."""

    shard: Shard
    windows: Windows

    @classmethod
    def store(
        cls, log: SortedLog, shard: int, windows: Windows, history: int, lag: int, exposures: Reach
    ) -> None:
        arrays.store(windows, log.folder / f"windows/{shard}")
        if len(log.shards) > 1:
            arrays.store(cls.cut(log, shard, history, lag, exposures), log.folder / f"parts/{shard}")

    @classmethod
    def load(cls, log: SortedLog, shard: int) -> RankPartition:
        """Loads a shard's stored partition. A log with a single shard is memory-mapped whole instead."""
        return (
            arrays.read(RankPartition, log.folder / f"parts/{shard}")
            if len(log.shards) > 1
            else _whole(log, shard)
        )

    @classmethod
    def cut(cls, log: SortedLog, shard: int, history: int, lag: int, exposures: Reach) -> RankPartition:
        """Slices a shard down to what its windows need. Users' numbers do not depend on `history`."""
        whole = _whole(log, shard)
        requests = Window.join([getattr(whole.windows, name) for name in NAMES])
        since = np.full(len(whole.shard.users), MAX_TIME)
        np.minimum.at(since, requests.user, np.minimum(requests.time - lag, whole.windows.gate_from))
        users, shown = np.flatnonzero(since < MAX_TIME), log.extent.has_exposures
        impressions = np.unique(requests.index) if shown else users[:0]
        cut, events = shard_slices.slice_shard(
            whole.shard, users, Reach(since[users], history), exposures, impressions
        )

        def renumbered(window: Window) -> Window:
            index = np.searchsorted(impressions if shown else events, window.index)
            return replace(window, index=index, user=np.searchsorted(users, window.user).astype(np.int32))

        return cls(cut, deepcopy(whole.windows.each(renumbered)))  # so that no file stays open

    @classmethod
    def join(cls, parts: Sequence[RankPartition], of_impressions: bool) -> RankPartition:
        if len(parts) == 1:
            return parts[0]
        moved, users, rows = [], 0, 0
        for part in parts:
            moved.append(part.windows.each(partial(_moved, users, rows)))
            users += len(part.shard.users)
            rows += len(part.shard.impressions if of_impressions else part.shard.events.time)
        joined: dict[str, Any] = {
            name: Window.join([getattr(each, name) for each in moved]) for name in NAMES
        }
        windows = replace(moved[0], **joined).each(Window.in_order)
        return cls(shard_slices.join([part.shard for part in parts]), windows)


def _whole(log: SortedLog, shard: int) -> RankPartition:
    return RankPartition(log.shard(shard), arrays.load(Windows, log.folder / f"windows/{shard}"))


def _moved(users: int, rows: int, window: Window) -> Window:
    return replace(window, user=window.user + users, index=window.index + rows)
