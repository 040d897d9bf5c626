"""Appends files, or typed rows, to a log transaction.

Files of events and impressions are read in parallel, each with the parse state from before any of them. A
file is read again if an earlier one changes how it should be parsed. So the result is the same as reading
them in order.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from seqrank.core import progress
from seqrank.core.errors import InputError
from seqrank.core.executor import WAVE, TaskResources
from seqrank.core.schema import FieldKind, Table
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace.manifest import TIMED, IngestedFile, IngestStats, Partition
from seqrank.ingest import event_keys
from seqrank.ingest.duckdb_session import Session, literal, pattern, quoted, session
from seqrank.ingest.log import attribute_history, dedup
from seqrank.ingest.log.availability import CatalogueFiles
from seqrank.ingest.log.cleaning import CleanedFile, FileReadOptions, ParseState, clean, report
from seqrank.ingest.log.time_span import crowd_span
from seqrank.ingest.log.transaction import LogTransaction, write_partitions


@dataclass
class StagedPartitions:
    """A file's events or impressions as staged partitions, deduplicated only within the file."""

    partitions: list[Partition] = field(default_factory=list)
    offered: int = 0
    has_ids: bool = False
    described: Folder | None = None  # holds the item attributes that the events carry


def append_files(transaction: LogTransaction, inputs: Sequence[FileReadOptions]) -> None:
    """Reads files of one table, and adds their new rows to the transaction."""
    table = inputs[0].stats.table
    if table not in TIMED:
        catalogue = CatalogueFiles(transaction) if table == "items" else None
        for options in inputs:
            _append_attribute_file(
                transaction, replace(options, state=ParseState.of(transaction.manifest, table)), catalogue
            )
        if catalogue:
            catalogue.finish(inputs[0].source.complete)
        return
    files = inputs[0].file.name if len(inputs) == 1 else f"{len(inputs):,} files"
    with progress.task(f"Reading {table} from {files}"):
        done = list(_read_in_parallel(transaction, inputs))
        staged_files = [
            (_delivery(transaction, table, each.file.name, cleaned), staged) for each, cleaned, staged in done
        ]
        for options, cleaned, _ in done:
            with _suggesting_exclusion(options):
                report(transaction.db, options, cleaned, transaction.into.rejected)
        _add(
            transaction,
            staged_files,
            _find_duplicates(transaction, table, staged_files),
            [cleaned.fields for _, cleaned, _ in done],
        )


def append_rows(
    transaction: LogTransaction, table: Table, name: str, fields: Mapping[str, FieldKind]
) -> None:
    """Adds the new rows of the DuckDB table `clean`, which has the log's columns but no key."""
    if table not in TIMED:
        _append_versions(transaction, table, name, fields, None)
        return
    staged = _stage_partitions(
        transaction.db, table, fields, transaction.into.staging, transaction.scratch / "rows"
    )
    own = {} if table == "events" else dict(fields)
    staged_files = [
        (IngestedFile(table=table, source=name, batch=transaction.batch, partitions=[], fields=own), staged)
    ]
    _add(transaction, staged_files, _find_duplicates(transaction, table, staged_files), [fields])


def _read_in_parallel(
    transaction: LogTransaction, inputs: Sequence[FileReadOptions]
) -> Iterator[tuple[FileReadOptions, CleanedFile, StagedPartitions]]:
    """Yields the files in order, each as it would be read after those before it."""
    state, done, wave = inputs[0].state, 0, 1  # the first file sets most of the state
    while done < len(inputs):
        speculative = [replace(each, state=state) for each in inputs[done : done + wave]]
        task = partial(
            _read,
            transaction.into.staging,
            transaction.scratch,
            transaction.executor.resources(len(speculative)),
        )
        for options, (cleaned, staged) in zip(
            speculative, list(transaction.executor.map(task, speculative)), strict=True
        ):
            if options.state != state and (
                isinstance(cleaned, InputError) or not state.is_compatible(options, cleaned)
            ):
                break
            with _suggesting_exclusion(options):
                if isinstance(cleaned, InputError):
                    raise cleaned
                if cleaned.is_refused(options):
                    report(transaction.db, options, cleaned, transaction.into.rejected)
            yield options, cleaned, staged
            state, done = state.after(cleaned), done + 1
        wave = WAVE * transaction.executor.slots


def _read(
    staging: Folder, scratch: Folder, resources: TaskResources, options: FileReadOptions
) -> tuple[CleanedFile | InputError, StagedPartitions]:
    """Cleans and stages one file. An error is returned, since it may not occur under a later parse state."""
    with session(resources) as db:
        try:
            cleaned = clean(db, options)
        except InputError as error:
            return error, StagedPartitions()
        if not cleaned.has_table or cleaned.is_refused(options):
            return cleaned, StagedPartitions()
        span, cleaned.has_crowd = crowd_span(db, "clean")
        # Rows of only a few users must not extend the log's time span.
        cleaned.span = span if cleaned.has_crowd or not options.state.has_crowd else None
        cleaned.stats.last = cleaned.span and cleaned.span[1]
        return cleaned, _stage_partitions(
            db, cleaned.stats.table, cleaned.fields, staging, scratch / options.file.content
        )


def _stage_partitions(
    db: Session, table: Table, fields: Mapping[str, FieldKind], staging: Folder, scratch: Folder
) -> StagedPartitions:
    """Deduplicates the table `clean` and writes it as partitions. `clean` is unusable afterwards."""
    describes = table == "events" and bool(fields)
    offered = db.value("SELECT count(*) FROM clean")
    event_keys.deduplicate(
        db, table, attribute_history.with_anonymous_items(db, "clean", fields) if describes else "clean"
    )
    db.run("DROP TABLE IF EXISTS parsed")
    if describes:
        with scratch.writable_dir() as folder:
            columns = ", ".join(map(quoted, ["user_id", "item_id", "timestamp", "key", *fields]))
            db.run(f"COPY (SELECT {columns} FROM fresh) TO {literal(folder / 'described.parquet')}")
    return StagedPartitions(
        write_partitions(db, staging, table, "fresh", {} if table == "events" else fields),
        offered,
        table == "events" and db.value("SELECT count(event_id) > 0 FROM fresh"),
        scratch if describes else None,
    )


def _delivery(transaction: LogTransaction, table: Table, name: str, cleaned: CleanedFile) -> IngestedFile:
    own = {} if table == "events" else cleaned.fields
    return IngestedFile(
        table=table, source=name, batch=transaction.batch, partitions=[], stats=cleaned.stats, fields=own
    )


def _find_duplicates(
    transaction: LogTransaction, table: Table, staged_files: Sequence[tuple[IngestedFile, StagedPartitions]]
) -> dedup.Duplicates:
    for delivery, staged in staged_files:
        delivery.partitions = list(staged.partitions)
    anywhere = any(staged.has_ids for _, staged in staged_files)
    return dedup.find(transaction, table, [delivery for delivery, _ in staged_files], anywhere)


def _add(
    transaction: LogTransaction,
    staged_files: Sequence[tuple[IngestedFile, StagedPartitions]],
    found: dedup.Duplicates,
    fields: Sequence[Mapping[str, FieldKind]],
) -> None:
    """Removes the duplicates, records the deliveries, and stores the item attributes that events carry."""
    for (delivery, staged), added in zip(staged_files, found.remove(), strict=True):
        transaction.manifest.deliveries.append(delivery)
        if delivery.stats:
            delivery.stats.repeated = staged.offered - added
    for (delivery, staged), own in zip(staged_files, fields, strict=True):
        if staged.described and delivery.partitions:
            attributes = f"read_parquet({literal(pattern(staged.described.local('described.parquet')))})"
            events = transaction.scan("events", delivery.partitions)
            fresh = f"(FROM {attributes} SEMI JOIN {events} USING (user_id, key))"
            transaction.db.make("described", attribute_history.described_items(fresh, own))
            parts, every = attribute_history.write_changes(
                transaction, "items", "described", own, None, sparse=True
            )
            if parts:
                transaction.record("items", delivery.source, delivery.stats, parts, every)


def _append_attribute_file(
    transaction: LogTransaction, options: FileReadOptions, catalogue: CatalogueFiles | None
) -> None:
    """Adds one file of items or users."""
    table, name = options.stats.table, options.file.name
    with _suggesting_exclusion(options), progress.task(f"Reading {table} from {name}"):
        cleaned = clean(transaction.db, options)
        report(transaction.db, options, cleaned, transaction.into.rejected)
        if cleaned.has_table:
            if catalogue:
                catalogue.add(name, cleaned.stats)
                transaction.db.make("versions", "SELECT * EXCLUDE (available) FROM clean")
                transaction.db.run("CREATE OR REPLACE VIEW clean AS FROM versions")
            _append_versions(transaction, table, name, cleaned.fields, cleaned.stats)
        else:
            transaction.record(table, name, cleaned.stats)


def _append_versions(
    transaction: LogTransaction,
    table: Table,
    name: str,
    fields: Mapping[str, FieldKind],
    stats: IngestStats | None,
) -> None:
    """Adds the rows of `clean` that change an item or a user."""
    span = transaction.manifest.span
    since = stats.since if stats and stats.since is not None else span[1] + 1 if span else None
    # A live row states only what changes; a file's row is the whole entity.
    distinct, sparse = "(SELECT DISTINCT * FROM clean)", stats is None
    delivery = transaction.record(
        table,
        name,
        stats,
        *attribute_history.write_changes(transaction, table, distinct, fields, since, sparse),
    )
    if stats:
        stats.repeated = max(0, transaction.db.value("SELECT count(*) FROM clean") - delivery.rows)
        stats.since = since


@contextmanager
def _suggesting_exclusion(options: FileReadOptions) -> Iterator[None]:
    """Adds to an input error how to exclude the file. In a watched folder, it would stop every run."""
    file = options.file
    try:
        yield
    except InputError as error:
        if (options.source.path or file.name).endswith(file.name):
            raise
        label = f"{file.name}@{file.content[:8]}"
        raise InputError(f"{error} To go on without this file, add {label} to data.exclude.files.") from error
