"""Adding files, or typed rows, to the draft.

Files of events and impressions are read side by side, each as if it came next. The result is that of reading
them in turn: a file is read again if those before it turn out to change its meaning.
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
    """Events or impressions as staged partitions: each once, but not yet held against any others."""

    partitions: list[Partition] = field(default_factory=list)
    offered: int = 0
    has_ids: bool = False
    described: Folder | None = None  # holds what the events say about their items


def deliver_files(transaction: LogTransaction, readings: Sequence[FileReadOptions]) -> None:
    """All of one table, with the precedent that the draft sets."""
    table = readings[0].stats.table
    if table not in TIMED:
        listing = CatalogueFiles(transaction) if table == "items" else None
        for reading in readings:
            _deliver_catalogue(
                transaction, replace(reading, precedent=ParseState.of(transaction.manifest, table)), listing
            )
        if listing:
            listing.finish(readings[0].source.complete)
        return
    files = readings[0].file.name if len(readings) == 1 else f"{len(readings):,} files"
    with progress.task(f"Reading {table} from {files}"):
        done = list(_in_turn(transaction, readings))
        parcels = [
            (_delivery(transaction, table, each.file.name, read), parcel) for each, read, parcel in done
        ]
        for reading, read, _ in done:
            with _naming(reading):
                report(transaction.db, reading, read, transaction.into.rejected)
        _add(
            transaction,
            parcels,
            _find_repeats(transaction, table, parcels),
            [read.fields for _, read, _ in done],
        )


def deliver_rows(
    transaction: LogTransaction, table: Table, name: str, fields: Mapping[str, FieldKind]
) -> None:
    """Stages what is new in the DuckDB table `clean`, which has the log's columns but no key."""
    if table not in TIMED:
        _deliver_versions(transaction, table, name, fields, None)
        return
    parcel = _pack(transaction.db, table, fields, transaction.into.staging, transaction.scratch / "rows")
    own = {} if table == "events" else dict(fields)
    parcels = [
        (IngestedFile(table=table, source=name, batch=transaction.batch, partitions=[], fields=own), parcel)
    ]
    _add(transaction, parcels, _find_repeats(transaction, table, parcels), [fields])


def _in_turn(
    transaction: LogTransaction, readings: Sequence[FileReadOptions]
) -> Iterator[tuple[FileReadOptions, CleanedFile, StagedPartitions]]:
    precedent, done, wave = readings[0].precedent, 0, 1  # the first file settles most
    while done < len(readings):
        guesses = [replace(each, precedent=precedent) for each in readings[done : done + wave]]
        task = partial(
            _read, transaction.into.staging, transaction.scratch, transaction.executor.resources(len(guesses))
        )
        for reading, (read, parcel) in zip(
            guesses, list(transaction.executor.map(task, guesses)), strict=True
        ):
            if reading.precedent != precedent and (
                isinstance(read, InputError) or not precedent.upholds(reading, read)
            ):
                break
            with _naming(reading):
                if isinstance(read, InputError):
                    raise read
                if read.is_refused(reading):
                    report(transaction.db, reading, read, transaction.into.rejected)
            yield reading, read, parcel
            precedent, done = precedent.after(read), done + 1
        wave = WAVE * transaction.executor.slots


def _read(
    staging: Folder, scratch: Folder, resources: TaskResources, reading: FileReadOptions
) -> tuple[CleanedFile | InputError, StagedPartitions]:
    with session(resources) as db:
        try:
            read = clean(db, reading)
        except InputError as error:
            return error, StagedPartitions()
        if not read.has_table or read.is_refused(reading):
            return read, StagedPartitions()
        span, read.has_crowd = crowd_span(db, "clean")
        # A few users' rows do not take a log on in time.
        read.span = span if read.has_crowd or not reading.precedent.has_crowd else None
        read.stats.last = read.span and read.span[1]
        return read, _pack(db, read.stats.table, read.fields, staging, scratch / reading.file.content)


def _pack(
    db: Session, table: Table, fields: Mapping[str, FieldKind], staging: Folder, scratch: Folder
) -> StagedPartitions:
    """From the table `clean`, which it uses up."""
    describes = table == "events" and bool(fields)
    offered = db.value("SELECT count(*) FROM clean")
    event_keys.once_each(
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


def _delivery(transaction: LogTransaction, table: Table, name: str, read: CleanedFile) -> IngestedFile:
    own = {} if table == "events" else read.fields
    return IngestedFile(
        table=table, source=name, batch=transaction.batch, partitions=[], stats=read.stats, fields=own
    )


def _find_repeats(
    transaction: LogTransaction, table: Table, parcels: Sequence[tuple[IngestedFile, StagedPartitions]]
) -> dedup.Duplicates:
    for delivery, parcel in parcels:
        delivery.partitions = list(parcel.partitions)
    anywhere = any(parcel.has_ids for _, parcel in parcels)
    return dedup.find(transaction, table, [delivery for delivery, _ in parcels], anywhere)


def _add(
    transaction: LogTransaction,
    parcels: Sequence[tuple[IngestedFile, StagedPartitions]],
    found: dedup.Duplicates,
    fields: Sequence[Mapping[str, FieldKind]],
) -> None:
    for (delivery, parcel), added in zip(parcels, found.remove(), strict=True):
        transaction.manifest.deliveries.append(delivery)
        if delivery.stats:
            delivery.stats.repeated = parcel.offered - added
    for (delivery, parcel), own in zip(parcels, fields, strict=True):
        if parcel.described and delivery.partitions:
            said = f"read_parquet({literal(pattern(parcel.described.local('described.parquet')))})"
            events = transaction.scan("events", delivery.partitions)
            fresh = f"(FROM {said} SEMI JOIN {events} USING (user_id, key))"
            transaction.db.make("described", attribute_history.described_items(fresh, own))
            parts, every = attribute_history.write_changes(
                transaction, "items", "described", own, None, sparse=True
            )
            if parts:
                transaction.record("items", delivery.source, delivery.stats, parts, every)


def _deliver_catalogue(
    transaction: LogTransaction, reading: FileReadOptions, listing: CatalogueFiles | None
) -> None:
    table, name = reading.stats.table, reading.file.name
    with _naming(reading), progress.task(f"Reading {table} from {name}"):
        read = clean(transaction.db, reading)
        report(transaction.db, reading, read, transaction.into.rejected)
        if read.has_table:
            if listing:
                listing.add(name, read.stats)
                transaction.db.make("versions", "SELECT * EXCLUDE (available) FROM clean")
                transaction.db.run("CREATE OR REPLACE VIEW clean AS FROM versions")
            _deliver_versions(transaction, table, name, read.fields, read.stats)
        else:
            transaction.record(table, name, read.stats)


def _deliver_versions(
    transaction: LogTransaction,
    table: Table,
    name: str,
    fields: Mapping[str, FieldKind],
    stats: IngestStats | None,
) -> None:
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
def _naming(reading: FileReadOptions) -> Iterator[None]:
    """A bad file in a watched folder would stop every run."""
    file = reading.file
    try:
        yield
    except InputError as error:
        if (reading.source.path or file.name).endswith(file.name):
            raise
        label = f"{file.name}@{file.content[:8]}"
        raise InputError(f"{error} To go on without this file, add {label} to data.exclude.files.") from error
