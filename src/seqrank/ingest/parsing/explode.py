"""Expands rows that hold lists of items into one row per item."""

from collections.abc import Mapping

from seqrank.core.config.data import Source
from seqrank.ingest.duckdb_session import Session, literal
from seqrank.ingest.parsing import values
from seqrank.ingest.reading.column_mapping import Column, normalize_name

_PARALLEL = (
    "item_id",
    "timestamp",
    "received_at",
    "behavior",
    "dwell",
    "value",
    "event_id",
    "label",
    "position",
)


def holds_lists(db: Session, rows: str, item: Column, source: Source) -> bool:
    if source.lists is not None:
        return source.lists
    return normalize_name(item.name) == "itemids" or _mostly_arrays(db, rows, item)


def unnest(
    db: Session, rows: str, roles: Mapping[str, Column], others: Mapping[str, Column], source: Source
) -> tuple[dict[str, Column], dict[str, Column], tuple[str, str]]:
    """Creates the table `flat`, with one row per item.

    Returns its columns for `roles` and `others`, and the fault for lists of unequal length. Every list among
    `others` is taken to have one value per item.
    """
    joined = literal(source.list_separator)
    parallel = {
        column
        for name, column in roles.items()
        if name == "item_id"
        or (name in _PARALLEL and _mostly_arrays(db, rows, column))
        or (
            name in _PARALLEL
            and db.value(f"SELECT bool_or(contains({column.sql}::VARCHAR, {joined})) FROM {rows}")
        )
    } | {column for column in others.values() if _mostly_arrays(db, rows, column)}
    lists = {column: f"{column.sql}_list" for column in sorted(parallel, key=lambda column: column.sql)}
    single = {column: values.element(column, f"{column.sql}_one") for column in lists}
    items = lists[roles["item_id"]]
    db.make(
        "flat",
        f"""SELECT * EXCLUDE ({", ".join([*lists.values(), *(column.sql for column in lists)])}),
            {", ".join(f"unnest({name}) AS {single[column].sql}" for column, name in lists.items())},
            generate_subscripts({items}, 1) - 1 AS _place,
            {" OR ".join(f"len({name}) <> coalesce(len({items}), 0)" for name in lists.values())} AS _uneven
        FROM (SELECT *, {", ".join(f"{values.elements(c, source)} AS {name}" for c, name in lists.items())}
            FROM {rows})""",
    )
    flat_roles = {name: single.get(column, column) for name, column in roles.items()}
    if source.list_positions:
        flat_roles.setdefault("position", Column("position", "_place", "BIGINT"))
    uneven = ("_uneven", literal(f"the lists {', '.join(column.name for column in lists)} differ in length"))
    return flat_roles, {name: single.get(column, column) for name, column in others.items()}, uneven


def _mostly_arrays(db: Session, rows: str, column: Column) -> bool:
    if column.type != "VARCHAR":
        return values.is_list(column)
    sample = f"SELECT trim({column.sql}) AS x FROM {rows} WHERE {column.sql} IS NOT NULL LIMIT 1000"
    return bool(db.value(f"SELECT avg((x LIKE '[%]')::INT) > 0.5 FROM ({sample})"))
