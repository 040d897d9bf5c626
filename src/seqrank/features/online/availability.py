"""Which items may be ranked, and which may be recommended."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqrank.core.schema import SEPARATOR
from seqrank.features.data.arrays import Array, grown
from seqrank.features.data.id_index import IdIndex
from seqrank.features.online.stream_bootstrap import ParsingRules, StreamBootstrap


class Availability:
    """Tracks which items are unavailable, and which may be recommended.

    With a catalogue, only the items in it are recommended. Without one, an item needs rows from two users.
    """

    def __init__(self, rules: ParsingRules, bootstrap: StreamBootstrap, ids: IdIndex) -> None:
        self.unavailable, self._ids, self._is_open = set(rules.unavailable), ids, not rules.has_catalogue
        self._recommendable = (
            np.ones(len(ids), bool) if rules.from_format_1 else np.array(bootstrap.recommendable)
        )
        self._recommendable[ids.starting_with(SEPARATOR)] = False  # placeholders for events without an item
        self._off_sale = np.zeros(0, bool)
        self._set_off_sale(rules.unavailable, True)
        self._marked_at: dict[str, int] = {}
        self._first_user: dict[int, str] = {}

    @property
    def recommendable(self) -> Array:
        """[items] whether each item may be recommended, regardless of `unavailable`."""
        self._recommendable = grown(self._recommendable, len(self._ids))
        return self._recommendable

    def offered(self) -> Array:
        """Returns a new [items] mask of those that may be recommended, and are available."""
        self._off_sale = grown(self._off_sale, size := len(self._ids))
        return self.recommendable[:size] & ~self._off_sale[:size]

    def add(self, item_ids: Sequence[str]) -> None:
        numbers = self._ids.numbers(item_ids, add_unknown=True)
        self.recommendable[numbers] = True

    def mark(self, offset: int, rows: Sequence[Mapping[str, Any]]) -> None:
        """Applies the rows' `available` flags. For each item, the highest journal `offset` wins.

        Rows may therefore arrive twice, and in any order.
        """
        self.add([row["item_id"] for row in rows])
        for row in rows:
            if offset >= self._marked_at.get(item_id := row["item_id"], 0):
                self._marked_at[item_id] = offset
                (self.unavailable.discard if row["available"] else self.unavailable.add)(item_id)
        item_ids = [row["item_id"] for row in rows]
        self._set_off_sale(item_ids, [item_id in self.unavailable for item_id in item_ids])

    def touch(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Records events or impressions. Without a catalogue, a second user makes an item recommendable."""
        if self._is_open:
            numbers = self._ids.numbers([row["item_id"] for row in rows], add_unknown=True)
            for place in np.flatnonzero(~self.recommendable[numbers]).tolist():
                item, user_id = int(numbers[place]), rows[place]["user_id"]
                if not rows[place]["item_id"].startswith(SEPARATOR):
                    self._recommendable[item] |= self._first_user.setdefault(item, user_id) != user_id

    def _set_off_sale(self, item_ids: Sequence[str], flags: bool | list[bool]) -> None:
        numbers = self._ids.numbers(item_ids, add_unknown=True)
        self._off_sale = grown(self._off_sale, len(self._ids))
        self._off_sale[numbers] = flags
