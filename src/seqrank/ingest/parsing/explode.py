"""Expands rows that hold lists of items into one row per item, in the table `flat`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.core.schema import Table
from seqrank.ingest.duckdb_session import Session, literal, literals
from seqrank.ingest.parsing.cells import timestamps, values
from seqrank.ingest.reading.column_mapping import Column, normalize_name

# The roles that have one value for a whole row. Any other may have a list, with one value for each item.
_PER_ROW = ("user_id", "session_id", "request_id", "clicked")
_LABELLED = r"(.+)-([01])"


@dataclass
class Exploded:
    """The rows, and what has become of each column."""

    rows: str
    roles: dict[str, Column]
    others: dict[str, Column]
    faults: list[tuple[str, str]] = field(default_factory=list)
    empty: int = 0  # rows whose list has no item
    sharing: str = "1"  # SQL for how many items share one `value`


def explode(
    db: Session, given: Exploded, lists_of: Mapping[str, bool], table: Table, source: Source, file: str
) -> Exploded:
    """Unnests the arrays of objects that the item lies in, and then a plain list of items.

    `lists_of` has the other columns that may run parallel to a plain list, and whether they must.
    """
    flat, step = replace(given), 0
    while (item := flat.roles["item_id"]).arrays:
        columns = (*flat.roles.values(), *flat.others.values())
        siblings = {column for column in columns if column.arrays[:1] == item.arrays[:1]}
        beside = {c for name, c in flat.roles.items() if name not in _PER_ROW and not c.arrays}
        lists = {
            column for column in beside if len(item.arrays) == 1 and _mostly_arrays(db, flat.rows, column)
        }
        flat, step = _unnest(db, flat, siblings | lists, lists, source, step), step + 1
    if "timestamp" in flat.roles and (
        _mostly_arrays(db, flat.rows, item) if step else _holds_lists(db, flat.rows, item, table, source)
    ):
        if (separator := other_separator(db, flat.rows, item, source)) and source.lists is None:
            raise InputError(
                f'{file}: the ids in {item.name} seem to be joined by "{separator}". Set '
                f"data.{table}.list_separator to that, or data.{table}.lists to false if each is one id."
            )
        roles = {
            column
            for name, column in flat.roles.items()
            if name not in _PER_ROW and _is_parallel(db, flat.rows, name, column, item, source)
        }
        others = {
            flat.others[name]: must
            for name, must in lists_of.items()
            if not flat.others[name].arrays and _mostly_arrays(db, flat.rows, flat.others[name])
        }
        fitting = {c for c, must in others.items() if must or _mostly_as_long(db, flat.rows, c, item, source)}
        checked = {item} | roles | {column for column in fitting if others[column]}
        flat, step = _unnest(db, flat, checked | fitting, checked, source, step), step + 1
        if table == "impressions" and _has_label_suffix(db, flat, source):
            flat = _split_labels(db, flat)
    if step and source.list_positions:
        flat.roles.setdefault("position", Column("position", f"_place{step - 1}", "BIGINT"))
    return flat


def is_named_as_list(item: Column) -> bool:
    return normalize_name(item.name) in ("itemids", "impressions")


def other_separator(db: Session, rows: str, item: Column, source: Source) -> str | None:
    """Returns what joins the ids of most rows, if the configured separator is in none."""
    if item.type != "VARCHAR" or _mostly_arrays(db, rows, item):
        return None
    marks = (source.list_separator, ",", ";", " ")
    shares = ", ".join(f"avg(contains(x, {literal(mark)})::INT)" for mark in marks)
    own, *others = db.row(f"SELECT {shares} FROM {_sample(rows, item)}")
    return next(
        (mark for mark, share in zip(marks[1:], others, strict=True) if own == 0 and share > 0.5), None
    )


def _has_label_suffix(db: Session, flat: Exploded, source: Source) -> bool:
    """Whether each listed id ends in its label, as in MIND's `N7-1 N9-0`."""
    if source.label_suffix is not None or flat.roles.keys() & {"label", "clicked"}:
        return bool(source.label_suffix)
    item = values.text(flat.roles["item_id"])
    labelled = f"bool_and(regexp_full_match({item}, '{_LABELLED}')) AND bool_or(ends_with({item}, '-0'))"
    return bool(db.value(f"SELECT {labelled} FROM {flat.rows}"))


def _split_labels(db: Session, flat: Exploded) -> Exploded:
    item = flat.roles["item_id"]
    spelled, pattern = values.text(item), f"'^{_LABELLED}$'"
    db.make(
        "flat",
        f"""SELECT * REPLACE (regexp_replace({spelled}, {pattern}, '\\1') AS {item.sql}),
        regexp_extract({spelled}, {pattern}, 2) AS _suffix FROM flat""",
    )
    return replace(flat, roles=flat.roles | {"label": Column(f"{item.name} suffix", "_suffix")})


def _holds_lists(db: Session, rows: str, item: Column, table: Table, source: Source) -> bool:
    if source.lists is not None:
        return source.lists
    if is_named_as_list(item) or _mostly_arrays(db, rows, item):
        return True
    joined = (
        f"SELECT avg(contains(x, {literal(source.list_separator)})::INT) > 0.5 FROM {_sample(rows, item)}"
    )
    return (
        table == "impressions" and source.list_separator != Source().list_separator and bool(db.value(joined))
    )


def _is_parallel(db: Session, rows: str, role: str, column: Column, item: Column, source: Source) -> bool:
    """Whether a fixed column has one value for each item. A time or a behaviour may contain the separator."""
    if _mostly_arrays(db, rows, column):
        return not column.arrays
    if column.type != "VARCHAR":
        return False
    joined = f"(FROM {rows} WHERE contains({column.sql}, {literal(source.list_separator)}) LIMIT 1000)"
    if not db.rows(f"SELECT 1 FROM {joined} LIMIT 1"):
        return False
    if source.list_separator == "|":
        return True
    if role != "timestamp":
        return _mostly_as_long(db, joined, column, item, source)
    return timestamps.readable_share(db, joined, column, source) < 0.5


def _mostly_as_long(db: Session, rows: str, column: Column, item: Column, source: Source) -> bool:
    equal = f"len({values.elements(column, source)}) = len({values.elements(item, source)})"
    return bool(db.value(f"SELECT avg(({equal})::INT) > 0.9 FROM {rows}"))


def _unnest(
    db: Session,
    flat: Exploded,
    parallel: Collection[Column],
    checked: Collection[Column],
    source: Source,
    step: int,
) -> Exploded:
    """Unnests these columns together. A list of another length is a fault if `checked`, and else no value."""
    ordered = sorted(parallel, key=lambda column: column.sql)
    single = {column: values.element(column, f"{column.sql}_one") for column in ordered}
    length = f"coalesce(len({flat.roles['item_id'].sql}_list), 0)"
    fits = {column: f"len({column.sql}_list) = {length}" for column in ordered}
    lists = ", ".join(f"{values.elements(column, source)} AS {column.sql}_list" for column in ordered)
    rows = f"(SELECT *, {lists} FROM {flat.rows})"
    elements = (
        f"unnest({column.sql}_list)"
        if column in checked
        else f"unnest(if({fits[column]}, {column.sql}_list, NULL))"
        for column in ordered
    )
    empty = db.value(f"SELECT count(*) FROM {rows} WHERE {length} = 0")
    db.make(
        "flat",
        f"""SELECT * EXCLUDE ({", ".join(f"{column.sql}, {column.sql}_list" for column in ordered)}),
            {", ".join(f"{each} AS {one.sql}" for each, one in zip(elements, single.values(), strict=True))},
            unnest(range({length})) AS _place{step}, {length} AS _length{step},
            {" OR ".join(["false", *(f"NOT {fits[column]}" for column in checked)])} AS _uneven{step}
        FROM {rows} WHERE {length} > 0""",
    )
    roles = {name: single.get(column, column) for name, column in flat.roles.items()}
    if flat.roles.get("clicked") in single and not roles["clicked"].arrays:
        roles.setdefault("label", roles.pop("clicked"))  # each item says whether it was clicked
    if (shared := flat.roles.get("event_id")) and shared not in single:
        # Otherwise an order's items would be repeats of its first.
        own = f"{values.text(shared)} || if(_place{step} = 0, '', '{'#' * (step + 1)}' || _place{step})"
        absent = f"list_contains({literals(source.missing)}, {values.text(shared)})"
        db.make("flat", f"SELECT *, if({absent}, NULL, {own}) AS _id{step} FROM flat")
        roles["event_id"] = Column(shared.name, f"_id{step}")
    names = ", ".join(
        column.name for column in ordered if column in checked or column == flat.roles["item_id"]
    )
    uneven = (f"_uneven{step}", literal(f"the lists {names} differ in length"))
    others = {name: single.get(column, column) for name, column in flat.others.items()}
    sharing = "1" if flat.roles.get("value") in single else f"{flat.sharing} * _length{step}"
    return Exploded("flat", roles, others, [*flat.faults, uneven], flat.empty + empty, sharing)


def _mostly_arrays(db: Session, rows: str, column: Column) -> bool:
    if column.type != "VARCHAR":
        return values.is_list(column)
    return bool(db.value(f"SELECT avg((x LIKE '[%]')::INT) > 0.5 FROM {_sample(rows, column)}"))


def _sample(rows: str, column: Column) -> str:
    return f"(SELECT trim({column.sql}::VARCHAR) AS x FROM {rows} WHERE {column.sql} IS NOT NULL LIMIT 1000)"
