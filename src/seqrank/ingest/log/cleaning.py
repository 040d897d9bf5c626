"""Reads and parses one file into the DuckDB table `clean`: its good rows, without keys."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from seqrank.core.config.data import DataConfig, Source
from seqrank.core.errors import InputError
from seqrank.core.progress import log
from seqrank.core.schema import COLUMNS, FieldKind, Table, normalize_behavior
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace.erased_users import ErasedUsers
from seqrank.core.workspace.manifest import TIMED, IngestStats, Manifest, Span
from seqrank.features.counters.user_limits import QUORUM
from seqrank.ingest.duckdb_session import Session, literal, literals, quoted
from seqrank.ingest.log.delete_users import drop_erased
from seqrank.ingest.parsing import parse, rejects
from seqrank.ingest.parsing.cells import missing_ids, timestamps
from seqrank.ingest.parsing.field_inference import field_name
from seqrank.ingest.parsing.field_selection import choose_fields
from seqrank.ingest.parsing.file_layout import FileLayout, detect_layout, selected_rows
from seqrank.ingest.parsing.omitted_keys import FEWEST_TO_JUDGE
from seqrank.ingest.parsing.shared_event_ids import refuse_shared_event_ids
from seqrank.ingest.reading import reader
from seqrank.ingest.reading.sources import InputFile

_LEFT_OUT = {
    "events": "which does not describe the item. To read it, set {}",
    "impressions": "which varies within one request. If it is known before the ranking, set {}, and send "
    "it to /rank as item_context",
    "users": "which few users share and so may be personal. To read it, set {}",
}


@dataclass(frozen=True)
class ParseState:
    """What earlier files have decided about how to parse the next one."""

    fields: dict[str, FieldKind]
    ignored: frozenset[str]
    spellings: dict[str, str]  # of the behaviours, by their case-folded names
    span: Span | None
    has_crowd: bool

    @classmethod
    def of(cls, manifest: Manifest, table: Table) -> ParseState:
        own = (each.stats for each in manifest.deliveries if each.stats and each.table == table)
        return cls(
            manifest.fields("items" if table == "events" else table),
            frozenset(name for stats in own for name in stats.ignored),
            _add_spellings({}, (name for delivery in manifest.deliveries for name in delivery.behaviors)),
            manifest.span,
            manifest.has_crowd,
        )

    def after(self, cleaned: CleanedFile) -> ParseState:
        """Returns the state for the file after this one."""
        ends = [*(self.span or ()), *(cleaned.span or ())]
        return ParseState(
            self.fields | cleaned.fields,
            self.ignored.union(cleaned.stats.ignored),
            _add_spellings(self.spellings, cleaned.behaviors),
            (min(ends), max(ends)) if ends else None,
            self.has_crowd or (cleaned.has_crowd and cleaned.stats.table == "events"),
        )

    def is_compatible(self, options: FileReadOptions, cleaned: CleanedFile) -> bool:
        """Whether a file that was parsed under an earlier state has the same result under this one."""
        earlier = options.state
        earliest, latest = timestamps.plausible(cleaned.central_span, self.span)
        return (
            (self.fields, self.ignored, self.has_crowd)
            == (earlier.fields, earlier.ignored, earlier.has_crowd)
            and all(self.spellings.get(normalize_behavior(name), name) == name for name in cleaned.behaviors)
            and (
                self.span == earlier.span or not any(earliest <= each <= latest for each in cleaned.outliers)
            )
        )


@dataclass(frozen=True)
class FileReadOptions:
    """A file, and everything that affects how it is parsed."""

    file: InputFile
    source: Source
    data: DataConfig
    stats: IngestStats  # still empty
    state: ParseState
    erasures: ErasedUsers


@dataclass
class CleanedFile:
    """What cleaning found out about a file. The rows themselves stay in DuckDB."""

    stats: IngestStats
    fields: dict[str, FieldKind] = field(default_factory=dict)
    behaviors: list[str] = field(default_factory=list)
    central_span: Span | None = None  # the middle 90% of its times
    span: Span | None = None  # when the crowd's rows begin and end
    has_crowd: bool = False
    outliers: list[int] = field(default_factory=list)  # the nearest rejected time on each side
    warnings: list[str] = field(default_factory=list)
    bad: rejects.Rejects | None = None

    @property
    def has_table(self) -> bool:
        """False for a file without even a header, for which `clean` is not created."""
        return self.bad is not None

    def is_refused(self, options: FileReadOptions) -> bool:
        return self.bad is not None and self.bad.exceed(options.data.max_rejected)


def clean(db: Session, options: FileReadOptions) -> CleanedFile:
    """Creates the table `clean` from a file. It has no effect outside `db`; `report` tells the user."""
    source, state, found = options.source, options.state, CleanedFile(options.stats.model_copy())
    table, stats = found.stats.table, found.stats
    raw = reader.read(db, options.file, table, source)
    if not raw.columns:
        return found
    is_filtered = source.where or source.where_not
    # A file that holds only other kinds of row may lack this table's columns.
    if is_filtered and not raw.malformed and not db.rows(f"FROM {selected_rows(raw, table, source)} LIMIT 1"):
        return found
    layout = detect_layout(db, raw, table, source, state.fields, is_first=state.span is None)
    choose_fields(db, layout, state.fields, state.ignored, is_first=state.span is None)
    parse.parse(db, layout)
    found.fields, found.warnings = layout.kinds, _column_warnings(layout, state)
    if table in TIMED:
        missing_ids.refuse_placeholders(db, table, source, raw.name)
        _skip_rows_without_ids(db, layout, state, found)
        refuse_shared_event_ids(db, layout)
    stats.erased = drop_erased(db, "parsed", options.erasures) if table != "items" else 0
    if table in TIMED:
        stats.excluded = drop_days(db, "parsed", "TRY(epoch_ms(timestamp))", options.data.exclude.days)
        _flag_impossible_times(db, options, found)
    else:
        _flag_contradictions(db, table, [*layout.kinds, *({"available"} & layout.roles.keys())])

    found.bad = bad = rejects.collect(db, raw).without(options.erasures)
    stats.rows = bad.total + stats.erased + stats.without_user + stats.without_item
    stats.rejected, stats.ignored = bad.count, layout.ignored
    db.run("DROP TABLE raw; DELETE FROM parsed WHERE _fault IS NOT NULL")
    if table == "events":
        found.behaviors = _unify_case(db, state.spellings)
    time = "timestamp" if table in TIMED else "valid_from"
    columns = f"* EXCLUDE (_row, _fault) REPLACE (epoch_ms({time}) AS {time})"
    db.run(f"CREATE OR REPLACE VIEW clean AS SELECT {columns} FROM parsed")
    return found


def report(db: Session, options: FileReadOptions, cleaned: CleanedFile, folder: Folder) -> None:
    """Logs the file's warnings, lists its bad rows in `folder`, and raises if they are too many."""
    for warning in cleaned.warnings:
        log.warning("%s", warning)
    if cleaned.bad:
        name = f"{cleaned.stats.table}-{options.file.content[:8]}.csv"
        rejects.set_aside(db, cleaned.bad, folder, name, options.data.max_rejected)


def drop_days(db: Session, rows: str, time: str, days: Sequence[date]) -> list[date]:
    """Deletes these days from a DuckDB table, and returns those that it had."""
    day = f"{time}::DATE"
    chosen = f"FROM {rows} WHERE list_contains({literals(days)}::DATE[], {day})"
    found = [each for (each,) in db.rows(f"SELECT DISTINCT {day} {chosen} ORDER BY 1")] if days else []
    if found:
        db.run(f"DELETE {chosen}")
    return found


def _column_warnings(layout: FileLayout, state: ParseState) -> list[str]:
    file, setting, warnings = layout.file, f"data.{layout.table}.fields", []
    if left_out := ", ".join(name for name in layout.ignored if name not in state.ignored):
        warnings.append(f"{file}: left out {left_out}, {_LEFT_OUT[layout.table].format(setting)}.")
    if omitted := [layout.roles[role].name for role in layout.omitted if role != "item_id"]:
        warnings.append(f"{file}: no row has {' or '.join(omitted)}.")
    if "item_id" in layout.omitted:
        return warnings
    wanted = (name for name in map(field_name, layout.source.fields or {}) if name not in layout.roles)
    absent = ", ".join(name for name in wanted if name not in layout.extra and name not in state.fields)
    if absent and not layout.extra:
        raise InputError(f"{file} has none of the columns in {setting}: {absent}.")
    if absent:
        warnings.append(f"{file} has no column for {absent}, which {setting} names.")
    return warnings + [f"{file}: {misfit}." for misfit in layout.misfits.values()]


def _skip_rows_without_ids(db: Session, layout: FileLayout, state: ParseState, found: CleanedFile) -> None:
    """Drops and counts the good rows that have no user, or no item. Raises if no row has one."""
    table, stats, roles = layout.table, found.stats, layout.roles
    rows, users, items = db.row("SELECT count(*), count(user_id), count(item_id) FROM parsed")
    rows += layout.empty_lists
    # A small file may hold only guests, and a behaviour's own folder only page views.
    is_whole = rows >= (1 if state.span is None else FEWEST_TO_JUDGE)
    if is_whole and not ("behavior" in roles and roles["behavior"].in_folder):
        if "item_id" in roles and not items:
            raise InputError(
                f'{layout.file}: no row has an item_id, since "{roles["item_id"].name}" is empty. Set '
                f"data.{table}.columns.item_id, or skip such rows with data.{table}.where_not."
            )
        if not users:
            raise InputError(
                f'{layout.file}: no row has a user_id, since "{roles["user_id"].name}" is empty. Set '
                f"data.{table}.columns.user_id or session_id, or skip such rows with data.{table}.where_not."
            )
    described = layout.fields if table == "events" and not layout.items_are_objects else ()
    no_item = " AND ".join(f"{quoted(name)} IS NULL" for name in ("item_id", *described))
    stats.without_item = layout.empty_lists + db.value(
        f"DELETE FROM parsed WHERE _fault IS NULL AND {no_item}"
    )
    stats.without_user = db.value("DELETE FROM parsed WHERE _fault IS NULL AND user_id IS NULL")
    if stats.without_user:
        advice = "" if "session_id" in roles else f" To keep them, set data.{table}.columns.session_id."
        found.warnings.append(
            f"{layout.file}: skipped {stats.without_user:,} of {rows:,} rows, which have no user.{advice}"
        )
    if stats.without_item:
        found.warnings.append(
            f"{layout.file}: skipped {stats.without_item:,} of {rows:,} rows, which have no item."
        )


def _flag_impossible_times(db: Session, options: FileReadOptions, found: CleanedFile) -> None:
    """Sets `_fault` on rows whose time is in the future, or far from the file and the log."""
    rows, span = "(FROM parsed WHERE _fault IS NULL)", options.state.span
    # A file of only a few users is compared with the log alone, like rows that come over HTTP.
    users = f"SELECT count(*) FROM (SELECT DISTINCT user_id FROM {rows} LIMIT {QUORUM})"
    found.central_span = (
        timestamps.central_span(db, rows)
        if not options.state.has_crowd or db.value(users) == QUORUM
        else None
    )
    earliest, latest = timestamps.plausible(found.central_span, span)
    nearest = f"max(timestamp) FILTER (timestamp < {earliest}), min(timestamp) FILTER (timestamp > {latest})"
    found.outliers = [each for each in db.row(f"SELECT {nearest} FROM {rows}") if each is not None]
    fault = parse.first_fault(
        timestamps.impossible(options.source, found.stats.table, found.central_span, span)
    )
    db.run(f"UPDATE parsed SET _fault = {fault} WHERE _fault IS NULL AND {fault} IS NOT NULL")


def _flag_contradictions(db: Session, table: Table, fields: Sequence[str]) -> None:
    """Sets `_fault` on rows that a later row describes differently, for the same entity and time."""
    entity = next(iter(COLUMNS[table]))
    state = f"row(0{''.join(f', {quoted(name)}' for name in fields)})"
    cause = '" is described differently further down (add valid_from, or join its values into a list)'
    db.run(f"""
        UPDATE parsed SET _fault = '{entity} "' || {entity} || {literal(cause)} WHERE _row IN (
            SELECT _row FROM parsed WHERE _fault IS NULL
            QUALIFY {state} IS DISTINCT FROM
                first({state}) OVER (PARTITION BY {entity}, valid_from ORDER BY _row DESC)
        )""")


def _unify_case(db: Session, spellings: Mapping[str, str]) -> list[str]:
    """Merges behaviours such as `View` and `view`, and returns the file's behaviours.

    The log's spelling wins, or else the one that most rows have.
    """
    given = [
        name for (name,) in db.rows("SELECT behavior FROM parsed GROUP BY 1 ORDER BY count(*) DESC, 1 DESC")
    ]
    spellings = _add_spellings(spellings, given)
    for name in given:
        if (usual := spellings[normalize_behavior(name)]) != name:
            db.run(f"UPDATE parsed SET behavior = {literal(usual)} WHERE behavior = {literal(name)}")
    return sorted({spellings[normalize_behavior(name)] for name in given})


def _add_spellings(spellings: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Adds the names that are new regardless of case. The first spelling of each wins."""
    return {normalize_behavior(name): name for name in reversed(list(names))} | dict(spellings)
