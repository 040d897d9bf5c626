"""One file as the DuckDB table `clean`: its good rows, in the log's columns but for the key."""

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
from seqrank.ingest.parsing import parse, rejects, timestamps
from seqrank.ingest.parsing.field_inference import field_name
from seqrank.ingest.reading import reader
from seqrank.ingest.reading.sources import InputFile

_LEFT_OUT = {
    "events": "which varies between the events of one item. To read it, set {}",
    "impressions": "which varies within one request. If it is known before the ranking, set {}, and send "
    "it to /rank as item_context",
    "users": "which few users share and so may be personal. To read it, set {}",
}


@dataclass(frozen=True)
class ParseState:
    """What the earlier files settled about how to read the next one."""

    fields: dict[str, FieldKind]
    ignored: frozenset[str]
    spellings: dict[str, str]  # of the behaviours, by their folded names
    span: Span | None
    has_crowd: bool

    @classmethod
    def of(cls, manifest: Manifest, table: Table) -> ParseState:
        own = (each.stats for each in manifest.deliveries if each.stats and each.table == table)
        return cls(
            manifest.fields("items" if table == "events" else table),
            frozenset(name for stats in own for name in stats.ignored),
            _spelled({}, (name for delivery in manifest.deliveries for name in delivery.behaviors)),
            manifest.span,
            manifest.has_crowd,
        )

    def after(self, read: CleanedFile) -> ParseState:
        ends = [*(self.span or ()), *(read.span or ())]
        return ParseState(
            self.fields | read.fields,
            self.ignored.union(read.stats.ignored),
            _spelled(self.spellings, read.behaviors),
            (min(ends), max(ends)) if ends else None,
            self.has_crowd or (read.has_crowd and read.stats.table == "events"),
        )

    def upholds(self, reading: FileReadOptions, read: CleanedFile) -> bool:
        """Whether a file that was read under an earlier precedent would come out the same under this one."""
        earlier = reading.precedent
        earliest, latest = timestamps.plausible(read.bulk, self.span)
        return (
            (self.fields, self.ignored, self.has_crowd)
            == (earlier.fields, earlier.ignored, earlier.has_crowd)
            and all(self.spellings.get(normalize_behavior(name), name) == name for name in read.behaviors)
            and (self.span == earlier.span or not any(earliest <= each <= latest for each in read.strays))
        )


@dataclass(frozen=True)
class FileReadOptions:
    """A file, and all that decides what it becomes."""

    file: InputFile
    source: Source
    data: DataConfig
    stats: IngestStats  # still empty
    precedent: ParseState
    erasures: ErasedUsers


@dataclass
class CleanedFile:
    stats: IngestStats
    fields: dict[str, FieldKind] = field(default_factory=dict)
    behaviors: list[str] = field(default_factory=list)
    bulk: Span | None = None  # of its times
    span: Span | None = None  # of its crowd
    has_crowd: bool = False
    strays: list[int] = field(default_factory=list)  # the nearest of the times that are far from it
    warnings: list[str] = field(default_factory=list)
    bad: rejects.Rejects | None = None

    @property
    def has_table(self) -> bool:
        """A file without even a header makes none."""
        return self.bad is not None

    def is_refused(self, reading: FileReadOptions) -> bool:
        return self.bad is not None and self.bad.exceed(reading.data.max_rejected)


def clean(db: Session, reading: FileReadOptions) -> CleanedFile:
    """It changes nothing outside `db`, and leaves telling the user to `report`."""
    source, precedent, found = reading.source, reading.precedent, CleanedFile(reading.stats.model_copy())
    table, stats = found.stats.table, found.stats
    raw = reader.read(db, reading.file, table, source)
    if not raw.columns:
        return found
    layout = parse.lay_out(db, raw, table, source, precedent.fields)
    parse.choose_fields(db, layout, precedent.fields, precedent.ignored)
    found.fields, found.warnings = layout.kinds, _column_warnings(layout, precedent)
    parse.parse(db, layout)
    stats.erased = drop_erased(db, "parsed", reading.erasures) if table != "items" else 0
    if table in TIMED:
        stats.excluded = drop_days(db, "parsed", "TRY(epoch_ms(timestamp))", reading.data.exclude.days)
        _flag_impossible_times(db, reading, found)
    else:
        _flag_contradictions(db, table, [*layout.kinds, *({"available"} & layout.roles.keys())])

    found.bad = bad = rejects.collect(db, raw).without(reading.erasures)
    stats.rows, stats.rejected, stats.ignored = bad.total + stats.erased, bad.count, layout.ignored
    db.run("DROP TABLE raw; DELETE FROM parsed WHERE _fault IS NOT NULL")
    if table == "events":
        found.behaviors = _unify_case(db, precedent.spellings)
    time = "timestamp" if table in TIMED else "valid_from"
    columns = f"* EXCLUDE (_row, _fault) REPLACE (epoch_ms({time}) AS {time})"
    db.run(f"CREATE OR REPLACE VIEW clean AS SELECT {columns} FROM parsed")
    return found


def report(db: Session, reading: FileReadOptions, read: CleanedFile, folder: Folder) -> None:
    """Lists the bad rows in `folder`, and raises if they are too many."""
    for warning in read.warnings:
        log.warning("%s", warning)
    if read.bad:
        name = f"{read.stats.table}-{reading.file.content[:8]}.csv"
        rejects.set_aside(db, read.bad, folder, name, reading.data.max_rejected)


def drop_days(db: Session, rows: str, time: str, days: Sequence[date]) -> list[date]:
    """Deletes these days from a DuckDB table, and returns those that it had."""
    day = f"{time}::DATE"
    chosen = f"FROM {rows} WHERE list_contains({literals(days)}::DATE[], {day})"
    found = [each for (each,) in db.rows(f"SELECT DISTINCT {day} {chosen} ORDER BY 1")] if days else []
    if found:
        db.run(f"DELETE {chosen}")
    return found


def _column_warnings(layout: parse.FileLayout, precedent: ParseState) -> list[str]:
    file, setting, warnings = layout.file, f"data.{layout.table}.fields", []
    if left_out := ", ".join(name for name in layout.ignored if name not in precedent.ignored):
        warnings.append(f"{file}: left out {left_out}, {_LEFT_OUT[layout.table].format(setting)}.")
    wanted = (name for name in map(field_name, layout.source.fields or {}) if name not in layout.roles)
    absent = ", ".join(name for name in wanted if name not in layout.spare and name not in precedent.fields)
    if absent and not layout.spare:
        raise InputError(f"{file} has none of the columns in {setting}: {absent}.")
    if absent:
        warnings.append(f"{file} has no column for {absent}, which {setting} names.")
    return warnings


def _flag_impossible_times(db: Session, reading: FileReadOptions, found: CleanedFile) -> None:
    rows, span = "(FROM parsed WHERE _fault IS NULL)", reading.precedent.span
    # Like rows that come over HTTP, a few users' are held against the log alone.
    users = f"SELECT count(*) FROM (SELECT DISTINCT user_id FROM {rows} LIMIT {QUORUM})"
    found.bulk = (
        timestamps.bulk(db, rows) if not reading.precedent.has_crowd or db.value(users) == QUORUM else None
    )
    earliest, latest = timestamps.plausible(found.bulk, span)
    nearest = f"max(timestamp) FILTER (timestamp < {earliest}), min(timestamp) FILTER (timestamp > {latest})"
    found.strays = [each for each in db.row(f"SELECT {nearest} FROM {rows}") if each is not None]
    fault = parse.first_fault(timestamps.impossible(reading.source, found.stats.table, found.bulk, span))
    db.run(f"UPDATE parsed SET _fault = {fault} WHERE _fault IS NULL AND {fault} IS NOT NULL")


def _flag_contradictions(db: Session, table: Table, fields: Sequence[str]) -> None:
    """Of two rows that describe one entity differently at one time, the lower in the file stands."""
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
    """`View` and `view` are one behaviour, spelled as the log spells it, or else as most rows do."""
    given = [
        name for (name,) in db.rows("SELECT behavior FROM parsed GROUP BY 1 ORDER BY count(*) DESC, 1 DESC")
    ]
    spellings = _spelled(spellings, given)
    for name in given:
        if (usual := spellings[normalize_behavior(name)]) != name:
            db.run(f"UPDATE parsed SET behavior = {literal(usual)} WHERE behavior = {literal(name)}")
    return sorted({spellings[normalize_behavior(name)] for name in given})


def _spelled(spellings: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """The first spelling of each stands."""
    return {normalize_behavior(name): name for name in reversed(list(names))} | dict(spellings)
