"""Parses times in any unit or format, and finds those that cannot be true."""

import math
import re
from typing import NamedTuple, Self

import duckdb
import numpy as np

from seqrank.core import clock
from seqrank.core.clock import CLOCK_SKEW, DAY, HOUR
from seqrank.core.config.data import Source, TimeUnit
from seqrank.core.errors import InputError
from seqrank.core.workspace.manifest import Span
from seqrank.ingest.duckdb_session import Session, literal
from seqrank.ingest.parsing.cells import time_spellings
from seqrank.ingest.parsing.cells.values import ROUNDED, Parsed, error_message, is_list, text
from seqrank.ingest.reading.column_mapping import Column

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
SMALLEST = 1e8  # the smallest number whose unit can be inferred
_YEAR_1, _YEAR_10000 = -62_135_596_800_000, 253_402_300_800_000
_SPREADSHEET_EPOCH = 25_569  # days from 1899-12-30 to 1970-01-01
# 20240313, with or without the time of day. As Unix times, these would be in 1970, 1976 or 2611.
COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d[0-5]\d([0-5]\d)?)?", re.ASCII)


def parse_time(db: Session, rows: str, column: Column, source: Source, table: str, file: str) -> Parsed:
    """Returns SQL for Unix milliseconds, rounded down. Run it with the session in the source's time zone."""
    spelled = text(column)
    faults = []
    if column.type.startswith(("TIMESTAMP", "DATE")) and not is_list(column):
        value = _milliseconds(column.sql if source.timezone == "UTC" else f"{column.sql}::TIMESTAMPTZ")
    elif source.time_format:
        value = _milliseconds(f"try_strptime({spelled}, {literal(source.time_format)})::TIMESTAMPTZ")
        _try_pattern(db, source.time_format, table)
    elif column.digits:
        value = _from_whole(column.sql, source.time_unit or infer_unit(db, rows, column, table, file))
    else:
        unit = source.time_unit or infer_unit(db, rows, column, table, file)
        value = f"CASE WHEN TRY_CAST({spelled} AS DOUBLE) IS NOT NULL THEN {_from_number(spelled, unit)}"
        if column.type == "VARCHAR":
            written = time_spellings.from_text(db, rows, spelled, source, f"{file}: {column.name}", table)
            value += f" ELSE {_milliseconds(written)}"
        value += " END"
        rounded = f"regexp_full_match({spelled}, '{ROUNDED}')"
        faults.append((rounded, error_message(column, "was rounded by a spreadsheet")))
    return Parsed(value, faults)


def readable_share(db: Session, rows: str, column: Column, source: Source) -> float:
    """Returns the share of a column's values that are times since 1971, with the day or the month first."""
    try:
        either = (source.model_copy(update={"day_first": first}) for first in (True, False))
        time = f"coalesce({', '.join(parse_time(db, rows, column, each, '', '').sql for each in either)})"
    except InputError:
        return 0
    sane = f"time BETWEEN {365 * DAY} AND {clock.now() + 365 * DAY}"
    times = f"SELECT {time} AS time FROM {rows} WHERE {text(column)} IS NOT NULL"
    return float(db.value(f"SELECT count(*) FILTER ({sane}) / greatest(count(*), 1) FROM ({times})"))


def unreadable(column: Column, value: str, table: str) -> tuple[str, str]:
    """Returns the fault for a time that is given but that `parse_time` could not read."""
    cause = f"is not a date (you may need to set data.{table}.time_format, time_unit or timezone)"
    possible = f"coalesce({value} BETWEEN {_YEAR_1} AND {_YEAR_10000 - 1}, false)"
    return f"NOT {possible} AND {text(column)} IS NOT NULL", error_message(column, cause)


def infer_unit(db: Session, rows: str, column: Column, table: str, file: str) -> TimeUnit | None:
    """Infers the unit of Unix times from their median. Returns None if the times are not Unix times.

    From 1973 to 5138, no two units give numbers of the same size.
    """
    number = f"TRY_CAST({column.sql}::VARCHAR AS DOUBLE)"
    size, numbers, given = db.row(f"""
        SELECT quantile_disc(number, 0.5) FILTER (isfinite(number)), count(number), count(given)
        FROM (SELECT {number} AS number, {column.sql} AS given FROM {rows})""")
    if size is None or numbers * 2 < given or COMPACT.fullmatch(f"{size:.0f}"):
        return None
    if size < SMALLEST:
        raise InputError(
            f"{file}: {column.name} holds numbers such as {size:.10g}, too small to tell their unit. Set "
            f"data.{table}.time_unit (s, ms, us, ns, or spreadsheet for serial dates) or time_format."
        )
    return unit_of(size)


def unit_of(size: float) -> TimeUnit:
    units: list[TimeUnit] = ["s", "ms", "us", "ns"]
    return units[min(3, int(math.log10(size) - 8) // 3)]


def central_span(db: Session, rows: str) -> Span | None:
    """Returns the hours that hold the middle 90% of the values of `timestamp` from 1971 to now."""
    sane = f"timestamp BETWEEN {365 * DAY} AND {clock.now() + CLOCK_SKEW}"
    hours = db.table(f"SELECT timestamp // {HOUR}, count(*) FROM {rows} WHERE {sane} GROUP BY 1 ORDER BY 1")
    if not hours.num_rows:
        return None
    reached = hours[1].to_numpy().cumsum()
    low, high = hours[0].to_numpy()[reached.searchsorted(reached[-1] * np.array([0.05, 0.95]))].tolist()
    return low * HOUR, (high + 1) * HOUR


def plausible(central_span: Span | None, log_span: Span | None) -> Span:
    """Returns the span outside which a time is too far from both a file's central span and the log.

    Rows without a central span, such as those posted over HTTP, may be as new as the present.
    """
    if not (ends := [*(central_span or ()), *(log_span or ())]):
        return -30 * DAY, clock.MAX_TIME
    low, high = min(ends), max(ends)
    latest = high + max(7 * DAY, 2 * (high - low)) if central_span else clock.MAX_TIME
    return low - max(30 * DAY, 5 * (high - low)), latest


class TimeBounds(NamedTuple):
    """The earliest and latest time that can be true, each with the message for a time beyond it."""

    earliest: int
    early: str
    latest: int
    late: str

    @classmethod
    def of(cls, source: Source, table: str, central_span: Span | None, log_span: Span | None) -> Self:
        earliest, latest = plausible(central_span, log_span)
        early = f"is far before the other rows (to keep it, set data.{table}.earliest)"
        late = f"is far after the other rows (to keep it, set data.{table}.latest)"
        if not central_span and not log_span and not source.time_unit:
            earliest, early = 365 * DAY, "is too early to be true"
        if source.earliest:
            earliest, early = clock.from_datetime(source.earliest), f"is before data.{table}.earliest"
        if source.latest:
            latest, late = clock.from_datetime(source.latest), f"is after data.{table}.latest"
        return cls(earliest, early, latest, late)


def impossible(
    source: Source, table: str, central_span: Span | None, log_span: Span | None
) -> list[tuple[str, str]]:
    """Returns the faults for a `timestamp` in the future, or far outside the file's and the log's span."""
    present, (earliest, early, latest, late) = (
        clock.now() + CLOCK_SKEW,
        TimeBounds.of(source, table, central_span, log_span),
    )
    causes = {
        f"timestamp > {present}": f"is in the future (check data.{table}.timezone and time_unit)",
        f"timestamp < {earliest}": early,
        f"timestamp > {latest}": late,
    }
    spelled = "strftime(epoch_ms(timestamp), 'the time %Y-%m-%d %H:%M:%S UTC ')"
    return [(condition, f"{spelled} || {literal(cause)}") for condition, cause in causes.items()]


def _milliseconds(timestamp: str) -> str:
    return f"epoch_us({timestamp}) // 1000"


def _from_number(spelled: str, unit: TimeUnit | None) -> str:
    if unit is None:
        digits = f"{spelled}::VARCHAR"
        moment = _milliseconds(f"try_strptime(rpad({digits}, 14, '0'), '%Y%m%d%H%M%S')::TIMESTAMPTZ")
        return f"CASE WHEN regexp_full_match({digits}, '{COMPACT.pattern}') THEN {moment} END"
    if unit == "spreadsheet":
        # Serial dates are local times, and a double holds them to within a millisecond.
        elapsed = f"round(({spelled}::DOUBLE - {_SPREADSHEET_EPOCH}) * {DAY})::BIGINT"
        return f"TRY({_milliseconds(f'epoch_ms({elapsed})::TIMESTAMPTZ')})"
    scale = NANOSECONDS[unit]
    # Decimal arithmetic, because a double turns 1511544070.001 into ...070.000999.
    exact = f"(floor({spelled}::DECIMAL(28, 9) * {scale})::HUGEINT // 1000000)::BIGINT"
    whole = _from_whole(spelled, unit)
    return f"CASE WHEN regexp_full_match({spelled}, '\\d+') THEN {whole} ELSE TRY({exact}) END"


def _from_whole(number: str, unit: TimeUnit | None) -> str:
    if unit is None or unit == "spreadsheet":
        return _from_number(number, unit)
    scaled = "* 1000" if unit == "s" else f"// {10**6 // NANOSECONDS[unit]}"
    return f"TRY({number}::BIGINT {scaled})"


def _try_pattern(db: Session, time_format: str, table: str) -> None:
    try:
        db.run(f"SELECT try_strptime('x', {literal(time_format)})")
    except duckdb.Error as error:
        raise InputError(f"data.{table}.time_format: {str(error).splitlines()[0]}") from error
