"""Parses `received_at`, the time at which an event or impression arrived."""

from seqrank.core import clock
from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.ingest.duckdb_session import Session
from seqrank.ingest.parsing.cells import timestamps
from seqrank.ingest.parsing.cells.values import Parsed, error_message
from seqrank.ingest.reading.column_mapping import Column


def parse_arrival(
    db: Session, rows: str, column: Column | None, source: Source, table: str, file: str
) -> Parsed:
    """Returns SQL for a TIMESTAMP, which is NULL for a row that arrived as it happened.

    A collector often writes this column in another unit or format than the client's own time.
    """
    if column is None:
        return Parsed("NULL::TIMESTAMP")
    readings = [timestamps.parse_time(db, rows, column, source, table, file)] if source.time_format else []
    try:
        readings.append(
            timestamps.parse_time(
                db, rows, column, Source(timezone=source.timezone, day_first=source.day_first), table, file
            )
        )
    except InputError:  # the values alone do not tell their unit or order
        readings = readings or [timestamps.parse_time(db, rows, column, source, table, file)]
    time = f"coalesce({', '.join(each.sql for each in readings)})"
    future = f"{time} > {clock.now() + clock.CLOCK_SKEW}", error_message(column, "is in the future")
    faults = [*readings[-1].faults, timestamps.unreadable(column, time, table), future]
    return Parsed(f"TRY(epoch_ms({time}))", faults)
