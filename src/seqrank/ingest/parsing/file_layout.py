"""Works out which rows and columns of the table `raw` belong to a table, with one row for each item."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.core.schema import FieldKind, Table
from seqrank.ingest.duckdb_session import Session, literals
from seqrank.ingest.parsing import explode, field_inference
from seqrank.ingest.parsing.cells import values
from seqrank.ingest.parsing.field_inference import ParsedField
from seqrank.ingest.parsing.omitted_keys import add_omitted
from seqrank.ingest.reading import column_mapping
from seqrank.ingest.reading.column_mapping import Column
from seqrank.ingest.reading.reader import RawTable

USUAL_ATTRIBUTES = {"category", "brand", "price"}


@dataclass
class FileLayout:
    """How one file's columns are read."""

    table: Table
    source: Source
    file: str
    rows: str  # a relation with the raw columns and `_row`
    roles: dict[str, Column]
    extra: dict[str, Column]
    is_log: bool = True
    fields: dict[str, ParsedField] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)
    misfits: dict[str, str] = field(default_factory=dict)  # by field, the values that do not fit its kind
    empty_lists: int = 0
    sharing: str = "1"  # SQL for how many items share one `value`
    items_are_objects: bool = False
    omitted: list[str] = field(default_factory=list)  # the roles whose keys no row has

    @property
    def kinds(self) -> dict[str, FieldKind]:
        return {name: each.kind for name, each in self.fields.items()}


def detect_layout(
    db: Session,
    raw: RawTable,
    table: Table,
    source: Source,
    known: Mapping[str, FieldKind],
    is_log: bool = True,
    is_first: bool = True,
) -> FileLayout:
    """Finds the fixed columns, and unnests lists. `known` holds the fields that the log already has.

    `is_log` is False for requests to score, which need no optional column and must all be answered.
    `is_first` says that the log has no events yet.
    """
    roles = column_mapping.match(raw.columns, table, source, raw.name)
    taken = [column for role, column in roles.items() if role != "session_id"]
    rest = [column for column in raw.columns if column not in taken]
    extra = field_inference.candidates(rest, source, known, raw.name)
    if source.fields is None:
        extra = {name: c for name, c in extra.items() if c != roles.get("session_id") or name in known}
    needed = [
        *column_mapping.REQUIRED[table],
        *(r for r in column_mapping.OPTIONAL[table] if is_log and getattr(source.columns, r)),
    ]
    # Events may describe their items instead of naming them, if no column looks like an item id.
    described = extra.keys() <= {*known, *USUAL_ATTRIBUTES} or source.fields is not None
    if (
        table == "events"
        and extra
        and described
        and not (source.columns.item_id or column_mapping.propose("item_id", rest, nested=True))
    ):
        needed.remove("item_id")
    omitted = (
        add_omitted(db, raw, table, source, [r for r in needed if r not in roles], is_first) if is_log else []
    )
    if omitted:
        roles = column_mapping.match(raw.columns, table, source, raw.name)
        extra = {} if "item_id" in omitted else extra
    if absent := {role: column_mapping.likely(role, rest) for role in needed if role not in roles}:
        if "user_id" in absent and "session_id" in roles:
            absent["user_id"].append(roles["session_id"])
        raise column_mapping.missing(absent, raw.columns, table, source, raw.name)

    layout = FileLayout(table, source, raw.name, selected_rows(raw, table, source), roles, extra, is_log)
    layout.omitted = omitted
    if "item_id" in roles:
        _explode(db, layout, _filters(raw, table, source), known)
    for role, column in layout.roles.items():
        if values.is_list(column) and role != "clicked":
            raise InputError(
                f'{raw.name}: "{column.name}" holds a list, and a row has one {role}. '
                f"Set data.{table}.columns.{role} to another column."
            )
    return layout


def selected_rows(raw: RawTable, table: Table, source: Source) -> str:
    """Returns SQL for the rows that are not empty and pass `where` and `where_not`."""
    filled = (f"{values.text(column)} IS NOT NULL" for column in raw.columns if not column.in_folder)
    conditions = [" OR ".join(filled)]
    conditions += [
        each.passes(each.column) for each in _filters(raw, table, source) if not each.column.arrays
    ]
    return f"(SELECT rowid AS _row, * FROM raw WHERE ({') AND ('.join(conditions)}))"


class _Filter(NamedTuple):
    column: Column
    listed: tuple[str, ...]
    keeps: bool  # the rows that have a listed value, or else the others

    def passes(self, column: Column) -> str:
        """Returns the SQL condition, given what has become of the column."""
        own = values.texts(column, Source()) if column.arrays else f"[coalesce({values.text(column)}, '')]"
        return f"coalesce(list_has_any({literals(self.listed)}, {own}), false) = {self.keeps}"


def _filters(raw: RawTable, table: Table, source: Source) -> list[_Filter]:
    filters = []
    for setting, keeps in (("where", True), ("where_not", False)):
        for name, listed in getattr(source, setting).items():
            if not (column := column_mapping.find_column(raw.columns, name, raw.name)):
                raise InputError(f'{raw.name} has no column "{name}", which data.{table}.{setting} names.')
            filters.append(_Filter(column, listed, keeps))
    return filters


def _explode(
    db: Session, layout: FileLayout, filters: Sequence[_Filter], known: Mapping[str, FieldKind]
) -> None:
    """Gives each item a row of its own, and applies the filters on values inside arrays."""
    table, source, item = layout.table, layout.source, layout.roles["item_id"]
    kinds = {**known, **field_inference.configured_kinds(source)}
    # An event's attributes run parallel to its items. A list in a request's context is one value.
    lists = {name: name in kinds for name in layout.extra if table == "events" and kinds.get(name) != "multi"}
    inner = {f"where {n}": each for n, each in enumerate(filters) if each.column.arrays}
    given = explode.Exploded(
        layout.rows, layout.roles, layout.extra | {k: f.column for k, f in inner.items()}
    )
    flat = explode.explode(db, given, lists, table, source, layout.file)
    conditions = " AND ".join(each.passes(flat.others[key]) for key, each in inner.items())
    layout.rows = f"(FROM {flat.rows} WHERE {conditions})" if inner else flat.rows
    layout.roles, layout.extra = flat.roles, {name: flat.others[name] for name in layout.extra}
    layout.faults, layout.empty_lists, layout.items_are_objects = flat.faults, flat.empty, bool(item.arrays)
    layout.sharing = flat.sharing
    if (clicked := layout.roles.get("clicked")) and flat.rows != "flat" and not values.is_list(clicked):
        layout.roles.setdefault("label", layout.roles.pop("clicked"))
