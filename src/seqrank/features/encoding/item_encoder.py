"""Encodes every version of every item for one model, and looks items up as of a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from seqrank.features.contract import RESERVED, UNKNOWN, Contract, FieldSpec
from seqrank.features.data.arrays import Array, grown
from seqrank.features.data.tables import Attributes, version_rows
from seqrank.features.encoding.content_encoder import Content, ContentEncoder
from seqrank.features.encoding.vocabulary import ITEM_ID, Encoded, Vocabulary

CHUNK_ROWS = 20_000  # versions encoded at a time, since they become Python objects meanwhile
_TYPES: dict[str, Any] = {"categorical": str, "multi": list | tuple, "numeric": int | float}


def columns_of(fields: Sequence[FieldSpec], rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Turns rows into columns. A value of the wrong type for its field becomes None, as in training."""
    given = ((field, (row.get(field.name) for row in rows)) for field in fields)
    return {
        field.name: [each if isinstance(each, _TYPES[field.kind]) else None for each in values]
        for field, values in given
    }


class ItemEncoder:
    def __init__(self, contract: Contract, vocabulary: Vocabulary, items: Attributes) -> None:
        self._fields, self._vocabulary = contract.item_fields, vocabulary
        # Text and vectors are encoded when they are asked for, from the shared table or from a later version.
        self.content_encoder, self._table = ContentEncoder(contract, vocabulary), items.values
        self._has_content, self._published = bool(contract.content_of("item")), len(items.previous)
        self._added: list[Mapping[str, Any]] = []
        listed = items.ids["id"]
        known = pc.index_in(listed, pa.array(vocabulary.values[ITEM_ID], listed.type))
        # The last id code stays UNKNOWN, for unknown items.
        self._ids = np.append(known.fill_null(UNKNOWN - RESERVED).to_numpy() + RESERVED, UNKNOWN).astype(
            np.int32
        )
        self._newest, self._previous = items.newest.copy(), items.previous
        self._valid_from, self._rows = (
            items.valid_from,
            len(items.previous),
        )  # copied by `grown` before any write
        codes, numbers = self.encode([])
        self._codes = np.empty((self._rows, codes.shape[1]), np.int32)
        self._numbers = np.empty((self._rows, numbers.shape[1]), np.float32)
        for rows in np.array_split(np.arange(self._rows), self._rows // CHUNK_ROWS + 1):
            self._codes[rows], self._numbers[rows] = vocabulary.encode_table(
                "item", self._fields, items.values, rows
            )

    def lookup(self, items: Array, before: Array) -> Encoded:
        """Returns each item's encoding as of its time. Column 0 of the codes is the item id's."""
        rows = version_rows(self._newest, self._previous, self._valid_from, items, before)
        ids = self._ids[np.minimum(items, len(self._ids) - 1)]
        codes = np.column_stack([ids, self._codes.take(rows, axis=0)])
        return Encoded(codes.astype(np.int64), self._numbers.take(rows, axis=0))

    def content(
        self, items: Array, before: Array, described: Mapping[int, Mapping[str, Any]] | None = None
    ) -> Content:
        """Returns each item's text and vectors as of its time. `described` replaces those at some places."""
        if not self._has_content:
            return {}
        rows = version_rows(self._newest, self._previous, self._valid_from, items, before)
        added = np.flatnonzero(rows >= self._published).tolist()
        raw = {place: self._added[rows[place] - self._published] for place in added} | dict(described or {})
        rows[added] = 0
        content = self.content_encoder.encode_table("item", self._table, rows)
        for name, own in self.content_encoder.encode("item", [*raw.values()]).items() if raw else ():
            for whole, part in zip(content[name], own, strict=True):
                whole[[*raw]] = part
        return content

    def encode(self, attributes: Sequence[Mapping[str, Any]]) -> Encoded:
        return self._vocabulary.encode(
            "item", self._fields, columns_of(self._fields, attributes), len(attributes)
        )

    def add_versions(self, versions: Sequence[tuple[int, int, Mapping[str, Any]]]) -> None:
        """Adds (item, valid from, attributes) versions. Of two with the same time, the later added wins."""
        items, times, attributes = zip(*versions, strict=True)
        first, self._rows = self._rows, self._rows + len(versions)
        self._newest = grown(self._newest, max(items) + 1)
        self._previous, self._valid_from, self._codes, self._numbers = (
            grown(array, self._rows)
            for array in (self._previous, self._valid_from, self._codes, self._numbers)
        )
        self._codes[first : self._rows], self._numbers[first : self._rows] = self.encode(attributes)
        self._valid_from[first : self._rows] = times
        self._added += attributes
        _link(self._newest, self._previous, self._valid_from, np.array(items, np.int64), first)

    def has_version(self, items: Array, before: Array) -> Array:
        """Returns whether each item has any version before its time."""
        return version_rows(self._newest, self._previous, self._valid_from, items, before) > 0


@njit(cache=True, nogil=True)
def _link(newest: Array, previous: Array, valid_from: Array, items: Array, first: int) -> None:
    """Inserts the rows from `first` on into their items' linked lists of versions, newest first."""
    for place, item in enumerate(items):
        row, links, at = first + place, newest, item
        while links[at] > 0 and valid_from[links[at]] > valid_from[row]:
            links, at = previous, np.int64(links[at])
        previous[row], links[at] = links[at], row
