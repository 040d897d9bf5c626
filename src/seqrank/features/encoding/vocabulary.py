"""From raw values to a model's codes and numbers."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrank.core.documents import Document
from seqrank.core.schema import FieldKind
from seqrank.features.contract import MULTI_SLOTS, RESERVED, UNKNOWN, FieldSpec
from seqrank.features.data.arrays import Array

Owner = Literal["item", "user", "context"]
ITEM_ID, BEHAVIOR = "item_id", "behavior"

GRID, POWERS = 2**40, (0, 1, 2)


class FieldStats(NamedTuple):
    """What a field is fitted on, in whole numbers, so that the shards' tallies add up exactly.

    It counts each value. A numeric field sums each power of the signed logarithm, in steps of 1 / GRID.
    """

    kind: FieldKind
    counts: Counter[Any]


class Encoded(NamedTuple):
    codes: Array  # [rows, slots] int64
    numbers: Array  # [rows, 2 x numeric fields] float32: the scaled value, and whether there is one

    def take(self, rows: Array) -> Encoded:
        return Encoded(self.codes[rows], self.numbers[rows])


class Vocabulary(Document):
    """The raw values of each field, in the order of their codes. Fields are named like `item.brand`."""

    FILE: ClassVar[str] = "vocabulary.json"

    values: dict[str, list[str]] = {}

    @cached_property
    def _index(self) -> dict[str, dict[str | None, int]]:
        return {}  # each field's is made when it is first needed, which that of the item ids may never be

    def codes(self, name: str, values: Sequence[str | None]) -> Array:
        if (index := self._index.get(name)) is None:
            index = self._index[name] = {
                value: code for code, value in enumerate(self.values[name], RESERVED)
            }
        return np.array([index.get(value, UNKNOWN) for value in values], np.int64)

    def encode(
        self, owner: Owner, fields: Sequence[FieldSpec], columns: Mapping[str, Sequence[Any]], rows: int
    ) -> Encoded:
        """A column that is absent is unknown in every row."""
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
        """The given rows of a table; each distinct one is encoded once."""
        if not fields:
            return self.encode(owner, fields, {}, len(rows))
        distinct, inverse = np.unique(rows, return_inverse=True)
        names = [field.name for field in fields if kinds(table).get(field.name) == field.kind]
        columns = {name: table[name].take(distinct).to_pylist() for name in names}
        return self.encode(owner, fields, columns, len(distinct)).take(inverse)

    def learn(
        self, owner: Owner, tallies: Mapping[str, FieldStats], most: int, least: int = 1
    ) -> tuple[FieldSpec, ...]:
        """Values that were tallied fewer than `least` times are unknown to the model."""
        fields = []
        for name, (kind, counts) in sorted(tallies.items()):
            if kind == "numeric":
                count, total, squares = (counts[power] for power in POWERS)
                mean = total / max(count, 1) / GRID
                scale = math.sqrt(count * squares - total**2) / max(count, 1) / GRID
                fields.append(FieldSpec(name=name, kind=kind, mean=mean, scale=scale if scale > 1e-9 else 1))
                continue
            values = frequent(pa.array(counts, pa.string()), np.array([*counts.values()], int), least, most)
            self.values[f"{owner}.{name}"] = values
            fields.append(FieldSpec(name=name, kind=kind, size=len(values) + RESERVED))
        return tuple(fields)


def tally(table: pa.Table, rows: Array, owners: Array | None = None) -> dict[str, FieldStats]:
    """Of every column that models read, on the given rows. With `owners`, a value counts once for each."""
    tallies = {}
    for name, kind in kinds(table).items():
        if kind == "vector":
            continue
        column = table[name].take(rows).combine_chunks()
        places = pc.list_parent_indices(column).to_numpy() if kind == "multi" else slice(None)
        column = pc.list_flatten(column) if kind == "multi" else column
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
        tallies[name] = FieldStats(kind, Counter(found))
    return tallies


def add_tallies(ours: dict[str, FieldStats], theirs: Mapping[str, FieldStats]) -> dict[str, FieldStats]:
    """Into the first. Both are of the same columns."""
    for name, each in theirs.items():
        ours[name].counts.update(each.counts)
    return ours


def frequent(values: pa.Array | pa.ChunkedArray, counts: Array, least: int, most: int) -> list[str]:
    """The most frequent values first, with ties in text order."""
    table = pa.table({"value": values, "count": counts}).filter(counts >= least)
    return list(table.sort_by([("count", "descending"), ("value", "ascending")])["value"][:most].to_pylist())


def kinds(table: pa.Table) -> dict[str, FieldKind]:
    def kind(of: pa.DataType) -> FieldKind:
        if pa.types.is_nested(of):
            return "vector" if pa.types.is_floating(of.value_type) else "multi"
        return "numeric" if pa.types.is_floating(of) else "categorical"

    return {column.name: kind(column.type) for column in table.schema}


def _signed_log(values: Array) -> Array:
    return np.sign(values) * np.log1p(np.abs(values))
