"""Parses values that are posted over HTTP, by the same rules as values in a file.

Common formats are parsed in Python, since a query would cost more than the rest of a request. A property test
compares the results with those for a file. Other time formats go through the SQL that files use.
"""

import json
import math
import re
import tempfile
import threading
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from seqrank.core import clock
from seqrank.core.config.data import Source
from seqrank.core.executor import TaskResources
from seqrank.core.schema import MAX_ID, FieldKind
from seqrank.ingest.duckdb_session import Session, literal
from seqrank.ingest.parsing.cells import amounts, timestamps, values
from seqrank.ingest.reading.column_mapping import Column

# What DuckDB's `trim` removes: Unicode's category Zs.
SPACES = " \xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"
MOST_VALUES = 256  # of a multi-valued field
ROUNDED = re.compile(values.ROUNDED, re.ASCII)
_NUMBER = re.compile(values.NUMBER, re.ASCII)
_UNIX = re.compile(r"\d{9,20}(\.\d{1,9})?", re.ASCII)
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)?", re.ASCII)
_WHOLE = re.compile(r"(-?\d+)\.0", re.ASCII)
_NESTED = re.compile(values.NESTED, re.ASCII)
_LOCK = threading.Lock()


class Unreadable(ValueError):
    """A value that cannot be parsed. The message is written to follow the value's name."""


def identifier(given: str | int) -> str:
    """Returns an id as trimmed text, which is empty if there is no id."""
    if len(text := str(given).strip(SPACES)) > MAX_ID:
        raise Unreadable(f"is longer than {MAX_ID} characters")
    if "+" in text and ROUNDED.fullmatch(text):
        raise Unreadable("was rounded by a spreadsheet")
    if text.startswith(("{", "[")) and _NESTED.fullmatch(text):
        raise Unreadable("is an object or a list, and not an id")
    return text


def usual_time(spelled: str, source: Source) -> int | None:
    """Parses Unix time in any unit, or ISO 8601 with seconds. Returns None if `other_times` is needed."""
    if timestamps.COMPACT.fullmatch(spelled):
        return None
    if _UNIX.fullmatch(spelled) and (size := Decimal(spelled)) >= timestamps.SMALLEST:
        return math.floor(size * timestamps.NANOSECONDS[timestamps.unit_of(int(size))] / 10**6)
    with suppress(ValueError):
        if _ISO.fullmatch(spelled):
            moment = datetime.fromisoformat(spelled)
            moment = moment.replace(tzinfo=moment.tzinfo or ZoneInfo(source.timezone))
            if moment.utcoffset() == moment.replace(fold=1).utcoffset():  # clocks did not change just then
                return clock.from_datetime(moment)
    return None


def other_times(spellings: Collection[str], source: Source, table: str) -> dict[str, int]:
    """Parses times with the SQL that files use, and leaves out the unreadable ones.

    Raises InputError where a file with these times would.
    """
    column = Column("timestamp", "spelled", "VARCHAR")
    with _LOCK:
        db = _session()
        db.connection.register("posted", pa.table({"spelled": pa.array(spellings, pa.string())}))
        db.run(f"SET TimeZone = {literal(source.timezone)}")
        parsed = timestamps.parse_time(db, "posted", column, source, table, "The request")
        faults = " OR ".join(
            fault for fault, _ in (*parsed.faults, timestamps.unreadable(column, "time", table))
        )
        return dict(db.rows(f"FROM (SELECT spelled, {parsed.sql} AS time FROM posted) WHERE NOT ({faults})"))


def field(given: Any, kind: FieldKind, source: Source, tidy: bool) -> Any:
    """Parses a field's value. Returns None if it is missing.

    `tidy` normalises text, as is done for an item's attributes but not for context.
    """
    if isinstance(given, str) and (not (given := given.strip(SPACES)) or given in source.missing):
        return None
    if given is None:
        return None
    if kind == "multi":
        if len(elements := _elements(given, source)) > MOST_VALUES:
            raise Unreadable(f"has more than {MOST_VALUES} values")
        return [text for each in elements if (text := _text(each, tidy))]
    if kind == "vector":
        return _vector(given, source)
    if isinstance(given, list):
        raise Unreadable("must be a number" if kind == "numeric" else "takes one value, not a list")
    if kind == "text":
        return _text(given, tidy, math.inf)
    return _text(given, tidy) if kind == "categorical" else _number(given, source)


def _elements(given: Any, source: Source) -> list[Any]:
    if not isinstance(given, str):
        return given if isinstance(given, list) else [given]
    if not given.startswith("["):
        return list(given.split(source.list_separator))
    try:
        return [each for each in json.loads(given) if each is not None]
    except ValueError:
        raise Unreadable("is not a JSON array") from None


def _text(given: Any, tidy: bool, longest: float = MAX_ID) -> str:
    if isinstance(given, bool):
        return str(given).lower()
    text = str(int(given) if isinstance(given, float) and given.is_integer() else given).strip(SPACES)
    if len(text) > longest:
        raise Unreadable(f"is longer than {MAX_ID} characters")
    if tidy and (whole := _WHOLE.fullmatch(text)):
        return whole[1]
    return unicodedata.normalize("NFC", text) if tidy else text


def _number(given: Any, source: Source) -> float | None:
    if isinstance(given, str):
        if _is_missing(given, source):
            return None
        # Callers may send 1.5 as text whatever the files' decimal mark is.
        if (written := amounts.amount(given, source)) is not None:
            given = written
    with suppress(ValueError, TypeError, OverflowError):
        if abs(number := float(given)) < values.LARGEST:
            return number
    raise Unreadable("must be a number")


def _vector(given: Any, source: Source) -> list[float] | None:
    if isinstance(given, str) and _is_missing(given, source):
        return None
    if isinstance(given, str) and re.fullmatch(values.VECTOR, given.replace(source.list_separator, ",")):
        given = _NUMBER.findall(given)
    if isinstance(given, list) and None not in (numbers := [_number(each, source) for each in given]):
        return [number for number in numbers if number is not None]
    raise Unreadable("is not a list of numbers")


def _is_missing(given: str, source: Source) -> bool:
    return given.lower() in (*values.NO_NUMBER, *map(str.lower, source.missing))


@cache
def _session() -> Session:
    return Session(Path(tempfile.gettempdir()), TaskResources(threads=1, memory_gb=0.25))
