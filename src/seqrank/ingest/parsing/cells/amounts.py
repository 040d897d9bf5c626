"""Parses amounts as people write them, such as `$1,299.00`, `3,50 €` and `15%`.

`amount_sql` serves files and `amount` serves posted values. They share their patterns, and a property test
compares them.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.ingest.duckdb_session import Session, literal
from seqrank.ingest.reading.column_mapping import Column

_SPACE = " \xa0\u2009\u202f"
_GROUP = f"{_SPACE}'\u2019"
_MINUS = "\u2212"
_NARROW = "0123456789.,-%"
_WIDE = "".join(chr(ord(each) + 0xFEE0) for each in _NARROW)  # as East Asian keyboards type them
_CODES = "USD|EUR|GBP|JPY|CNY|RMB|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|PLN|CZK|HUF|RON|BRL|MXN|KRW|RUB"
_CODES += "|TRY|ZAR|SGD|HKD|AED|THB|IDR|VND|PHP|MYR|TWD|ILS|UAH|SAR|EGP|NGN|PKR|ARS|CLP|COP|PEN|BGN"
_CURRENCY = (
    f"(?:[A-Z]{{0,2}}[$€£¥￥₹₩₽₺₪₫฿₴₦₱]|(?:US|AU|C) \\$|(?:\\$ )?(?:{_CODES})|usd|eur|gbp"
    f"|(?:kr|Rs|Fr|\u0440\u0443\u0431)\\.?|Rp|zł|Kč|Ft|lei|円|元)[{_SPACE}]?"
)
# Its groups are the sign, a sign after the currency, the digits, and a percent sign. Brackets mean minus.
_AMOUNT = (
    f"([-+{_MINUS}(]?)(?:{_CURRENCY})?([-{_MINUS}]?)([\\d.,{_GROUP}]*\\d)(?:[.,][-\u2013])?"
    f"[{_SPACE}]?(?:{_CURRENCY})?(%?)\\)?"
)
# How the digits may be written, for each decimal mark.
_DIGITS = {
    ".": rf"\d*\.?\d+|[1-9]\d{{0,2}}(?:(?:,\d{{2,3}})*,\d{{3}}|(?:[{_GROUP}]\d{{3}})+)(?:\.\d+)?",
    ",": rf"\d*,?\d+|[1-9]\d{{0,2}}(?:[.{_GROUP}]\d{{3}})+(?:,\d+)?",
}
_COMMA_GROUPS = "^[^R]*[$£¥￥₹]"  # currencies whose amounts have commas between thousands


def amount_sql(spelled: str, column: Column, source: Source) -> str:
    """Returns SQL for a DOUBLE, or NULL if the text is no number."""
    marks = source.decimal or (",." if column.decimal_comma else ".,")
    readings = " ".join(
        f"""WHEN regexp_full_match(a.digits, {literal(_DIGITS[mark])})
        THEN TRY_CAST(replace(regexp_replace(a.digits, '[^\\d{mark}]', '', 'g'), ',', '.') AS DOUBLE)"""
        for mark in marks
    )
    sign = "CASE WHEN a.sign || a.inner IN ('', '+') THEN 1 ELSE -1 END"
    value = f"{sign} * CASE {readings} END / CASE WHEN a.percent = '' THEN 1 ELSE 100 END"
    narrow = f"translate({spelled}, '{_WIDE}', '{_NARROW}')"
    parts = f"regexp_extract({narrow}, {literal(f'^{_AMOUNT}$')}, ['sign', 'inner', 'digits', 'percent'])"
    plain, is_plain = spelled, "true"
    if marks[0] == ",":
        plain, is_plain = f"replace({spelled}, ',', '.')", f"NOT contains({spelled}, '.')"
    plain = f"TRY_CAST({plain} AS DOUBLE)"
    return f"""CASE WHEN {is_plain} AND {plain} IS NOT NULL THEN {plain}
        ELSE list_transform([{parts}], lambda a: {value})[1] END"""


def amount(spelled: str, source: Source) -> float | None:
    """Like `amount_sql`, for a column of one value. Returns None too where `with_decimal_marks` raises."""
    if not (parts := re.fullmatch(_AMOUNT, spelled.translate(str.maketrans(_WIDE, _NARROW)), re.ASCII)):
        return None
    sign, inner, digits, percent = parts.groups()
    marks = [mark for mark in source.decimal or ".," if re.fullmatch(_DIGITS[mark], digits, re.ASCII)]
    if not marks or (len(marks) > 1 and "," in digits and not re.match(_COMMA_GROUPS, spelled)):
        return None
    size = float(re.sub(rf"[^\d{marks[0]}]", "", digits).replace(",", "."))
    return (size if sign + inner in ("", "+") else -size) / (100 if percent else 1)


def with_decimal_marks(
    db: Session, rows: str, columns: Mapping[str, Column], source: Source, table: str, file: str
) -> dict[str, Column]:
    """Returns the columns, each marked with how its `1,234` and `1.234` are read.

    A column's other values decide, or else those of the other columns. Raises if nothing does.
    """
    texts = [each for each in columns.values() if each.type == "VARCHAR" and not each.digits]
    punctuated = (
        f"SELECT 1 FROM {rows} WHERE regexp_matches({each.sql}, ',|\\..*\\.') LIMIT 1" for each in texts
    )
    if source.decimal or not any(map(db.rows, punctuated)):
        return dict(columns)
    point, comma = (f"regexp_full_match(digits, {literal(_DIGITS[mark])})" for mark in ".,")
    votes, doubts = {}, {}
    for column in texts:
        digits = f"regexp_extract(trim({column.sql}), {literal(f'^{_AMOUNT}$')}, 3) AS digits"
        votes[column], unclear, grouped = db.row(f"""
            SELECT count(*) FILTER ({comma} AND NOT {point}) - count(*) FILTER ({point} AND NOT {comma}),
                min(x) FILTER ({comma} AND {point} AND contains(digits, ',')),
                bool_or(regexp_full_match(digits, '\\d{{1,3}}') OR regexp_matches(x, '{_COMMA_GROUPS}'))
            FROM (SELECT {column.sql} AS x, {digits} FROM {rows})""")
        # 1,234 beside 56 counts thousands: a writer of decimals gives all numbers a fraction, or trims some.
        if unclear and not votes[column]:
            votes[column], doubts[column] = -1 if grouped else 0, unclear
    overall = sum(votes.values())
    for column, example in doubts.items():
        if not votes[column] and not overall:
            raise InputError(
                f'{file}: the comma in {column.name} "{example}" could mark thousands or decimals. '
                f'Set data.{table}.decimal to "." or ",".'
            )
    return {
        name: replace(column, decimal_comma=(votes[column] or overall) > 0) if column in votes else column
        for name, column in columns.items()
    }
