"""Builds the SQL that reads times written as text. It rewrites each to a form that DuckDB parses."""

import re

from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.ingest.duckdb_session import Session, literal, literals

_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?| UTC)?)?"
_DAY_AND_MONTH = r"^(\d\d?)[/.-](\d\d?)[/.-](\d{4})\b"
_SHORT_YEAR = r"^(\d\d?[/.]\d\d?[/.])(\d\d)\b"
_REWRITES = [
    (r"\pZ+", " "),
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", ""),
    (r"([+-]\d\d:?\d\d|Z) ?(\(.*\)|\[.*\]|[A-Z]{3,4})$", r"\1"),  # a zone's name after its offset
    (r"^([A-Za-z]{3}) (\d\d?) (\d\d:\d\d:\d\d.*) (\d{4})$", r"\2 \1 \4 \3"),  # C's ctime
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (r"(?i)\bsept\b", "Sep"),
    (r"^(\d{4})(\d\d)(\d\d)[T ](\d\d):?(\d\d):?(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (r"^(\d{4})[/.年](\d\d?)[/.月](\d\d?)(日 ?)?", r"\1-\2-\3 "),
    (r"^([A-Za-z]+)\.? (\d\d?),? (\d{4})", r"\2 \1 \3"),
    (r"^(\d\d?)[-/ .]+([A-Za-z]+)[-/ .,]+(\d\d)", r"\1 \2 \3"),
    (r"^(\d\d? [A-Za-z]+ )(\d\d)( |,|$)", r"\120\2\3"),
    (r"[ -](\d\d?)\.(\d\d)\.(\d\d)\b", r" \1:\2:\3"),  # Oracle and Db2 write 10.36.00
    (r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2"),
    (r"(?i)(\d) ?([ap])\.?m\b\.?", r"\1 \2m"),
]
_PARTS = (
    r"(?i)^(\d{4}-\d\d?-\d\d?|\d\d? [a-z]+ \d{4})"
    r"(?:(?:[ ,:T@]|at)+(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: [ap]m)?) ?(.*))? ?$"
)
_PATTERNS = [
    day + time
    for day in ("%Y-%m-%d", "%d %b %Y", "%d %B %Y")
    for time in (" %H:%M:%S", " %H:%M", "", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %I:%M:%S.%f %p")
]
_OFFSET = r"(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?"
# Summer times, which DuckDB does not know, and names that mean different zones in different countries.
_ZONES = {"Z": 0, "EDT": -4, "CDT": -5, "MDT": -6, "PDT": -7, "WEST": 1, "CEST": 2, "EEST": 3, "KST": 9}
_ZONES |= {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "SGT": 8, "HKT": 8, "MSK": 3}
_AMBIGUOUS_ZONES = ("AST", "BST", "CST", "IST", "SST", "ECT", "NST", "ACT", "AET")


def from_text(db: Session, rows: str, spelled: str, source: Source, where: str, table: str) -> str:
    """Returns SQL for a TIMESTAMPTZ, or NULL. `where` names the file and the column, for errors."""
    order = r"\3-\2-\1" if is_day_first(db, rows, spelled, source, where, table) else r"\3-\1-\2"
    usual = spelled
    for old, new in (*_REWRITES[:2], (_SHORT_YEAR, r"\120\2"), (_DAY_AND_MONTH, order), *_REWRITES[2:]):
        usual = f"regexp_replace({usual}, {literal(old)}, {literal(new)}, 'g')"
    parts = f"regexp_extract({usual}, {literal(_PARTS)}, ['day', 'time', 'zone'])"
    local = f"try_strptime(trim(t.day || ' ' || t.time), {literals(_PATTERNS)})"
    zoned = f"list_transform([{local}], lambda wall: {_in_zone('wall', 't.zone', source)})[1]"
    return f"""CASE WHEN regexp_full_match({spelled}, '{_ISO}') THEN TRY_CAST({spelled} AS TIMESTAMPTZ)
        ELSE list_transform([{parts}], lambda t: {zoned})[1] END"""


def is_day_first(db: Session, rows: str, spelled: str, source: Source, where: str, table: str) -> bool | None:
    """Whether the day comes before the month, or None if no date depends on that. Raises if it is unclear."""
    if source.day_first is not None:
        return source.day_first
    dates = f"""SELECT DISTINCT regexp_extract({spelled}, '^\\d\\d?[/.-]\\d\\d?[/.-]\\d+') AS x
        FROM {rows} WHERE regexp_matches({spelled}, '{_DAY_AND_MONTH}|{_SHORT_YEAR}')"""
    found = [text for (text,) in db.rows(f"{dates} ORDER BY 1")]
    numbers = [[int(part) for part in re.split(r"\D", text)] for text in found]
    unclear = [text for text, (first, second, _) in zip(found, numbers, strict=True) if first != second]
    if not unclear:
        return None
    firsts, seconds, years = map(set, zip(*numbers, strict=True))
    # 24/03/13 could also start with its year. A log has more days than years.
    day_first = max(firsts) > 12 and (max(years) > 99 or "." in found[0] or len(firsts) > len(years))
    if day_first == (max(seconds) > 12):
        raise InputError(
            f'{where} "{unclear[0]}" could have its day or its month first. Set data.{table}.day_first to '
            f'true or false, or data.{table}.time_format to a pattern such as "%d/%m/%Y %H:%M:%S".'
        )
    return day_first


def _in_zone(local: str, zone: str, source: Source) -> str:
    """Returns SQL for the moment at which clocks in a zone show a time. No zone means the session's."""
    sign, hours, minutes = (f"regexp_extract({zone}, '{_OFFSET}', {n})" for n in (1, 2, 3))
    offset = f"{sign} || lpad({hours}, 2, '0') || ':' || lpad({minutes}, 2, '0')"
    known = " ".join(f"WHEN '{name}' THEN '{hours:+03}'" for name, hours in _ZONES.items())
    suffix = f"""CASE WHEN regexp_full_match({zone}, '{_OFFSET}') THEN {offset}
        ELSE CASE upper({zone}) {known} ELSE ' ' || {zone} END END"""
    ambiguous = "NULL" if source.timezone == "UTC" else f"{local}::TIMESTAMPTZ"
    return f"""CASE WHEN {zone} = '' THEN {local}::TIMESTAMPTZ
        WHEN list_contains({literals(_AMBIGUOUS_ZONES)}, upper({zone})) THEN {ambiguous}
        ELSE TRY_CAST({local}::VARCHAR || {suffix} AS TIMESTAMPTZ) END"""
