"""Dataclasses of arrays on disk, read back memory-mapped, and jagged indexing."""

import dataclasses
import typing
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")


def save(record: Any, folder: Path, prefix: str = "") -> None:
    """One file per array or Arrow table, in a flat folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for field in dataclasses.fields(record):
        value, name = getattr(record, field.name), prefix + field.name
        if dataclasses.is_dataclass(value):
            save(value, folder, f"{name}.")
        elif isinstance(value, pa.Table):
            with pa.ipc.new_file(folder / f"{name}.arrow", value.schema) as writer:
                writer.write_table(value)
        else:
            np.save(folder / f"{name}.npy", value, allow_pickle=False)


def load(kind: type[T], folder: Path, prefix: str = "") -> T:
    """Arrays are mapped copy-on-write: processes share their pages, and changes stay private."""
    values: dict[str, Any] = {}
    for field, hint in typing.get_type_hints(kind).items():
        name = prefix + field
        if dataclasses.is_dataclass(hint):
            values[field] = load(typing.cast(type, hint), folder, f"{name}.")
        elif hint is pa.Table:
            values[field] = pa.ipc.open_file(pa.memory_map(str(folder / f"{name}.arrow"))).read_all()
        else:
            array = np.asarray(np.load(folder / f"{name}.npy", mmap_mode="c"))
            values[field] = int(array) if hint is int else array
    return kind(**values)


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(starts: Array, lengths: Array) -> Array:
    """The indices start, start + 1, ... of every span, end to end."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + lengths, lengths)


def grown(array: Array, size: int, fill: float = 0) -> Array:
    """The array with at least `size` rows. It grows by a share of its size, so that appending stays cheap."""
    if size <= len(array):
        return array
    room = np.full((size - len(array) + len(array) // 8, *array.shape[1:]), fill, array.dtype)
    return np.concatenate([array, room])
