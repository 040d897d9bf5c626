"""Saves and memory-maps dataclasses of arrays, and has helpers for jagged arrays and sorting."""

import dataclasses
import typing
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from seqrank.core.storage.folder import Folder

Array = NDArray[Any]


def save(record: Any, folder: Path, prefix: str = "") -> None:
    """Writes a dataclass to a flat folder, with one file for each array or Arrow table."""
    folder.mkdir(parents=True, exist_ok=True)
    for field in dataclasses.fields(record):
        value, name = getattr(record, field.name), prefix + _file_name(field)
        if dataclasses.is_dataclass(value):
            save(value, folder, f"{name}.")
        elif isinstance(value, pa.Table):
            write_table(value, folder / f"{name}.arrow")
        else:
            np.save(folder / f"{name}.npy", value, allow_pickle=False)


def _file_name(field: dataclasses.Field[Any]) -> str:
    """Returns the name of a field's files: "stored_as" in its metadata, or else the field's name."""
    return field.metadata.get("stored_as", field.name)


def store(record: Any, folder: Folder) -> None:
    """Like `save`, for a folder that may be remote."""
    with folder.writable_dir() as path:
        save(record, path)


def load[T](kind: type[T], folder: Path | Folder, prefix: str = "", **given: Any) -> T:
    """Loads a dataclass that `save` wrote.

    Arrays are memory-mapped copy-on-write: processes share their pages, and changes stay private.

    `prefix`, such as "events.", picks one part of a larger record. Only its files are downloaded. Fields that
    are `given` are not read. One with "optional" in its metadata keeps its default if its files are absent.
    """
    file = folder.local if isinstance(folder, Folder) else folder.joinpath
    values: dict[str, Any] = {}
    fields = {each.name: each for each in dataclasses.fields(typing.cast(Any, kind))}
    for field, hint in typing.get_type_hints(kind).items():
        name = prefix + _file_name(fields[field])
        if field in given:
            values[field] = given[field]
        elif fields[field].metadata.get("optional") and not _holds(folder, name):
            continue
        elif dataclasses.is_dataclass(hint):
            values[field] = load(typing.cast(type, hint), folder, f"{name}.")
        elif hint is pa.Table:
            values[field] = read_table(file(f"{name}.arrow"))
        else:
            array = np.asarray(np.load(file(f"{name}.npy"), mmap_mode="c"))
            values[field] = int(array) if hint is int else array
    return kind(**values)


def _holds(folder: Path | Folder, name: str) -> bool:
    names = folder.names() if isinstance(folder, Folder) else [each.name for each in folder.iterdir()]
    return any(each.startswith(f"{name}.") for each in names)


def read[T](kind: type[T], folder: Path | Folder) -> T:
    """Like `load`, but copies into memory, since each memory-mapped array keeps a file open."""
    return deepcopy(load(kind, folder))


def write_table(table: pa.Table, path: Path) -> None:
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def read_table(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(starts: Array, lengths: Array) -> Array:
    """Returns the concatenation of `range(start, start + length)` for each start and length."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + lengths, lengths)


def grown(array: Array, size: int, fill: float = 0) -> Array:
    """Returns the array with at least `size` rows. It over-allocates, so that appending stays cheap."""
    if size <= len(array):
        return array
    room = np.full((size - len(array) + len(array) // 8, *array.shape[1:]), fill, array.dtype)
    return np.concatenate([array, room])


@njit(cache=True, nogil=True)
def grouped(group: Array, groups: int) -> tuple[Array, Array]:
    """Sorts by group with a stable counting sort, and leaves out the group -1.

    Returns the sorted positions, and each group's offset in them.
    """
    offsets = np.zeros(groups + 1, np.int64)
    for each in group:
        offsets[each + 1] += each >= 0
    offsets = np.cumsum(offsets)
    free, positions = offsets.copy(), np.empty(offsets[-1], np.int32)
    for position, each in enumerate(group):
        if each >= 0:
            positions[free[each]] = position
            free[each] += 1
    return positions, offsets


def ordered(time: Array, key: Array) -> Array:
    """Returns `np.lexsort((key, time))`, but is much faster when the times come in sorted runs."""
    order = np.argsort(time, kind="stable")
    _break_ties(order, time[order], key[order])
    return order


@njit(cache=True, nogil=True)
def _break_ties(order: Array, time: Array, key: Array) -> None:
    start, is_sorted = 0, True
    for stop in range(1, len(order) + 1):
        if stop < len(order) and time[stop] == time[start]:
            is_sorted = is_sorted and key[stop - 1] <= key[stop]
            continue
        if not is_sorted:
            tied = order[start:stop].copy()
            # A loop, since assigning an array to a slice takes Numba seconds to compile.
            for place, source in enumerate(np.argsort(key[start:stop], kind="mergesort")):
                order[start + place] = tied[source]
        start, is_sorted = stop, True


def even_edges(weights: Array, size: float) -> Array:
    """Returns the indices at which to split `weights` into runs that each sum to about `size`."""
    before = np.cumsum(weights) - weights
    return np.flatnonzero(np.diff(before // size)) + 1
