"""A file-based shuffle, which passes rows from the tasks of one stage to those of the next."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from seqrank.core.storage.folder import Folder
from seqrank.features.data.arrays import Array, read_table, write_table


def send(exchange: Folder, sender: int, pieces: Iterable[tuple[int, Mapping[str, Array]]]) -> None:
    """Writes each piece, a receiver's number and its columns. A retried task overwrites what it sent."""
    for receiver, columns in pieces:
        if (table := pa.table(columns)).num_rows:
            with (exchange / str(receiver)).writable_dir() as folder:
                write_table(table, folder / f"{sender:06}")


def receive(exchange: Folder, receiver: int, like: Mapping[str, Array]) -> dict[str, Array]:
    """Returns all pieces for this receiver, in the order of the senders. `like` has the empty columns."""
    inbox = exchange / str(receiver)
    table = pa.concat_tables([pa.table(like), *(read_table(inbox.local(name)) for name in inbox.names())])
    inbox.forget()
    return {name: table[name].to_numpy().copy() for name in like}
