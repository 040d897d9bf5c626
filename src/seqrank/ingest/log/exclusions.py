"""Removes data from a log transaction: excluded days and files, and files that must be read again."""

from collections.abc import Collection, Mapping
from datetime import date
from fnmatch import fnmatchcase
from functools import partial
from pathlib import PurePosixPath

from seqrank.core.clock import to_datetime
from seqrank.core.config.data import Exclusions
from seqrank.core.errors import InputError
from seqrank.core.progress import log
from seqrank.core.schema import StoredTable, Table
from seqrank.core.workspace.manifest import TIMED, IngestedFile, IngestStats
from seqrank.ingest.duckdb_session import Session
from seqrank.ingest.log.transaction import LogTransaction

FileId = tuple[Table, str]  # a source, and a file's content


def file_id(stats: IngestStats) -> FileId:
    return stats.table, stats.content


def is_excluded(name: str, content: str, patterns: Collection[str]) -> bool:
    spellings = [each + tag for each in (name, PurePosixPath(name).name) for tag in ("", f"@{content[:8]}")]
    return any(each == pattern or fnmatchcase(each, pattern) for pattern in patterns for each in spellings)


def remove_stale_files(
    transaction: LogTransaction, offered: Mapping[FileId, str], exclude: Exclusions
) -> dict[FileId, IngestStats]:
    """Removes the deliveries of files that are excluded or must be read again. Returns their stats.

    `offered` maps each file that is now at a source to the digest of its settings.
    """
    from_files = [(each, each.stats) for each in transaction.manifest.deliveries if each.stats]
    _refuse_reused_names([delivery for delivery, _ in from_files], exclude.files)
    stale: set[FileId] = set()
    for delivery, stats in from_files:
        if is_excluded(delivery.source, stats.content, exclude.files):
            if delivery.table != "availability":
                log.warning("%s is excluded, and leaves the %s in the log.", delivery.label, delivery.table)
            stale.add(file_id(stats))
        elif offered.get(file_id(stats), stats.reading) != stats.reading:
            # Earlier copies of a growing file were read the same wrong way, and this one has all their rows.
            stale |= {file_id(stats), *((stats.table, content) for content in stats.covers)}
        elif file_id(stats) in offered and not set(stats.excluded) <= set(exclude.days):
            stale.add(file_id(stats))
    # A later file was stored without the rows that it shared with a dropped one.
    affected: set[StoredTable] = set()
    for delivery, stats in from_files:
        if file_id(stats) in stale:
            affected.add(delivery.table)
        elif delivery.table in affected and file_id(stats) in offered:
            stale.add(file_id(stats))
    transaction.manifest.deliveries = [
        each for each in transaction.manifest.deliveries if not (each.stats and file_id(each.stats) in stale)
    ]
    return {file_id(stats): stats for _, stats in from_files if file_id(stats) in stale}


def remove_excluded_days(transaction: LogTransaction, days: Collection[date]) -> None:
    for delivery in (each for each in transaction.manifest.deliveries if each.table in TIMED):
        for day in sorted(days):
            parts = [
                part
                for part in delivery.partitions
                if to_datetime(part.first or 0).date() <= day <= to_datetime(part.last or 0).date()
            ]
            if count := transaction.remove_rows([(delivery, part, partial(_are_on, day)) for part in parts]):
                log.warning("%s is excluded: %s %s leave the log.", day, f"{count:,}", delivery.table)
                if stats := delivery.stats:
                    stats.excluded = sorted({*stats.excluded, day})
                    stats.last = max((part.last or 0 for part in delivery.partitions), default=None)


def _are_on(day: date, db: Session) -> str:
    return f"timestamp::DATE = '{day}'"


def _refuse_reused_names(deliveries: list[IngestedFile], patterns: Collection[str]) -> None:
    """Raises if a pattern matches several deliveries of one name.

    Where each day overwrites events.csv, excluding that name would empty the log.
    """
    labels: dict[str, dict[str, None]] = {}
    for delivery in deliveries:
        if is_excluded(delivery.source, "", patterns):
            labels.setdefault(delivery.source, {})[delivery.label] = None
    for name, found in labels.items():
        if len(found) > 1:
            raise InputError(
                f"data.exclude.files matches {len(found)} deliveries named {name}. "
                f"Name the ones to take out; the newest are {', '.join(list(found)[-3:])}."
            )
