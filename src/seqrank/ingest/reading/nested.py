"""Gives each value inside an object, or inside an array of objects, a column named by its dotted path.

JSON Lines, Parquet's structs and maps, and JSON in the cells of a table all take this one route, as JSON. A
value inside an array becomes a list with one element for each object: `items.id` lists the items' ids.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from seqrank.ingest.duckdb_session import Session, literal, literals
from seqrank.ingest.reading.column_mapping import Column

# An inner object with more keys than this is keyed by data, such as item ids, and stays whole.
MOST_KEYS = 500
_PAIR_KEYS = ("key", "name")


@dataclass(frozen=True)
class _Objects:
    """The JSON objects that a column holds."""

    column: Column
    sql: str  # an object, or lists of objects that are as deep as `arrays` is long
    arrays: tuple[str, ...]


def from_documents(db: Session, documents: str) -> list[Column]:
    """Creates the table `raw` from a relation whose column `c0` holds one JSON object or NULL in each row."""
    root = _Objects(Column("", "c0"), "c0::JSON", ())
    paths = sorted(_paths(_shape(db, documents, root), is_root=True))
    return _add_columns(db, documents, [(root, paths)], keep=False) if paths else []


def flatten(db: Session, columns: Sequence[Column]) -> list[Column]:
    """Adds the values nested in these columns to the table `raw`. Returns the old columns and the new."""
    done, pending = [], list(columns)
    while pending:
        holders = {each.column: each for each in _find_objects(db, pending)}
        done += [replace(column, holds_objects=column in holders) for column in pending]
        opened = [(each, sorted(_paths(_shape(db, "raw", each)))) for each in holders.values()]
        pending = _add_columns(db, "raw", [(each, paths) for each, paths in opened if paths != [()]])
    return done


def coalesce(db: Session, columns: Sequence[Column], name: str) -> Column:
    """Adds a column to `raw` that has the first of these columns' values. Lists come before single values."""
    ordered = sorted(columns, key=lambda column: -len(column.arrays))
    depth, choices = len(ordered[0].arrays), []
    for column in ordered:
        value = column.sql if column.arrays else f"nullif(trim({column.sql}::VARCHAR), '')"
        given = f"len(list_filter({value}, lambda x: x IS NOT NULL))" if column.arrays else f"len({value})"
        lacking = depth - len(column.arrays)
        choices.append(f"WHEN {given} > 0 THEN {'[' * lacking}{value}{']' * lacking}")
    db.make("raw", f"SELECT *, CASE {' '.join(choices)} END AS coalesced FROM raw")
    return Column(name, "coalesced", "VARCHAR" + "[]" * depth, arrays=ordered[0].arrays)


def _find_objects(db: Session, columns: Sequence[Column]) -> Iterator[_Objects]:
    typed = [column for column in columns if "STRUCT(" in column.type or "MAP(" in column.type]
    texts = [column for column in columns if column.type == "VARCHAR" or column.arrays]
    braces = ", ".join(f"bool_or(contains({column.sql}::VARCHAR, '{{'))" for column in texts)
    found = db.row(f"SELECT {braces} FROM raw") if texts else ()
    for column in (*typed, *(each for each, has_braces in zip(texts, found, strict=True) if has_braces)):
        depth = len(column.arrays)
        values = (
            f"to_json({column.sql})"
            if column in typed
            else _each(column.sql, depth, "TRY_CAST(ltrim(x) AS JSON)")
        )
        given = db.value(f"SELECT count(*) FROM {_values('raw', column.sql, depth)} WHERE x::VARCHAR <> ''")
        objects, arrays, empty = db.row(f"""
            SELECT count(*) FILTER (starts_with(x, '{{')),
                count(*) FILTER (regexp_matches(x, '^\\[\\s*(null\\s*,\\s*)*\\{{')),
                count(*) FILTER (x IN ('[]', 'null'))
            FROM {_values("raw", values, depth)}""")
        if (objects + arrays) * 2 <= given - empty:
            continue
        if not arrays:
            yield _Objects(column, values, column.arrays)
            continue
        # Some exporters write an array of one object as that object.
        lists = _each(values, depth, "CASE WHEN starts_with(x, '{') THEN [x] ELSE TRY_CAST(x AS JSON[]) END")
        elements = _Objects(column, lists, (*column.arrays, column.name))
        if as_object := _pairs_as_object(_shape(db, "raw", elements)):
            yield _Objects(column, _each(lists, depth, as_object), column.arrays)
        else:
            yield elements


def _pairs_as_object(shape: dict[str, Any]) -> str | None:
    """Returns SQL that turns a list `x` of keys and values into one object, or None for any other list.

    GA4 writes its parameters this way, with each value under the name of its type, such as `int_value`.
    """
    if not (key := next((each for each in _PAIR_KEYS if shape.keys() == {each, "value"}), None)):
        return None
    types = shape["value"] if isinstance(shape["value"], dict) else {}
    is_typed = any(name.endswith("_value") for name in types)
    paths = [("value", name) for name in types if name.endswith("_value")] if is_typed else [("value",)]
    values = ", ".join(
        f"nullif(json_extract(y, {literal(_pointer(path))})::VARCHAR, 'null')" for path in paths
    )
    member = f"to_json(json_extract_string(y, '/{key}')) || ':' || coalesce({values}, 'null')"
    return f"('{{' || list_aggregate(list_transform(x, lambda y: {member}), 'string_agg', ',') || '}}')::JSON"


def _shape(db: Session, rows: str, objects: _Objects) -> dict[str, Any]:
    values = _values(rows, objects.sql, len(objects.arrays))
    shape = db.value(f"SELECT json_group_structure(x) FROM {values} WHERE starts_with(x, '{{')")
    return found if isinstance(found := json.loads(shape or "{}"), dict) else {}


def _paths(shape: Any, is_root: bool = False) -> Iterator[tuple[str, ...]]:
    if is_root or (isinstance(shape, dict) and 0 < len(shape) <= MOST_KEYS):
        yield from ((key, *path) for key, inner in shape.items() for path in _paths(inner))
    else:
        yield ()


def _add_columns(
    db: Session, rows: str, opened: Sequence[tuple[_Objects, list[tuple[str, ...]]]], keep: bool = True
) -> list[Column]:
    """Creates `raw` with a column of text for each path. Each object is parsed once, for all of its paths."""
    columns, extracts, cells = [], [], []
    for objects, paths in opened:
        depth, parent = len(objects.arrays), objects.column
        extract = _each(objects.sql, depth, f"json_extract(x, {literals(map(_pointer, paths))})")
        extracts.append(f"{extract} AS {parent.sql}_values")
        for n, path in enumerate(paths, 1):
            name = ".".join((parent.name, *path) if parent.name else path)
            columns.append(Column(name, f"{parent.sql}_{n}", "VARCHAR" + "[]" * depth, arrays=objects.arrays))
            text = f"""CASE WHEN starts_with(x[{n}], '"') THEN json_extract_string(x[{n}], '$')
                ELSE regexp_replace(nullif(x[{n}]::VARCHAR, 'null'), '\\.0$', '') END"""
            cells.append(f"{_each(f'{parent.sql}_values', depth, text)} AS {columns[-1].sql}")
    if columns:
        temporary = ", ".join(f"{objects.column.sql}_values" for objects, _ in opened)
        kept = f"* EXCLUDE ({temporary}), " if keep else ""
        db.make("raw", f"SELECT {kept}{', '.join(cells)} FROM (SELECT *, {', '.join(extracts)} FROM {rows})")
    return columns


def _each(value: str, depth: int, change: str) -> str:
    """Returns SQL that applies `change`, an expression of `x`, inside lists that are `depth` deep."""
    if depth == 0:
        return re.sub(
            r"'(?:[^']|'')*'|\bx\b", lambda word: f"({value})" if word[0] == "x" else word[0], change
        )
    inner = change if depth == 1 else _each("x", depth - 1, change)
    return f"list_transform({value}, lambda x: {inner})"


def _values(rows: str, value: str, depth: int) -> str:
    """Returns a relation whose column `x` has each element of lists that are `depth` deep."""
    return f"(SELECT {f'unnest({value}, max_depth := {depth})' if depth else value} AS x FROM {rows})"


def _pointer(path: Sequence[str]) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)
