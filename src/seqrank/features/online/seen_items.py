"""Every item that each user has had an event on, however long ago. `exclude_seen` reads it."""

from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from seqrank.core.schema import user_key
from seqrank.features.data.arrays import Array, offsets_of, spans
from seqrank.features.data.id_index import IdIndex
from seqrank.features.offline.sorted_log import SortedLog


@dataclass(frozen=True)
class LoggedItems:
    """The distinct pairs of an item and a behaviour in each user's logged events."""

    users: Array  # their `user_key`, sorted
    starts: Array  # [users] into the pairs
    lengths: Array  # [users]
    item: Array  # [pairs] int32
    behavior: Array  # [pairs] a row of `behaviors`
    behaviors: pa.Table  # one column, "name"

    @classmethod
    def none(cls) -> Self:
        empty = np.zeros(0, np.int64)
        return cls(empty, empty, empty, empty, empty, pa.table({"name": pa.array([], pa.string())}))

    @classmethod
    def of(cls, log: SortedLog) -> Self:
        items, behaviors, parts = len(log.site.items), log.site.behaviors.num_rows, []
        for shard in map(log.shard, log.shards):
            events, keys = shard.events, shard.user_keys.key
            codes = np.sort(
                (events.users().astype(np.int64) * items + events.item) * behaviors + events.behavior
            )
            rest, behavior = np.divmod(codes[np.diff(codes, prepend=-1) > 0], behaviors)
            user, item = np.divmod(rest, items)
            pairs = item.astype(np.int32), behavior.astype(np.min_scalar_type(behaviors))
            parts.append((keys, np.bincount(user, minlength=len(keys)), *pairs))
        users, lengths, item, behavior = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(users)
        return cls(
            users[order], offsets_of(lengths)[order], lengths[order], item, behavior, log.site.behaviors
        )

    def without(self, keys: Array) -> LoggedItems:
        """Returns a copy that holds nothing of these users."""
        kept = ~np.isin(self.users, keys)
        rows, lengths = spans(self.starts[kept], self.lengths[kept]), self.lengths[kept]
        pairs = self.item[rows], self.behavior[rows]
        return LoggedItems(self.users[kept], offsets_of(lengths)[:-1], lengths, *pairs, self.behaviors)

    def rows(self, key: int) -> slice:
        place = self.users.searchsorted(key)
        if place == len(self.users) or self.users[place] != key:
            return slice(0)
        return slice(self.starts[place], self.starts[place] + self.lengths[place])


class SeenItems:
    """The logged pairs, which workers map into memory, and those of the live events."""

    def __init__(self, logged: LoggedItems, behaviors: Iterable[str], ids: IdIndex) -> None:
        self._logged, self._ids = logged, ids
        names = dict.fromkeys([*logged.behaviors["name"].to_pylist(), *behaviors])
        self.behaviors = {name: code for code, name in enumerate(names)}  # of the log and the live events
        self._live: dict[str, array[int]] = {}  # by user, each item followed by its behaviour

    def add(self, events: Sequence[Mapping[str, Any]]) -> None:
        items = self._ids.numbers([event["item_id"] for event in events], add_unknown=True).tolist()
        for event, item in zip(events, items, strict=True):
            behavior = self.behaviors.setdefault(event["behavior"], len(self.behaviors))
            self._live.setdefault(event["user_id"], array("i")).extend((item, behavior))

    def live_users(self) -> list[str]:
        return list(self._live)

    def of_user(self, user_id: str, behaviors: Collection[str] | None = None) -> Array:
        """Returns the items of the user's events, or of those with these behaviours. They may repeat."""
        rows, live = self._logged.rows(user_key(user_id)), np.array(self._live.get(user_id, ()), np.int32)
        items = np.concatenate([self._logged.item[rows], live[::2]])
        if behaviors is None:
            return items
        codes = [self.behaviors[name] for name in behaviors if name in self.behaviors]
        return items[np.isin(np.concatenate([self._logged.behavior[rows], live[1::2]]), codes)]
