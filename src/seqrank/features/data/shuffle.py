"""Passing rows from the tasks of one stage to those of the next."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from seqrank.core.storage.folder import Folder
from seqrank.features.data.arrays import Array, read_table, write_table


def send(exchange: Folder, sender: int, pieces: Iterable[tuple[int, Mapping[str, Array]]]) -> None:
    """Each piece is a receiver and columns. A task that is run again overwrites what it sent."""
    for receiver, columns in pieces:
        if (table := pa.table(columns)).num_rows:
            with (exchange / str(receiver)).writable_dir() as folder:
                write_table(table, folder / f"{sender:06}")


def receive(exchange: Folder, receiver: int, like: Mapping[str, Array]) -> dict[str, Array]:
    """The pieces end to end, by sender. `like` has the columns, without rows."""
    inbox = exchange / str(receiver)
    table = pa.concat_tables([pa.table(like), *(read_table(inbox.local(name)) for name in inbox.names())])
    inbox.forget()
    return {name: table[name].to_numpy().copy() for name in like}
