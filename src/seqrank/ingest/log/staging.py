"""Staging new data: everything that ingest does, short of changing the log."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from seqrank.core.config.data import DataConfig, ShopConfig, Source
from seqrank.core.documents import digest
from seqrank.core.executor import Executor
from seqrank.core.progress import log
from seqrank.core.schema import COLUMNS, DEFAULT_BEHAVIOR, Table
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.erased_users import read_erasures
from seqrank.core.workspace.manifest import TIMED, IngestedFile, IngestStats, Manifest
from seqrank.features.encoding.vocabulary import kinds
from seqrank.ingest.duckdb_session import column_types, literal, quoted
from seqrank.ingest.log import exclusions
from seqrank.ingest.log.append import deliver_files, deliver_rows
from seqrank.ingest.log.availability import add_marks
from seqrank.ingest.log.cleaning import FileReadOptions, ParseState, drop_days
from seqrank.ingest.log.decisions import decide_clicks, unread_fields
from seqrank.ingest.log.delete_users import drop_erased, retract_users
from seqrank.ingest.log.transaction import LogTransaction, open_transaction
from seqrank.ingest.reading import sources
from seqrank.ingest.reading.presets import source_of
from seqrank.ingest.reading.sources import InputFile
from seqrank.ingest.simulation import shop

# Catalogues come first, so that an undated change to one applies to the events that arrive with it.
ORDER: tuple[Table, ...] = ("items", "users", "events", "impressions")


@dataclass(frozen=True)
class _SourceFile:
    """A file that a source holds now."""

    table: Table
    file: InputFile
    source: Source

    @property
    def id(self) -> exclusions.FileId:
        return self.table, self.file.content


def stage(
    data: DataConfig, base: Manifest, workspace: Workspace, into: Workspace, executor: Executor | None = None
) -> Manifest:
    """`base` with whatever the sources hold that it lacks. Reads `workspace`; writes only to `into`."""
    with open_transaction(base, workspace, into, executor) as transaction:
        manifest, erasures = transaction.manifest, read_erasures(workspace)
        manifest.attribution, manifest.excluded_days = data.attribution, sorted(set(data.exclude.days))
        offers = _offers(transaction, data)
        settings = {offer.id: _reading_of(offer) for offer in offers}
        replaced = exclusions.retract_files(transaction, settings, data.exclude)
        exclusions.retract_days(transaction, data.exclude.days)
        retract_users(transaction, erasures)

        start = len(manifest.deliveries)
        for table in ORDER:
            transaction.measure()
            precedent, readings = ParseState.of(manifest, table), []
            for offer in _unheld([each for each in offers if each.table == table], manifest):
                since = replaced[offer.id].since if offer.id in replaced else None
                stats = IngestStats(
                    table=table, content=offer.file.content, reading=settings[offer.id], since=since
                )
                readings.append(FileReadOptions(offer.file, offer.source, data, stats, precedent, erasures))
            if readings:
                deliver_files(transaction, readings)
        if offers and not replaced and _only_repeats(manifest.deliveries[start:]):
            del manifest.deliveries[start:]
            log.warning('Check "new rows": the files given add nothing to the log.')
        decide_clicks(transaction, bool(replaced))
        manifest.unread = unread_fields(manifest, data)
        return transaction.finish()


def stage_rows(
    tables: Mapping[Table, pa.Table],
    source: str,
    base: Manifest,
    workspace: Workspace,
    into: Workspace,
    journal_offset: str | None = None,
    marks: pa.Table | None = None,
) -> Manifest:
    """Like `stage`, for rows in the log's columns and types. Optional columns may be absent.

    Any other column is a field. Keys are worked out afresh. `marks` say which items are available.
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
            deliver_rows(transaction, table, source, fields)
        if marks is not None:
            add_marks(transaction, marks, source)
        transaction.manifest.deliveries[start:] = [
            each for each in transaction.manifest.deliveries[start:] if each.rows
        ]
        return transaction.finish()


def _offers(transaction: LogTransaction, data: DataConfig) -> list[_SourceFile]:
    offers = _simulated(transaction, data.simulate) if data.simulate and not data.events.path else []
    for table in ORDER:
        source = source_of(data, table)
        offers += [
            _SourceFile(table, file, source)
            for file in (sources.find(source.path) if source.path else [])
            if not exclusions.is_excluded(file.name, file.content, data.exclude.files)
        ]
    return sorted(offers, key=lambda offer: ORDER.index(offer.table))


def _reading_of(offer: _SourceFile) -> str:
    """A digest of every setting that decides what a file's rows become."""
    settings = offer.source.model_dump_json(exclude={"path"}, exclude_defaults=True)
    # Format 1 did not read an items file for availability, so such a file is read once more.
    return digest(settings, "availability") if offer.table == "items" else digest(settings)


def _unheld(offers: list[_SourceFile], manifest: Manifest) -> Iterator[_SourceFile]:
    """Of one table. A catalogue that is overwritten can return to an earlier content, which is a change."""
    filed = [(each.source, each.stats) for each in manifest.deliveries if each.stats]
    own = [(name, each.content) for name, each in filed if offers and each.table == offers[0].table]
    contents, newest = {content for _, content in own}, dict(own)
    for offer in offers:
        name, content = offer.file.name, offer.file.content
        if (
            newest[name] != content
            if name in newest and offer.table not in TIMED
            else content not in contents
        ):
            contents.add(content)
            yield offer


def _only_repeats(deliveries: list[IngestedFile]) -> bool:
    """A file without rows is no repeat: it is kept, for validation to judge."""
    return all(
        not each.rows and each.stats and (each.stats.rows or each.stats.excluded) for each in deliveries
    )


def _simulated(transaction: LogTransaction, config: ShopConfig) -> list[_SourceFile]:
    """More days of the same shop extend the log. Another shop replaces it."""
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
