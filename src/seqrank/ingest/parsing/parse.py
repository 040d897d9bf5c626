"""Converts the table `raw` to the table `parsed`, which has typed columns and a `_fault` for each bad row.

A fault is a pair of SQL expressions: a condition that makes a row bad, and the message for it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.core.schema import ARRIVAL, COLUMNS, DEFAULT_BEHAVIOR, MAX_ID, SESSION_PREFIX
from seqrank.core.workspace.manifest import TIMED
from seqrank.ingest.duckdb_session import Session, literal, literals, quoted
from seqrank.ingest.parsing import field_inference
from seqrank.ingest.parsing.cells import amounts, missing_ids, timestamps, values
from seqrank.ingest.parsing.cells.arrival_times import parse_arrival
from seqrank.ingest.parsing.cells.values import Parsed
from seqrank.ingest.parsing.file_layout import FileLayout
from seqrank.ingest.reading import column_mapping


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
    faults = [_row_of_totals(layout), *layout.faults, *_lacking_ids(db, layout, slots)]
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
            mapped = source.columns.name_of(role)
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
            return _identifier(db, layout, role)


def _row_of_totals(layout: FileLayout) -> tuple[str, str]:
    """Returns the fault for the sums that a spreadsheet has in its last row."""
    ids = (values.text(layout.roles[role]) for role in ("user_id", "item_id") if role in layout.roles)
    conditions = [" OR ".join(f"lower({each}) IN ('total', 'totals')" for each in ids)]
    conditions.append("_row = (SELECT count(*) - 1 FROM raw)")
    if time := layout.roles.get("timestamp"):
        conditions.insert(0, f"{values.text(time)} IS NULL")
    return f"({') AND ('.join(conditions)})", "'this is a row of totals'"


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
