"""Converts the table `raw` to the table `parsed`, which has typed columns and a `_fault` for each bad row.

A fault is a pair of SQL expressions: a condition that makes a row bad, and the message for it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.core.schema import ARRIVAL, COLUMNS, DEFAULT_BEHAVIOR, FieldKind, Table
from seqrank.ingest.duckdb_session import Session, literal, literals, quoted
from seqrank.ingest.parsing import explode, field_inference, timestamps, values
from seqrank.ingest.parsing.arrival_times import parse_arrival
from seqrank.ingest.parsing.field_inference import ParsedField
from seqrank.ingest.parsing.values import Parsed
from seqrank.ingest.reading import column_mapping
from seqrank.ingest.reading.column_mapping import Column
from seqrank.ingest.reading.reader import RawTable

_USUAL_ATTRIBUTES = {"category", "brand", "price"}


@dataclass
class FileLayout:
    """How one file's columns are read."""

    table: Table
    source: Source
    file: str
    rows: str  # a relation with the raw columns and `_row`
    roles: dict[str, Column]
    extra: dict[str, Column]
    fields: dict[str, ParsedField] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)

    @property
    def kinds(self) -> dict[str, FieldKind]:
        return {name: each.kind for name, each in self.fields.items()}


def detect_layout(
    db: Session,
    raw: RawTable,
    table: Table,
    source: Source,
    known: Mapping[str, FieldKind],
    optional: bool = True,
) -> FileLayout:
    """Finds the fixed columns, and unnests lists. `known` holds the fields that the log already has.

    With `optional`, an optional column that is mapped must be there.
    """
    roles = column_mapping.match(raw.columns, table, source, raw.name)
    rest = [column for column in raw.columns if column not in roles.values()]
    extra = field_inference.candidates(rest, source, known, raw.name)
    needed = [
        *column_mapping.REQUIRED[table],
        *(r for r in column_mapping.OPTIONAL[table] if optional and getattr(source.columns, r)),
    ]
    # Events may describe their items instead of naming them, if no column looks like an item id.
    described = extra.keys() <= {*known, *_USUAL_ATTRIBUTES} or source.fields is not None
    if (
        table == "events"
        and extra
        and described
        and not (source.columns.item_id or column_mapping.propose("item_id", rest))
    ):
        needed.remove("item_id")
    for role in needed:
        if role not in roles:
            raise column_mapping.missing(role, raw.columns, table, source, raw.name)

    layout = FileLayout(table, source, raw.name, _selected(raw, table, source), roles, extra)
    if (
        "timestamp" in roles
        and "item_id" in roles
        and explode.holds_lists(db, layout.rows, roles["item_id"], source)
    ):
        kinds = {**known, **field_inference.configured_kinds(source)}
        # An event's attributes run parallel to its items. A list in a request's context is one value.
        parallel = {name: c for name, c in extra.items() if table == "events" and kinds.get(name) != "multi"}
        layout.roles, flat, uneven = explode.unnest(db, layout.rows, roles, parallel, source)
        layout.rows, layout.extra, layout.faults = "flat", extra | flat, [uneven]
    elif "clicked" in roles:
        roles.setdefault("label", roles.pop("clicked"))
    return layout


def choose_fields(
    db: Session, layout: FileLayout, known: Mapping[str, FieldKind], ignored: Collection[str]
) -> None:
    """Decides which extra columns are fields, and their kinds. `known` and `ignored` are not changed."""
    source = layout.source
    if source.fields is None:
        _refuse_unmapped_roles(layout)
    for name, column in sorted(layout.extra.items()):
        kind = field_inference.declared_kind(name, source, known, layout.file)
        if kind is None and source.fields is None and (name in ignored or _is_not_a_field(db, layout, name)):
            layout.ignored.append(name)
        elif kind := kind or field_inference.infer_kind(db, layout.rows, name, column, source):
            layout.fields[name] = ParsedField(column, kind)


def parse(db: Session, layout: FileLayout) -> None:
    """Creates the table `parsed`. Times are Unix milliseconds."""
    table, source = layout.table, layout.source
    if table == "events" and "value" in layout.fields:
        raise InputError(f'{layout.file}: "value" is an event\'s amount. Give that field another name.')
    parsed = {name: _fixed(db, layout, name) for name in COLUMNS[table] if name != "key"}
    if table == "items":
        column = layout.roles.get("available")
        parsed["available"] = values.availability(column) if column else Parsed("NULL::BOOLEAN")
    parsed |= {name: each.parse(source, table) for name, each in layout.fields.items()}
    faults = layout.faults + [fault for value in parsed.values() for fault in value.faults]
    # Values get numbered names until the end, so that a field called c1 cannot shadow a raw column.
    slots = {name: f"_{n}" for n, name in enumerate(parsed)}
    for role in {"timestamp", "valid_from"} & layout.roles.keys():
        faults.append(timestamps.unreadable(layout.roles[role], slots[role], table))
    if table == "events" and layout.fields:
        nothing = " AND ".join(f"{slots[name]} IS NULL" for name in ("item_id", *layout.fields))
        faults.append((nothing, "'the event has neither an item id nor attributes'"))
    inner = ", ".join(f"{value.sql} AS {slots[name]}" for name, value in parsed.items())
    outer = ", ".join(f"{slot} AS {quoted(name)}" for name, slot in slots.items())
    db.run(f"SET TimeZone = {literal(source.timezone)}")
    rows = f"(SELECT *, {inner} FROM {layout.rows})"
    db.make("parsed", f"SELECT _row, {first_fault(faults)} AS _fault, {outer} FROM {rows}")
    db.run("SET TimeZone = 'UTC'; DROP TABLE IF EXISTS flat")


def first_fault(faults: Sequence[tuple[str, str]]) -> str:
    """Returns SQL for the message of the first fault that applies, or NULL."""
    return f"CASE {' '.join(f'WHEN {condition} THEN {reason}' for condition, reason in faults)} END"


def _selected(raw: RawTable, table: Table, source: Source) -> str:
    """Returns SQL for the rows that are not empty and pass `where`."""
    conditions = [" OR ".join(f"{values.text(column)} IS NOT NULL" for column in raw.columns)]
    for name, allowed in source.where.items():
        if not (column := column_mapping.find_column(raw.columns, name, raw.name)):
            raise InputError(f'{raw.name} has no column "{name}", which data.{table}.where names.')
        conditions.append(f"list_contains({literals(allowed)}, {values.text(column)})")
    return f"(SELECT rowid AS _row, * FROM raw WHERE ({') AND ('.join(conditions)}))"


def _is_not_a_field(db: Session, layout: FileLayout, name: str) -> bool:
    """Whether an extra column should be left out by default.

    That is a column of events that varies within an item, one of impressions that varies within a request, or
    one of users that identifies a person.
    """
    if layout.table == "users":
        return field_inference.is_personal(db, layout.rows, name, layout.extra[name], layout.source)
    if layout.table == "events" and name not in _USUAL_ATTRIBUTES:
        owner, tolerance = ["item_id"], 0.05
    elif layout.table == "impressions":
        owner, tolerance = ["user_id", "timestamp", "request_id"], 0.01
    else:
        return False
    within = [layout.roles[role] for role in owner if role in layout.roles]
    return bool(within) and not field_inference.is_constant_within(
        db, layout.rows, layout.extra[name], within, tolerance
    )


def _refuse_unmapped_roles(layout: FileLayout) -> None:
    """Raises if an extra column looks like the label or the behaviour.

    An unmapped label would be learnt as context, and an unmapped behaviour would be lost.
    """
    wanted = {"events": ["behavior"], "impressions": ["label", "clicked"]}.get(layout.table, [])
    if any(role in layout.roles for role in wanted):
        return
    for role in wanted:
        if column := column_mapping.propose(role, list(layout.extra.values())):
            raise InputError(
                f'{layout.file}: "{column.name}" looks like the {role} column. Set '
                f"data.{layout.table}.columns.{role} to it, or list it in data.{layout.table}.ignore."
            )


def _fixed(db: Session, layout: FileLayout, role: str) -> Parsed:
    """Returns the SQL that parses one of the fixed columns."""
    table, source, column = layout.table, layout.source, layout.roles.get(role)
    if role == ARRIVAL:
        return parse_arrival(db, layout.rows, layout.roles.get("received_at"), source, table, layout.file)
    if role == "label" and column is None and (clicked := layout.roles.get("clicked")):
        item = values.text(layout.roles["item_id"])
        return Parsed(f"coalesce(list_contains({values.texts(clicked, source)}, {item}), false)::TINYINT")
    if column is None:
        kind = "BIGINT" if role == "valid_from" else COLUMNS[table][role]
        return Parsed(literal(DEFAULT_BEHAVIOR) if role == "behavior" else f"NULL::{kind}")
    match role:
        case "timestamp" | "valid_from":
            # If the mapped column is absent and the standard one is used, its format settings do not apply.
            mapped = getattr(source.columns, role)
            if mapped and column_mapping.normalize_name(mapped) != column_mapping.normalize_name(column.name):
                source = Source(timezone=source.timezone)
            parsed = timestamps.parse_time(db, layout.rows, column, source, table, layout.file)
            if role == "timestamp":
                parsed.faults.append((f"{values.text(column)} IS NULL", literal(f"{column.name} is empty")))
            return parsed
        case "behavior":
            parsed = values.identifier(column, required=False)
            old, new = literals(source.behaviors), literals(source.behaviors.values())
            renamed = f"({new})[list_position({old}, {parsed.sql})], " if source.behaviors else ""
            return Parsed(f"coalesce({renamed}{parsed.sql}, {literal(DEFAULT_BEHAVIOR)})", parsed.faults)
        case "dwell":
            parsed = values.number(column, source, table)
            negative = (f"{parsed.sql} < 0", values.error_message(column, "is negative"))
            return Parsed(
                f"{parsed.sql} / {1000 if source.dwell_unit == 'ms' else 1}", [*parsed.faults, negative]
            )
        case "value":
            return values.number(column, source, table)
        case "position":
            parsed = values.number(column, source, table)
            odd = f"{parsed.sql} NOT BETWEEN 0 AND 1e9 OR {parsed.sql} % 1 <> 0"
            return Parsed(
                parsed.sql, [*parsed.faults, (odd, values.error_message(column, "is not a position"))]
            )
        case "label":
            return values.label(column)
        case _:
            described = role == "item_id" and table == "events" and bool(layout.fields)
            parsed = values.identifier(
                column, required=role in column_mapping.REQUIRED[table] and not described
            )
            if _is_all_floats(db, layout.rows, column):
                parsed.sql = values.whole(parsed.sql)
            if table in ("items", "users"):
                total = (
                    f"lower({parsed.sql}) IN ('total', 'totals') AND _row = (SELECT count(*) - 1 FROM raw)"
                )
                parsed.faults.append((total, "'this is a row of totals'"))
            return parsed


def _is_all_floats(db: Session, rows: str, column: Column) -> bool:
    """Whether every id in the column is written like 7.0. Only then is 7.0 read as the id 7."""
    spelled = values.text(column)
    other = f"SELECT 1 FROM {rows} WHERE {values.whole(spelled)} = {spelled} LIMIT 1"
    return column.type == "VARCHAR" and not db.rows(other)
