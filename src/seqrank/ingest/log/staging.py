"""Stages new data: writes its partitions and returns the next manifest, without changing the log."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from seqrank.core.config.data import DataConfig, ShopConfig, Source
from seqrank.core.documents import digest
from seqrank.core.executor import Executor
from seqrank.core.progress import log
from seqrank.core.schema import COLUMNS, DEFAULT_BEHAVIOR, StoredTable, Table
from seqrank.core.source_locations import is_database
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.erased_users import read_erasures
from seqrank.core.workspace.manifest import TIMED, IngestedFile, IngestStats, Manifest
from seqrank.features.encoding.vocabulary import kinds
from seqrank.ingest.duckdb_session import column_types, literal, quoted
from seqrank.ingest.log import exclusions
from seqrank.ingest.log.append import append_files, append_rows
from seqrank.ingest.log.availability import add_marks
from seqrank.ingest.log.cleaning import FileReadOptions, ParseState, drop_days
from seqrank.ingest.log.decisions import decide_clicks, decide_history_only, unread_fields
from seqrank.ingest.log.delete_users import drop_erased, remove_erased_users
from seqrank.ingest.log.link_import import add_logins
from seqrank.ingest.log.transaction import LogTransaction, open_transaction
from seqrank.ingest.reading import partitions, sources
from seqrank.ingest.reading.presets import source_of
from seqrank.ingest.reading.sources import InputFile
from seqrank.ingest.simulation import shop

# Catalogues come first, so that an undated change to one applies to the events that arrive with it.
ORDER: tuple[Table, ...] = ("items", "users", "events", "impressions")


@dataclass(frozen=True)
class _SourceFile:
    """A file that is now at a table's configured path."""

    table: Table
    file: InputFile
    source: Source

    @property
    def id(self) -> exclusions.FileId:
        return self.table, self.file.content


def stage(
    data: DataConfig, base: Manifest, workspace: Workspace, into: Workspace, executor: Executor | None = None
) -> Manifest:
    """Returns `base` extended by the source files that it lacks. Reads `workspace`; writes only to `into`."""
    with open_transaction(base, workspace, into, executor) as transaction:
        manifest, erasures = transaction.manifest, read_erasures(workspace)
        manifest.attribution, manifest.excluded_days = data.attribution, sorted(set(data.exclude.days))
        manifest.configured_history_only = None if data.history_only is None else list(data.history_only)
        source_files = _find_source_files(transaction, data)
        queried = any(is_database(getattr(data, table).path) for table in ORDER)
        settings = {
            source_file.id: _settings_digest(source_file.table, source_file.source)
            for source_file in source_files
        }
        replaced = exclusions.remove_stale_files(transaction, settings, data.exclude)
        exclusions.remove_excluded_days(transaction, data.exclude.days)
        remove_erased_users(transaction, erasures)

        start = len(manifest.deliveries)
        for table in ORDER:
            transaction.measure()
            state, inputs = ParseState.of(manifest, table), []
            for source_file in _not_yet_ingested(
                [each for each in source_files if each.table == table], manifest
            ):
                since = replaced[source_file.id].since if source_file.id in replaced else None
                stats = IngestStats(
                    table=table,
                    content=source_file.file.content,
                    reading=settings[source_file.id],
                    since=since,
                )
                inputs.append(
                    FileReadOptions(source_file.file, source_file.source, data, stats, state, erasures)
                )
            if inputs:
                append_files(transaction, inputs)
        if (source_files or queried) and not replaced and _only_duplicates(manifest.deliveries[start:]):
            del manifest.deliveries[start:]
            manifest.queries = base.queries
            log.warning('Check "new rows": the files given add nothing to the log.')
        decide_history_only(transaction)
        decide_clicks(transaction, bool(replaced) or queried)
        manifest.unread = unread_fields(manifest, data)
        return transaction.finish()


def stage_rows(
    tables: Mapping[StoredTable, pa.Table],
    source: str,
    base: Manifest,
    workspace: Workspace,
    into: Workspace,
    journal_offset: str | None = None,
    marks: pa.Table | None = None,
) -> Manifest:
    """Like `stage`, for Arrow tables in the log's columns and types. Optional columns may be absent.

    Any other column is a field. Keys are computed again. `marks` says which items are available.
    """
    with open_transaction(base, workspace, into, None) as transaction:
        db, erasures = transaction.db, read_erasures(workspace)
        transaction.manifest.journal_offset = journal_offset or base.journal_offset
        start = len(transaction.manifest.deliveries)
        for table in ORDER:
            if (rows := tables.get(table)) is None or not rows.num_rows:
                continue
            known = transaction.manifest.fields("items" if table == "events" else table)
            fields = {
                name: known.get(name, kind)
                for name, kind in kinds(rows).items()
                if name not in COLUMNS[table] and rows[name].null_count < rows.num_rows
            }
            db.connection.register("given", rows)
            typed = (
                _typed(rows, name, kind)
                for name, kind in column_types(table, fields).items()
                if name != "key"
            )
            db.make("clean", f"SELECT {', '.join(typed)} FROM given")
            if table != "items":
                drop_erased(db, "clean", erasures)
            if table in TIMED:
                drop_days(db, "clean", "timestamp", base.excluded_days)
            append_rows(transaction, table, source, fields)
        decide_history_only(transaction)
        if marks is not None:
            add_marks(transaction, marks, source)
        if "links" in tables:
            add_logins(transaction, tables["links"], source, erasures)
        transaction.manifest.deliveries[start:] = [
            each for each in transaction.manifest.deliveries[start:] if each.rows
        ]
        return transaction.finish()


def _find_source_files(transaction: LogTransaction, data: DataConfig) -> list[_SourceFile]:
    source_files = _simulated(transaction, data.simulate) if data.simulate and not data.events.path else []
    ingested = {each.stats.content for each in transaction.manifest.deliveries if each.stats}
    for table in ORDER:
        source = source_of(data, table)
        if is_database(source.path):
            from seqrank.ingest.log.query_files import query_files

            source = source.model_copy(update={"format": None})
            files = query_files(transaction, table, source, _settings_digest(table, source), data.exclude)
        else:
            found = sources.find(source.path) if source.path else []
            files = [partitions.identify(file, ingested) for file in found]
        source_files += [
            _SourceFile(table, file, source)
            for file in files
            if not exclusions.is_excluded(file.name, file.content, data.exclude.files)
        ]
    return sorted(source_files, key=lambda source_file: ORDER.index(source_file.table))


def _settings_digest(table: Table, source: Source) -> str:
    """Returns a digest of every setting that affects how a file is parsed."""
    settings = source.model_dump_json(exclude={"path", "query", "cursor"}, exclude_defaults=True)
    # Format 1 did not read an items file for availability, so such a file is read once more.
    return digest(settings, "availability") if table == "items" else digest(settings)


def _not_yet_ingested(source_files: list[_SourceFile], manifest: Manifest) -> Iterator[_SourceFile]:
    """Yields the files of one table that the log lacks.

    A file of items or users that returns to an earlier content is a change, so it is read again.
    """
    from_files = [(each.source, each.stats) for each in manifest.deliveries if each.stats]
    own = [
        (name, each.content)
        for name, each in from_files
        if source_files and each.table == source_files[0].table
    ]
    contents, newest = {content for _, content in own}, dict(own)
    for source_file in source_files:
        name, content = source_file.file.name, source_file.file.content
        if (
            newest[name] != content
            if name in newest and source_file.table not in TIMED
            else content not in contents
        ):
            contents.add(content)
            yield source_file


def _only_duplicates(deliveries: list[IngestedFile]) -> bool:
    """Whether the files had rows and added none. An empty file is kept, so that validation sees it."""
    return all(
        not each.rows and each.stats and (each.stats.rows or each.stats.excluded) for each in deliveries
    )


def _simulated(transaction: LogTransaction, config: ShopConfig) -> list[_SourceFile]:
    """Simulates the shop's files. More days of the same shop extend the log, and another shop replaces it."""
    name = f"simulated-shop-{digest(config.model_dump_json(exclude={'days'}))[:8]}.parquet"
    content, manifest = digest(config), transaction.manifest
    manifest.simulated = True
    manifest.deliveries = [
        each
        for each in manifest.deliveries
        if each.source == name or not each.source.startswith("simulated-shop-")
    ]
    if any(each.stats and each.stats.content == content for each in manifest.deliveries):
        return []
    with (place := transaction.scratch / "shop").writable_dir() as folder:
        paths = shop.simulate(config, folder)
    files = {table: InputFile(name, f"{place}/{path.name}", content) for table, path in paths.items()}
    return [_SourceFile(table, file, Source()) for table, file in files.items()]


def _typed(rows: pa.Table, name: str, kind: str) -> str:
    value = quoted(name) if name in rows.column_names else "NULL"
    if kind == "TIMESTAMP" and value != "NULL" and pa.types.is_integer(rows[name].type):
        value = f"epoch_ms({value})"
    if name == "behavior":
        value = f"coalesce({value}, {literal(DEFAULT_BEHAVIOR)})"
    return f"{value}::{kind} AS {quoted(name)}"
