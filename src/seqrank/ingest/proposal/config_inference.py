"""Proposes settings for a user's files from their first rows, and reads those rows under the proposal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from seqrank.core.config.data import DataConfig, Source
from seqrank.core.errors import InputError
from seqrank.core.schema import DEFAULT_BEHAVIOR, TABLES, Table
from seqrank.core.workspace.manifest import TIMED, usual_clicks
from seqrank.ingest.duckdb_session import Session, session
from seqrank.ingest.parsing import explode, parse, rejects
from seqrank.ingest.parsing.cells import behavior_names, missing_ids, time_spellings, timestamps, values
from seqrank.ingest.parsing.field_inference import field_name
from seqrank.ingest.parsing.field_selection import choose_fields
from seqrank.ingest.parsing.file_layout import FileLayout, detect_layout, selected_rows
from seqrank.ingest.parsing.shared_event_ids import lost_events
from seqrank.ingest.proposal import row_kinds
from seqrank.ingest.proposal.role_inference import RoleFinder, Roles
from seqrank.ingest.reading import column_mapping, partitions, reader, sources
from seqrank.ingest.reading.column_mapping import normalize_name
from seqrank.ingest.reading.sources import InputFile

SAMPLE_LINES = 200_000
_MOST_EMPTY_FILES = 20


@dataclass
class Proposal:
    settings: dict[str, Any] = field(default_factory=dict)  # keys of `Source`
    notes: list[str] = field(default_factory=list)  # how it was read, for the user to confirm
    doubt: str | None = None  # what the user has to settle before the file can be read


def propose_sources(data: DataConfig) -> dict[Table, Proposal]:
    """Returns a proposal for each table that has a path, and for each whose rows are among the events."""
    proposals: dict[Table, Proposal] = {}
    among_events = None
    with session() as db:
        for table in TABLES:
            source: Source = getattr(data, table)
            if not source.path and not (among_events and table in among_events.by_table):
                continue
            proposal = proposals[table] = Proposal()
            if not source.path:
                source = data.events
                # Such rows carry many columns that a caller of /rank cannot send.
                proposal.settings |= {"fields": {}} if table == "impressions" else {}
            files = sources.sample(table, source, db.scratch, SAMPLE_LINES)
            folders = _folder_values(files)
            raw = _read_first(db, files, table, source)
            if kinds := row_kinds.find_row_kinds(db, raw.columns, folders):
                among_events = kinds if table == "events" else among_events
                proposal.settings |= kinds.settings(table)
                if own := [
                    each
                    for each in files
                    if partitions.folder_values(each.url).get(kinds.column) in kinds.by_table.get(table, ())
                ]:
                    files, raw = own, _read_first(db, own, table, source)
            try:
                raw, roles, files = _find_roles(db, raw, table, _with(source, proposal), files)
                is_among_events = table == "impressions" and not data.impressions.path
                if is_among_events and "item_id" in roles.unsettled:
                    shown = ", ".join(*proposals.pop(table).settings["where"].values())
                    proposals["events"].notes.append(
                        f"The rows of {shown} name no item, so are not read (see data.impressions)."
                    )
                    continue
                _fill(db, raw, table, source, proposal, roles, files)
            except InputError as error:
                proposal.doubt = str(error)
    return proposals


def _folder_values(files: Sequence[InputFile]) -> dict[str, list[str]]:
    found: dict[str, dict[str, None]] = {}
    for file in files:
        for name, value in partitions.folder_values(file.url).items():
            found.setdefault(name, {}).update({value: None} if value else {})
    return {name: list(own) for name, own in found.items()}


def _read_first(db: Session, files: Sequence[InputFile], table: Table, source: Source) -> reader.RawTable:
    """Reads the start of the first file that has rows, or else of one that has only a header."""
    if not files:
        raise InputError(f"{source.path} holds no data files.")
    for file in files[:_MOST_EMPTY_FILES]:
        raw = reader.read(db, file, table, source, limit=SAMPLE_LINES)
        if raw.columns and db.value("SELECT count(*) FROM raw"):
            break
    if not raw.columns:
        raise InputError(f"{raw.name} is empty.")
    return raw


def _with(source: Source, proposal: Proposal) -> Source:
    return Source.model_validate(source.model_dump(exclude_defaults=True) | proposal.settings)


def _find_roles(
    db: Session, raw: reader.RawTable, table: Table, source: Source, files: list[InputFile]
) -> tuple[reader.RawTable, Roles, list[InputFile]]:
    """Finds the roles in `raw`, or else in the first later file that has an item.

    A lake's first folder may hold only page views. The files are returned with the one that was read first.
    """
    folders = _folder_values(files)
    roles = RoleFinder(db, raw, table, source, folders).find()
    if "item_id" not in roles.unsettled or len(files) == 1:
        return raw, roles, files
    # One file of each kind of folder comes first.
    kinds = {partitions.kind_of(each): each for each in reversed(files)}
    later = dict.fromkeys([*sorted(kinds.values(), key=lambda each: each.name), *files])
    for file in list(later)[1:_MOST_EMPTY_FILES]:
        other = reader.read(db, file, table, source, limit=SAMPLE_LINES)
        if (
            other.columns
            and "item_id" in (found := RoleFinder(db, other, table, source, folders).find()).chosen
        ):
            return other, found, [file, *(each for each in files if each != file)]
    return _read_first(db, files, table, source), roles, files


def _fill(
    db: Session,
    raw: reader.RawTable,
    table: Table,
    given: Source,
    proposal: Proposal,
    roles: Roles,
    files: Sequence[InputFile],
) -> None:
    """Adds settings step by step, each judged under those before it. Raises what a run would raise."""
    settings, folders = proposal.settings, _folder_values(files)

    def source() -> Source:
        return _with(given, proposal)

    if roles.mapping:
        settings["columns"] = roles.mapping
    for role, others in roles.runners_up.items():
        if others:
            names = ", ".join(column.name for column in others[:5])
            proposal.notes.append(
                f"{role} is taken to be {roles.chosen[role].name}. It could also be: {names}."
            )
    if "dwell" in roles.mapping and {"ms", "msec", "millis"} & {
        *column_mapping.words(roles.chosen["dwell"].name)
    }:
        settings["dwell_unit"] = "ms"
    if table == "impressions":  # an outcome that is no label, such as a count of clicks, is no context either
        free = [column for column in raw.columns if column not in roles.chosen.values()]
        if outcomes := [c.name for c in free if column_mapping.propose("label", [c], nested=True)]:
            settings["ignore"] = outcomes
    if table not in TIMED:
        _settle_catalogue(db, raw, table, source(), roles, proposal)
    if any(isinstance(each, list) for each in roles.mapping.values()):
        raw = _read_first(db, files, table, source())
    elif (item := roles.chosen.get("item_id")) and explode.is_named_as_list(item):
        separator = explode.other_separator(db, selected_rows(raw, table, source()), item, source())
        settings |= {"list_separator": separator} if separator else {}

    try:
        layout = detect_layout(db, raw, table, source(), {})
    except InputError:
        if not roles.unsettled:
            raise
        raise column_mapping.missing(roles.unsettled, raw.columns, table, source(), raw.name) from None
    settings |= _time_settings(db, layout)
    choose_fields(db, layout, {}, [])
    parse.parse(db, layout)
    settings |= _field_settings(layout)
    if table in TIMED:
        settings |= missing_ids.settings_for(
            missing_ids.find_placeholders(db, table, source(), any_share=True), source()
        )
    if lost_events(db, layout):
        name = layout.roles["event_id"].name
        roles.mapping.pop("event_id", None)
        settings["ignore"] = [*settings.get("ignore", ()), name]
        proposal.notes.append(f"{name} is not read, since different events share it.")
    if table == "events":
        column = layout.roles.get("behavior")
        counted = db.rows(
            "SELECT behavior FROM parsed WHERE item_id IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1"
        )
        behaviors = folders[column.name] if column and column.in_folder else [name for (name,) in counted]
        skipped = source().where_not.get(column.name, ()) if column else ()
        proposal.notes += _describe_behaviors([name for name in behaviors if name not in skipped])
    if (bad := rejects.collect(db, raw)).exceed(DataConfig().max_rejected):
        raise InputError(f"{bad.first()} {bad.count:,} of the first {bad.total:,} rows cannot be read.")


def _settle_catalogue(
    db: Session, raw: reader.RawTable, table: Table, source: Source, roles: Roles, proposal: Proposal
) -> None:
    """Skips the rows without an id, such as Shopify's further images, and tells of an unread availability."""
    entity, rows = roles.chosen.get(column_mapping.REQUIRED[table][0]), selected_rows(raw, table, source)
    if entity and db.rows(f"FROM {rows} WHERE {values.text(entity)} IS NULL LIMIT 1"):
        proposal.settings["where_not"] = {**proposal.settings.get("where_not", {}), entity.name: [""]}
        proposal.notes.append(f"Rows without a {entity.name} are skipped.")
    column = column_mapping.propose("available", raw.columns)
    if table == "items" and column and "available" not in roles.chosen:
        proposal.notes.append(
            f"{column.name} takes no item off sale, since not all of its values say yes or no."
        )


def _time_settings(db: Session, layout: FileLayout) -> dict[str, Any]:
    """Returns the unit or the order of day and month, which a later file may be too small to show."""
    if not (time := layout.roles.get("timestamp") or layout.roles.get("valid_from")):
        return {}
    if unit := timestamps.infer_unit(db, layout.rows, time, layout.table, layout.file):
        return {"time_unit": unit}
    where = f"{layout.file}: {time.name}"
    day_first = time_spellings.is_day_first(
        db, layout.rows, values.text(time), layout.source, where, layout.table
    )
    return {} if day_first is None else {"day_first": day_first}


def _field_settings(layout: FileLayout) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    columns = [*layout.roles.values(), *(each.column for each in layout.fields.values())]
    if any(column.decimal_comma for column in columns):
        settings["decimal"] = ","
    if layout.fields and layout.source.fields is None:
        settings["fields"] = dict(_field_setting(layout, name) for name in layout.fields)
    if layout.ignored:
        settings["ignore"] = [*layout.source.ignore, *(layout.extra[name].name for name in layout.ignored)]
    return settings


def _field_setting(layout: FileLayout, name: str) -> tuple[str, str | Mapping[str, str]]:
    """Returns a field's entry in `fields`. One beside the item's id, as `items.price`, is named `price`."""
    column, item = layout.fields[name].column, layout.roles.get("item_id")
    parent, _, leaf = column.name.rpartition(".")
    is_beside = item is not None and item.is_inside(parent)
    if is_beside and layout.table == "events" and field_name(leaf) not in layout.extra:
        short = field_name(leaf)
    else:
        short = name
    # A stated kind rejects the rows that do not fit it, and an inferred one does not.
    entry: dict[str, str] = {} if name in layout.misfits else {"kind": layout.fields[name].kind}
    if normalize_name(short) != normalize_name(column.name):
        entry["column"] = column.name
    return short, entry["kind"] if entry.keys() == {"kind"} else entry


def _describe_behaviors(behaviors: Sequence[str]) -> list[str]:
    if list(behaviors) == [DEFAULT_BEHAVIOR]:
        return ["No column names a behaviour, so every event is a target."]
    clicks, lines = usual_clicks(behaviors), []
    for name in behaviors[:30]:
        if behavior_names.is_history_only(name):
            reading = f"{behavior_names.meaning(name)}, so only history (see data.history_only)"
        else:
            reading = "a target and a click" if name in clicks or not clicks else "a target"
        lines.append(f"behaviour {name}: {reading}")
    return lines + [f"and {len(behaviors) - 30:,} more behaviours"] * (len(behaviors) > 30)
