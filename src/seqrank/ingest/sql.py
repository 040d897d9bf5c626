"""DuckDB sessions, and writing users' text into queries so that it stays text."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from seqrank.core.schema import COLUMNS, FIELD_TYPES, FieldKind, Table


class Session:
    """A private database that spills to `scratch`, reads times as UTC and downloads nothing."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        settings = {"temp_directory": str(scratch / "spill"), "autoinstall_known_extensions": False}
        self.connection = duckdb.connect(config=settings)  # type: ignore[arg-type]
        self.run("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def run(self, query: str) -> duckdb.DuckDBPyConnection:
        return self.connection.execute(query)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.run(query).fetchall()

    def row(self, query: str) -> tuple[Any, ...]:
        return self.rows(query)[0]

    def value(self, query: str) -> Any:
        return self.row(query)[0]

    def make(self, table: str, query: str) -> None:
        self.run(f"CREATE OR REPLACE TABLE {table} AS {query}")


@contextmanager
def session() -> Iterator[Session]:
    with tempfile.TemporaryDirectory(prefix="seqrank-") as scratch:
        db = Session(Path(scratch))
        with db.connection:
            yield db


def literal(value: object) -> str:
    return "'" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def literals(values: Iterable[object]) -> str:
    return f"[{', '.join(map(literal, values))}]::VARCHAR[]"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def column_types(table: Table, fields: Mapping[str, FieldKind]) -> dict[str, str]:
    return COLUMNS[table] | {name: FIELD_TYPES[kind] for name, kind in fields.items()}


def scan(table: Table, fields: Mapping[str, FieldKind], paths: Iterable[Path]) -> str:
    """A subquery over partitions. It has every column of the table, even over no files."""
    columns = (f"NULL::{kind} AS {quoted(name)}" for name, kind in column_types(table, fields).items())
    empty = f"SELECT {', '.join(columns)} WHERE false"
    # DuckDB takes every path for a pattern, and a folder such as `day=1` for a column.
    patterns = ["".join(f"[{c}]" if c in "*?[" else c for c in str(path)) for path in paths]
    stored = f"read_parquet({literals(patterns)}, union_by_name = true, hive_partitioning = false)"
    return f"({empty} UNION ALL BY NAME FROM {stored})" if patterns else f"({empty})"
