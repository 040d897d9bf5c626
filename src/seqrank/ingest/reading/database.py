"""Runs a source's SQL query through SQLAlchemy, and saves its rows as JSON Lines.

From there on the rows are a file like any other, so they are parsed and checked by the same rules.
"""

import gzip
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.core.schema import Table
from seqrank.core.source_locations import SQL_PASSWORD_VARIABLE, TABLE_PASSWORD_VARIABLES, scheme_of

SUFFIX = ".jsonl.gz"
FETCH_ROWS = 10_000  # in each round trip

type Row = Sequence[Any]


class Query:
    """A source's query on an open connection. `subquery` is what to select from."""

    def __init__(self, connection: sa.Connection, table: Table, source: Source) -> None:
        self._connection = connection
        # SQLAlchemy would take `:name` for a parameter. The line break ends a last comment.
        text = (source.query or f"SELECT * FROM {table}").strip().removesuffix(";").replace(":", r"\:")
        self.subquery = sa.text(text + "\n").columns().subquery("seqrank_source")
        self.everything = sa.select(sa.text("*")).select_from(self.subquery)
        with connection.execute(self.everything.limit(0)) as result:
            self.columns = list(result.keys())
        if repeated := [name for name in self.columns if self.columns.count(name) > 1]:
            raise InputError(f'data.{table}.query has several columns named "{repeated[0]}". Rename with AS.')

    def rows(self, statement: sa.Executable) -> Iterator[Row]:
        """Streams a statement's rows, so that memory does not grow with their number."""
        with self._connection.execute(statement, execution_options={"yield_per": FETCH_ROWS}) as result:
            yield from result

    def save(self, rows: Iterable[Row], path: Path) -> str:
        """Writes rows to a file, and returns a digest of them that does not depend on their order."""
        encode, total = json.JSONEncoder(default=_spelled, separators=(",", ":")).encode, 0
        with gzip.open(path, "wb", compresslevel=1) as file:
            for row in rows:
                line = encode(dict(zip(self.columns, row, strict=True))).encode() + b"\n"
                total += int.from_bytes(hashlib.sha256(line).digest())
                file.write(line)
        return f"{total % 2**256:064x}"


@contextmanager
def open_query(table: Table, source: Source) -> Iterator[Query]:
    """Connects to the source's database. Nothing is committed, and on PostgreSQL nothing can be written."""
    engine, connected = _engine(table, source.path or ""), False
    try:
        with engine.connect() as connection:
            connected = True
            yield Query(connection.execution_options(postgresql_readonly=True), table, source)
    except sa.exc.DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0].rstrip(".")
        if not connected:
            advice = f"The password comes from {SQL_PASSWORD_VARIABLE}."
            raise ConnectionError(f"Cannot connect to {source.path}: {cause}. {advice}") from None
        # Kubeflow retries an OSError, which suits a lost connection or a cancelled statement.
        kind = OSError if isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError) else InputError
        raise kind(f"data.{table}.query failed on {source.path}: {cause}.") from None


def _engine(table: Table, location: str) -> sa.Engine:
    password = os.environ.get(TABLE_PASSWORD_VARIABLES[table]) or os.environ.get(SQL_PASSWORD_VARIABLE)
    try:
        url = sa.make_url(location)
        url = url.set(drivername="postgresql") if url.drivername == "postgres" else url
        return sa.create_engine(url.set(password=password) if url.username else url, poolclass=sa.NullPool)
    except sa.exc.ArgumentError, ValueError:
        raise InputError(
            f"data.{table}.path must be a path, an s3://, gs:// or az:// URL, or a database's URL such as "
            f'postgresql://user@host:5432/name. "{location}" is none of these, or its SQLAlchemy dialect is '
            "not installed."
        ) from None
    except ImportError as error:
        remedy = 'seqrank with its "sql" extra' if location.startswith("postgres") else "that"
        raise InputError(f"{scheme_of(location)}:// needs {error.name or error}: install {remedy}.") from None


def _spelled(value: object) -> object:
    """Returns the JSON form of a value that has none of its own, such as a time, a decimal or a UUID."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.hex() if isinstance(value, bytes | memoryview) else str(value)
