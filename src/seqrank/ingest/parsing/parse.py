"""Converts the table `raw` to the table `parsed`, which has typed columns and a `_fault` for each bad row.

A fault is a pair of SQL expressions: a condition that makes a row bad, and the message for it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.core.schema import ARRIVAL, COLUMNS, DEFAULT_BEHAVIOR, MAX_ID, SESSION_PREFIX, FieldKind, Table
from seqrank.core.workspace.manifest import TIMED
from seqrank.ingest.duckdb_session import Session, literal, literals, quoted
from seqrank.ingest.parsing import (
    amounts,
    behavior_names,
    explode,
    field_inference,
    field_owners,
    missing_ids,
    timestamps,
    values,
)
from seqrank.ingest.parsing.arrival_times import parse_arrival
from seqrank.ingest.parsing.field_inference import ParsedField
from seqrank.ingest.parsing.values import Parsed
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
) -> FileLayout:
    """Finds the fixed columns, and unnests lists. `known` holds the fields that the log already has.

    `is_log` is False for requests to score, which need no optional column and must all be answered.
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
    if absent := {role: column_mapping.likely(role, rest) for role in needed if role not in roles}:
        raise column_mapping.missing(absent, raw.columns, table, source, raw.name)

    layout = FileLayout(table, source, raw.name, selected_rows(raw, table, source), roles, extra, is_log)
    if "item_id" in roles:
        _explode(db, layout, _filters(raw, table, source), known)
    for role, column in layout.roles.items():
        if values.is_list(column) and role != "clicked":
            raise InputError(
                f'{raw.name}: "{column.name}" holds a list, and a row has one {role}. '
                f"Set data.{table}.columns.{role} to another column."
            )
    return layout


def choose_fields(
    db: Session,
    layout: FileLayout,
    known: Mapping[str, FieldKind],
    ignored: Collection[str],
    is_first: bool = True,
) -> None:
    """Decides which extra columns are fields, and their kinds. What `known` and `ignored` say is kept.

    `is_first` says that the log has no events yet.
    """
    source = layout.source
    if source.fields is None:
        _refuse_unmapped_roles(db, layout, {*known, *ignored})
    for name, column in sorted(layout.extra.items()):
        kind = field_inference.declared_kind(name, source, known, layout.file)
        is_field: bool | None
        if source.fields is not None or (kind and layout.table != "events"):
            is_field = True
        elif name in ignored:
            is_field = False
        elif kind:
            is_field = not (is_first and _follows_the_user(db, layout, column))
        else:
            is_field = _is_a_field(db, layout, name)
        if is_field is False:
            layout.ignored.append(name)
        elif is_field and (kind := kind or field_inference.infer_kind(db, layout.rows, name, column, source)):
            layout.fields[name] = ParsedField(column, kind)


def parse(db: Session, layout: FileLayout) -> None:
    """Creates the table `parsed`. Times are Unix milliseconds.

    In a log, a row that has no user or no item may have no fault. It is the caller's to count and drop.
    """
    table, source = layout.table, layout.source
    if table == "events" and "value" in layout.fields:
        raise InputError(f'{layout.file}: "value" is an event\'s amount. Give that field another name.')
    _settle_decimal_marks(db, layout)
    parsed = {name: parse_role(db, layout, name) for name in COLUMNS[table] if name != "key"}
    if table == "items":
        parsed["available"] = parse_role(db, layout, "available")
    parsed |= {name: _parse_field(db, layout, name) for name in layout.fields}
    # Values get numbered names until the end, so that a field called c1 cannot shadow a raw column.
    slots = {name: f"_{n}" for n, name in enumerate(parsed)}
    faults = [*layout.faults, *_lacking_ids(db, layout, slots)]
    faults += [fault for value in parsed.values() for fault in value.faults]
    for role in {"timestamp", "valid_from"} & layout.roles.keys():
        faults.append(timestamps.unreadable(layout.roles[role], slots[role], table))
    inner = ", ".join(f"{value.sql} AS {slots[name]}" for name, value in parsed.items())
    outer = ", ".join(f"{slot} AS {quoted(name)}" for name, slot in slots.items())
    db.run(f"SET TimeZone = {literal(source.timezone)}")
    rows = f"(SELECT *, {inner} FROM {layout.rows})"
    db.make("parsed", f"SELECT _row, {first_fault(faults)} AS _fault, {outer} FROM {rows}")
    db.run("SET TimeZone = 'UTC'; DROP TABLE IF EXISTS flat")


def first_fault(faults: Sequence[tuple[str, str]]) -> str:
    """Returns SQL for the message of the first fault that applies, or NULL."""
    return f"CASE {' '.join(f'WHEN {condition} THEN {reason}' for condition, reason in faults)} END"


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


def _is_a_field(db: Session, layout: FileLayout, name: str) -> bool | None:
    """Whether an extra column is read by default, or None if this file cannot tell.

    A column of events must describe the item, one of impressions must be the same throughout a request, and
    one of users must not identify a person.
    """
    column, roles = layout.extra[name], layout.roles
    if layout.table == "users":
        return not field_inference.is_personal(db, layout.rows, name, column, layout.source)
    if layout.table == "impressions":
        request = [
            roles[role] for role in ("timestamp", "user_id", "session_id", "request_id") if role in roles
        ]
        return field_inference.is_constant_within(db, layout.rows, column, request, 0.01)
    if layout.table == "items" or name in USUAL_ATTRIBUTES or "item_id" not in roles:
        return True
    if column.in_folder:
        return False
    return field_owners.describes_item(db, layout.rows, column, roles["item_id"], roles["user_id"])


def _follows_the_user(db: Session, layout: FileLayout, column: Column) -> bool:
    item, user = layout.roles.get("item_id"), layout.roles["user_id"]
    return item is not None and field_owners.describes_user(db, layout.rows, column, item, user)


def _refuse_unmapped_roles(db: Session, layout: FileLayout, settled: Collection[str]) -> None:
    """Raises if an extra column that the log has not seen looks like the label or the behaviour.

    An unmapped label would be learnt as context, and an unmapped behaviour would be lost.
    """
    wanted = {"events": ["behavior"], "impressions": ["label", "clicked"]}.get(layout.table, [])
    if any(role in layout.roles for role in wanted):
        return
    unseen = [column for name, column in layout.extra.items() if name not in settled]
    for role in wanted:
        column = column_mapping.propose(role, unseen, nested=role != "behavior")
        if role == "behavior" and not column:
            column = next(
                (each for each in unseen if behavior_names.holds_behaviors(db, layout.rows, each)), None
            )
        if column:
            raise InputError(
                f'{layout.file}: "{column.name}" looks like the {role} column. Set '
                f"data.{layout.table}.columns.{role} to it, or list it in data.{layout.table}.ignore."
            )


def _settle_decimal_marks(db: Session, layout: FileLayout) -> None:
    types = COLUMNS[layout.table]
    numbers = {
        role: column for role, column in layout.roles.items() if types.get(role) in ("FLOAT", "DOUBLE")
    }
    numbers |= {name: each.column for name, each in layout.fields.items() if each.kind == "numeric"}
    marked = amounts.with_decimal_marks(db, layout.rows, numbers, layout.source, layout.table, layout.file)
    for name, column in marked.items():
        if name in layout.fields:
            layout.fields[name] = replace(layout.fields[name], column=column)
        else:
            layout.roles[name] = column


def _parse_field(db: Session, layout: FileLayout, name: str) -> Parsed:
    """Returns the SQL that parses a field.

    A kind that seqrank inferred rejects no row while most values fit it. The others are read as unknown.
    """
    parsed = layout.fields[name].parse(layout.source, layout.table)
    if not (parsed.faults and layout.is_log) or name in field_inference.configured_kinds(layout.source):
        return parsed
    bad = " OR ".join(f"({condition})" for condition, _ in parsed.faults)
    if not (misfits := db.value(f"SELECT count(*) FROM {layout.rows} WHERE {bad}")):
        return parsed
    if misfits > db.value(f"SELECT count({parsed.sql}) FROM {layout.rows} WHERE ({bad}) IS NOT TRUE"):
        return parsed
    example = db.value(f"SELECT {first_fault(parsed.faults)} FROM {layout.rows} WHERE {bad} LIMIT 1")
    layout.misfits[name] = f"{example}. {misfits:,} such values are read as unknown"
    return Parsed(f"CASE WHEN ({bad}) IS NOT TRUE THEN {parsed.sql} END")


def _lacking_ids(db: Session, layout: FileLayout, slots: Mapping[str, str]) -> list[tuple[str, str]]:
    """Returns the faults for rows without a user or an item. In a log, most such rows are normal."""
    table, item = layout.table, layout.roles.get("item_id")
    if table not in TIMED or not layout.is_log:
        return [
            (f"{slots[role]} IS NULL", literal(f"{layout.roles[role].name} is empty"))
            for role in ("user_id", "item_id")
            if role in layout.roles
        ]
    if layout.items_are_objects or "" in layout.source.missing:
        return []
    described = list(layout.fields) if table == "events" else []
    conditions = [f"{slots['user_id']} IS NOT NULL", *(f"{slots[name]} IS NULL" for name in described)]
    if item is None:
        return [(" AND ".join(conditions), "'the event has neither an item id nor attributes'")]
    empty = f"{values.text(item)} IS NULL"
    given, lacking = db.row(
        f"SELECT count(*) FILTER (NOT {empty}), count(*) FILTER ({empty}) FROM {layout.rows}"
    )
    if not given or not lacking:
        return []
    if behavior := layout.roles.get("behavior"):
        # A login or a page view is not about an item.
        name = f"coalesce({values.text(behavior)}, '')"
        unrelated = db.rows(f"""
            SELECT {name} AS name FROM {layout.rows} GROUP BY 1
            HAVING bool_and({empty}) OR regexp_matches(name, '(?i)page|screen|search')""")
        conditions.append(f"NOT list_contains({literals(each for (each,) in unrelated)}, {name})")
    cause = f'{item.name} is empty (to skip such rows, add "" to data.{table}.missing)'
    return [(" AND ".join([empty, *conditions]), literal(cause))]


def parse_role(db: Session, layout: FileLayout, role: str) -> Parsed:
    """Returns the SQL that parses one of the fixed columns."""
    table, source, column = layout.table, layout.source, layout.roles.get(role)
    if role == ARRIVAL:
        return parse_arrival(db, layout.rows, layout.roles.get("received_at"), source, table, layout.file)
    if role == "label" and column is None and (clicked := layout.roles.get("clicked")):
        item = values.text(layout.roles["item_id"])
        return Parsed(f"coalesce(list_contains({values.texts(clicked, source)}, {item}), false)::TINYINT")
    if column is None:
        kind = {"valid_from": "BIGINT", "available": "BOOLEAN"}.get(role) or COLUMNS[table][role]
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
            parsed = values.identifier(column)
            old, new = literals(source.behaviors), literals(source.behaviors.values())
            renamed = f"({new})[list_position({old}, {parsed.sql})], " if source.behaviors else ""
            return Parsed(f"coalesce({renamed}{parsed.sql}, {literal(DEFAULT_BEHAVIOR)})", parsed.faults)
        case "dwell":
            parsed = values.number(column, source, table)
            negative = (f"{parsed.sql} < 0", values.error_message(column, "is negative"))
            return Parsed(
                f"{parsed.sql} / {1000 if source.dwell_unit == 'ms' else 1}", [*parsed.faults, negative]
            )
        case "value":  # an order's total is split evenly among its items
            parsed = values.number(column, source, table)
            return Parsed(f"{parsed.sql} / ({layout.sharing})", parsed.faults)
        case "position":
            parsed = values.number(column, source, table)
            odd = f"{parsed.sql} NOT BETWEEN 0 AND 1e9 OR {parsed.sql} % 1 <> 0"
            return Parsed(
                parsed.sql, [*parsed.faults, (odd, values.error_message(column, "is not a position"))]
            )
        case "label":
            return values.label(column)
        case "available":
            return values.availability(column)
        case "user_id" if session := layout.roles.get("session_id"):
            user, visit = _identifier(db, layout, role), _identifier(db, layout, "session_id")
            faults = [(f"{user.sql} IS NULL AND {condition}", reason) for condition, reason in visit.faults]
            longest = MAX_ID - len(SESSION_PREFIX)
            too_long = values.error_message(session, f"is longer than {longest} characters")
            faults.append((f"{user.sql} IS NULL AND length({visit.sql}) > {longest}", too_long))
            return Parsed(f"coalesce({user.sql}, '{SESSION_PREFIX}' || {visit.sql})", user.faults + faults)
        case _:
            parsed = _identifier(db, layout, role)
            if table in ("items", "users"):
                total = (
                    f"lower({parsed.sql}) IN ('total', 'totals') AND _row = (SELECT count(*) - 1 FROM raw)"
                )
                parsed.faults.append((total, "'this is a row of totals'"))
            return parsed


def _identifier(db: Session, layout: FileLayout, role: str) -> Parsed:
    """Returns the SQL for an id, which is NULL where its spelling means no value."""
    column, spelled = layout.roles[role], values.text(layout.roles[role])
    absent = missing_ids.absent_ids(layout.source, of_visitor=role in ("user_id", "session_id"))
    absent = {each for each in absent if each.isdecimal() or not column.digits}
    parsed, listed = values.identifier(column), ", ".join(map(literal, sorted({"", *absent})))
    # 7.0 is read as the id 7 only if every id in the column is written that way.
    other = f"FROM {layout.rows} WHERE {values.whole(spelled)} = {spelled} AND {spelled} NOT IN ({listed})"
    if column.type == "VARCHAR" and not db.rows(f"SELECT 1 {other} LIMIT 1"):
        parsed.sql = values.whole(parsed.sql)
    if absent:
        parsed.sql = f"CASE WHEN {parsed.sql} NOT IN ({listed}) THEN {parsed.sql} END"
    return parsed
