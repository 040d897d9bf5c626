"""Opens DuckDB sessions, and escapes users' text for use in SQL."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from seqrank.core.executor import TaskResources
from seqrank.core.resources import cores
from seqrank.core.schema import COLUMNS, FIELD_TYPES, TABLES, FieldKind, StoredTable
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest, files


class Session:
    """An in-memory database that spills to `scratch`, reads times as UTC and downloads no extensions."""

    def __init__(self, scratch: Path, resources: TaskResources | None = None) -> None:
        self.scratch = scratch
        settings: dict[str, Any] = {
            "temp_directory": str(scratch / "spill"),
            "autoinstall_known_extensions": False,
        }
        settings["threads"] = resources.threads if resources else cores()
        if resources:
            settings["memory_limit"] = f"{resources.memory_gb}GB"
        self.connection = duckdb.connect(config=settings)
        self.run("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def run(self, query: str) -> duckdb.DuckDBPyConnection:
        return self.connection.execute(query)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.run(query).fetchall()

    def row(self, query: str) -> tuple[Any, ...]:
        return self.rows(query)[0]

    def value(self, query: str) -> Any:
        return self.row(query)[0]

    def table(self, query: str) -> pa.Table:
        return self.run(query).to_arrow_table()

    def batches(self, query: str) -> pa.RecordBatchReader:
        return self.run(query).to_arrow_reader()

    def make(self, table: str, query: str) -> None:
        """Creates or replaces a table with the result of a query."""
        self.run(f"CREATE OR REPLACE TABLE {table} AS {query}")


@contextmanager
def session(resources: TaskResources | None = None) -> Iterator[Session]:
    with tempfile.TemporaryDirectory(prefix="seqrank-") as scratch:
        db = Session(Path(scratch), resources)
        with db.connection:
            yield db


def literal(value: object) -> str:
    """Returns a value as an SQL string literal."""
    return "'" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def literals(values: Iterable[object]) -> str:
    return f"[{', '.join(map(literal, values))}]::VARCHAR[]"


def quoted(name: str) -> str:
    """Returns a name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def column_types(table: StoredTable, fields: Mapping[str, FieldKind]) -> dict[str, str]:
    return COLUMNS[table] | {name: FIELD_TYPES[kind] for name, kind in fields.items()}


def pattern(path: Path) -> str:
    """Escapes a path, since DuckDB reads every path as a glob."""
    return "".join(f"[{c}]" if c in "*?[" else c for c in str(path))


def scan(
    table: StoredTable, fields: Mapping[str, FieldKind], paths: Sequence[Path], numbered: bool = False
) -> str:
    """Returns a subquery over Parquet files that has every column of the table, even if there are no files.

    With `numbered`, the column `_file` holds the index of each row's file.
    """
    types = column_types(table, fields) | ({"_file": "BIGINT"} if numbered else {})
    empty = (
        f"SELECT {', '.join(f'NULL::{kind} AS {quoted(name)}' for name, kind in types.items())} WHERE false"
    )
    if not paths:
        return f"({empty})"
    columns = "*, file_index::BIGINT AS _file" if numbered else "*"
    stored = f"read_parquet({literals(map(pattern, paths))}, union_by_name = true, hive_partitioning = false)"
    return f"({empty} UNION ALL BY NAME SELECT {columns} FROM {stored})"


def view_log(db: Session, manifest: Manifest, workspace: Workspace, into: Workspace | None = None) -> None:
    """Creates a view of each of the log's tables, under the table's name."""
    for table in TABLES:
        stored = scan(table, manifest.fields(table), files(workspace, manifest, table, into))
        db.run(f"CREATE VIEW {table} AS FROM {stored}")
