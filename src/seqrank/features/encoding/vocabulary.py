"""Learns vocabularies and numeric scales, and encodes raw field values with them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from seqrank.core.documents import Document
from seqrank.core.schema import FieldKind
from seqrank.features.contract import MULTI_SLOTS, RESERVED, UNKNOWN, FieldSpec, Owner
from seqrank.features.data.arrays import Array
from seqrank.features.encoding.projection import Projection
from seqrank.features.encoding.words import word_lists

ITEM_ID, BEHAVIOR = "item_id", "behavior"

GRID, POWERS = 2**40, (0, 1, 2)


class FieldStats(NamedTuple):
    """The statistics that a field is fitted on. They are integers, so that shards add up exactly.

    `counts` counts each value of a categorical field, each word of a text, and each length of a vector. For a
    numeric field it holds the sums of the signed logarithm to the powers 0, 1 and 2, in units of 1 / GRID.
    """

    kind: FieldKind
    counts: Counter[Any]


class Encoded(NamedTuple):
    codes: Array  # [rows, slots] int64
    numbers: Array  # [rows, 2 x numeric fields] float32: the scaled value, and whether there is one

    def take(self, rows: Array | slice) -> Encoded:
        return Encoded(self.codes[rows], self.numbers[rows])


class Vocabulary(Document):
    """The raw values of each field, in the order of their codes. Fields are named like `item.brand`.

    A text field's values are the hashes of its words.
    """

    FILE: ClassVar[str] = "vocabulary.json"

    values: dict[str, list[str]] = {}
    projections: dict[str, Projection] = pydantic.Field({}, exclude_if=lambda projections: not projections)
    _folder: Path = Path()

    @classmethod
    def load(cls, folder: Path) -> Self:
        vocabulary = super().load(folder)
        vocabulary._folder = folder
        return vocabulary

    @property
    def folder(self) -> Path:
        """The dataset or bundle that it was loaded from, which also holds any sentence model."""
        return self._folder

    @cached_property
    def _index(self) -> dict[str, dict[str | None, int]]:
        return {}  # filled lazily by field, since the large one for item ids may never be needed

    def codes(self, name: str, values: Sequence[str | None]) -> Array:
        if (index := self._index.get(name)) is None:
            index = self._index[name] = {
                value: code for code, value in enumerate(self.values[name], RESERVED)
            }
        return np.array([index.get(value, UNKNOWN) for value in values], np.int64)

    def encode(
        self, owner: Owner, fields: Sequence[FieldSpec], columns: Mapping[str, Sequence[Any]], rows: int
    ) -> Encoded:
        """Encodes raw columns. A missing column is unknown in every row."""
        codes, numbers = [np.zeros((rows, 0), np.int64)], [np.zeros((rows, 0))]
        for field in fields:
            name, values = f"{owner}.{field.name}", columns.get(field.name) or [None] * rows
            if field.kind == "numeric":
                scaled = (_signed_log(np.array(values, np.float64)) - field.mean) / field.scale
                known = np.isfinite(scaled)
                numbers.append(np.stack([np.where(known, scaled.clip(-5, 5), 0), known], axis=1))
            elif field.kind == "categorical":
                codes.append(self.codes(name, values)[:, None])
            else:
                # Sorted, so that the order in which a file lists the values does not matter.
                kept = [sorted(set(each or ()) - {None})[:MULTI_SLOTS] or [None] for each in values]
                slots = np.zeros((rows, MULTI_SLOTS), np.int64)
                filled = np.arange(MULTI_SLOTS) < np.array([len(each) for each in kept], int)[:, None]
                slots[filled] = self.codes(name, [value for each in kept for value in each])
                codes.append(slots)
        return Encoded(np.concatenate(codes, axis=1), np.concatenate(numbers, axis=1).astype(np.float32))

    def encode_table(
        self, owner: Owner, fields: Sequence[FieldSpec], table: pa.Table, rows: Array
    ) -> Encoded:
        """Encodes the given rows of a table. Each distinct row is encoded once."""
        if not fields:
            return self.encode(owner, fields, {}, len(rows))
        distinct, inverse = np.unique(rows, return_inverse=True)
        names = [field.name for field in fields if kinds(table).get(field.name) == field.kind]
        columns = {name: table[name].take(distinct).to_pylist() for name in names}
        return self.encode(owner, fields, columns, len(distinct)).take(inverse)

    def learn(
        self, owner: Owner, stats: Mapping[str, FieldStats], max_values: int, min_count: int = 1
    ) -> tuple[FieldSpec, ...]:
        """Adds the fields' values to this vocabulary, and returns the fields' specs.

        A field keeps up to `max_values` values, of those that were counted at least `min_count` times.
        Text and vector fields are left to `ContentFitter`.
        """
        fields = []
        for name, (kind, counts) in sorted(stats.items()):
            if kind in ("text", "vector"):
                continue
            if kind == "numeric":
                count, total, squares = (counts[power] for power in POWERS)
                mean = total / max(count, 1) / GRID
                scale = math.sqrt(count * squares - total**2) / max(count, 1) / GRID
                fields.append(FieldSpec(name=name, kind=kind, mean=mean, scale=scale if scale > 1e-9 else 1))
                continue
            values = frequent(
                pa.array(counts, pa.string()), np.array([*counts.values()], int), min_count, max_values
            )
            self.values[f"{owner}.{name}"] = values
            fields.append(FieldSpec(name=name, kind=kind, size=len(values) + RESERVED))
        return tuple(fields)


def field_stats(table: pa.Table, rows: Array, owners: Array | None = None) -> dict[str, FieldStats]:
    """Returns the statistics of each column that models read, over the given rows.

    With `owners`, such as users, a value counts once for each owner.
    """
    stats = {}
    for name, kind in kinds(table).items():
        column = pc.list_value_length(table[name]) if kind == "vector" else table[name]
        column, listed = column.take(rows).combine_chunks(), kind in ("multi", "text")
        column = word_lists(column) if kind == "text" else column
        places = pc.list_parent_indices(column).to_numpy() if listed else slice(None)
        column = pc.list_flatten(column) if listed else column
        if owners is not None and kind != "numeric":
            pairs = pa.table({"owner": owners[places], "value": column})
            column = pairs.group_by(pairs.column_names, use_threads=False).aggregate([])["value"]
        counted = pc.value_counts(column.drop_null())
        values, counts = counted.field("values"), counted.field("counts").to_numpy()
        if kind == "numeric":
            logs = _signed_log(values.to_numpy())
            known = np.isfinite(logs)
            whole = np.round(logs[known] * GRID).astype(np.int64).astype(object)
            found = {power: int((whole**power * counts[known].astype(object)).sum()) for power in POWERS}
        else:
            found = dict(zip(values.to_pylist(), counts.tolist(), strict=True))
        stats[name] = FieldStats(kind, Counter(found))
    return stats


def add_field_stats(ours: dict[str, FieldStats], theirs: Mapping[str, FieldStats]) -> dict[str, FieldStats]:
    """Adds the second statistics into the first. Both must have the same fields."""
    for name, each in theirs.items():
        ours[name].counts.update(each.counts)
    return ours


def frequent(values: pa.Array | pa.ChunkedArray, counts: Array, min_count: int, max_values: int) -> list[str]:
    """Returns the most frequent values, most frequent first, with ties in text order."""
    table = pa.table({"value": values, "count": counts}).filter(counts >= min_count)
    return list(
        table.sort_by([("count", "descending"), ("value", "ascending")])["value"][:max_values].to_pylist()
    )


def kinds(table: pa.Table) -> dict[str, FieldKind]:
    """Returns each column's kind. Text is stored as `large_string`, which tells it from a category."""

    def kind(of: pa.DataType) -> FieldKind:
        if pa.types.is_large_string(of):
            return "text"
        if pa.types.is_nested(of):
            return "vector" if pa.types.is_floating(of.value_type) else "multi"
        return "numeric" if pa.types.is_floating(of) else "categorical"

    return {column.name: kind(column.type) for column in table.schema}


def _signed_log(values: Array) -> Array:
    return np.sign(values) * np.log1p(np.abs(values))
