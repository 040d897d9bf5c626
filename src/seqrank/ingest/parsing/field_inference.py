"""Infers which of a file's extra columns are fields, and of what kind."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.core.schema import COLUMNS, TABLES, FieldKind, Table
from seqrank.ingest.duckdb_session import Session, literal, literals
from seqrank.ingest.parsing.cells import values
from seqrank.ingest.reading.column_mapping import Column, find_column, normalize_name, words

# Whole numbers are codes, unless the name says that they are an amount.
_AMOUNT = re.compile(
    r"(^|_)(price|cost|amount|age|count|num|total|score|rating|weight|length|duration|size|stock|quantity|"
    r"income|discount|year|days|seconds|minutes|cents|qty|views|reviews|votes|sales|msrp|width|height)s?($|_)"
    r"|price$"
)
_MONEY = re.compile(r"(price|cost|amount)s?($|_)")
_CODE = re.compile(r"(^|_)(id|code|level|group|type|class|band|bucket|version|zip|phone|sku|ean)s?$")
_LIST = re.compile(r"(^|_)(tags|genres|categories|keywords|topics|interests)$")
_TEXT = re.compile(
    r"(^|_)(title|subtitle|headline|description|desc|summary|abstract|caption|body|text|bio|query)$"
    r"|^((item|product|article)_?)?name$|^(search_?(term|query|phrase|string)s?|q)$"
)
FEWEST_TEXTS, FEWEST_SPACES = 50, 3  # for a column under any other name to be text
FEWEST_DIMENSIONS, FEWEST_PROFILES = 4, 50
_RESERVED = {name for table in TABLES for name in COLUMNS[table]} | {"clicked_at", "rowid", "file_index"}
_RESERVED.remove("value")  # only events have it, so the other tables may have a field of that name


@dataclass(frozen=True)
class ParsedField:
    column: Column
    kind: FieldKind

    def parse(self, source: Source, table: Table) -> values.Parsed:
        if self.kind == "numeric":
            return values.number(self.column, source, table)
        if self.kind == "vector":
            return values.vector(self.column, source)
        spelled = values.text(self.column)
        # Context is left as it is: it must equal what callers send with a request.
        tidy = "x" if table == "impressions" else f"nfc_normalize({values.whole('x')})"
        if self.kind == "multi":
            value = f"list_transform({values.texts(self.column, source)}, lambda x: {tidy})"
        else:
            value = f"list_transform([{spelled}], lambda x: {tidy})[1]"
        given = f"NOT list_contains({literals(source.missing)}, {spelled})"
        return values.Parsed(f"CASE WHEN {given} THEN {value} END")


def field_name(title: str) -> str:
    """Returns a column's title in lower case with underscores, and never the name of a fixed column."""
    name = re.sub(r"[\W_]+", "_", title.casefold()).strip("_")
    return f"{name}_field" if name in _RESERVED else name


def candidates(
    extra: Sequence[Column], source: Source, known: Mapping[str, FieldKind], file: str
) -> dict[str, Column]:
    """Returns the configured fields that the file has, or else all of its extra columns."""
    if source.fields is not None:
        found = {
            field_name(name): find_column(extra, field.column or name, file) or find_column(extra, name, file)
            for name, field in source.fields.items()
        }
        for name, column in found.items():
            if column and column.holds_objects and name not in known:
                raise InputError(
                    f'{file}: "{column.name}" holds objects. Name a value in them, as in {column.name}.id.'
                )
        return {name: column for name, column in found.items() if column}
    left_out = {"", "unnamed0", *map(normalize_name, (*source.ignore, *source.where, *source.where_not))}
    spelling = {normalize_name(name): name for name in known}
    # Where the log already has a column of objects as one field, it stays one.
    whole = (each.name for each in extra if each.holds_objects and normalize_name(each.name) in spelling)
    closed = [*source.ignore, *whole]
    return {
        spelling.get(normalize_name(column.name), field_name(column.name)): find_column(
            extra, column.name, file
        )
        or column
        for column in extra
        if normalize_name(column.name) not in left_out
        and not any(map(column.is_inside, closed))
        and (normalize_name(column.name) in spelling or (column.may_be_field and not column.holds_objects))
    }


def configured_kinds(source: Source) -> dict[str, FieldKind]:
    return {field_name(name): field.kind for name, field in (source.fields or {}).items() if field.kind}


def declared_kind(name: str, source: Source, known: Mapping[str, FieldKind], file: str) -> FieldKind | None:
    """Returns the kind that the config or the log gives a field. Raises if the two disagree."""
    wanted = configured_kinds(source).get(name)
    if wanted and known.get(name, wanted) != wanted:
        raise InputError(
            f'{file}: "{name}" is configured as {wanted}, but the log holds it as {known[name]}. Give the '
            "field a new name, or take the earlier files out with data.exclude.files."
        )
    return wanted or known.get(name)


def infer_kind(db: Session, rows: str, name: str, column: Column, source: Source) -> FieldKind | None:
    """Infers a field's kind from its name and values. Returns None while the column has no values."""
    if _is_vector(db, rows, column, source):
        return "vector"
    if values.is_list(column):
        return "multi"
    number, names = values.number(column, source, "").sql, (name, "_".join(words(column.name)))
    given, worded, lists, numbers, fractions = db.row(f"""
        SELECT count(*), count(*) FILTER (NOT list_contains({literals(values.NO_NUMBER)}, lower(x))),
            count(*) FILTER (starts_with(x, '[') AND ends_with(x, ']')
                OR contains(x, {literal(source.list_separator)})),
            count(*) FILTER (isfinite(n)),
            count(*) FILTER (isfinite(n) AND (n % 1 <> 0 OR TRY_CAST(x AS DOUBLE) IS NULL))
        FROM (SELECT {values.text(column)} AS x, {number} AS n FROM {rows})
        WHERE NOT list_contains({literals(source.missing)}, x)""")
    if not given:
        return None
    is_list, is_code, is_amount, is_money, is_text = (
        any(map(each.search, names)) for each in (_LIST, _CODE, _AMOUNT, _MONEY, _TEXT)
    )
    if numbers * 2 <= worded and is_text:  # before lists, since a title may hold a "|"
        return "text"
    # A price stays an amount beside "on request". A size is no amount beside "M" and "L".
    mostly_numbers = numbers > worded * (0.5 if is_money else 0.8)
    if is_list or (lists * 20 > given and not mostly_numbers):
        return "multi"
    if not is_code and mostly_numbers and (fractions * 20 > numbers or is_amount):
        return "numeric"
    if given >= FEWEST_TEXTS and not is_code and _is_prose(db, rows, column):
        return "text"
    return "categorical" if worded or not is_amount else None


def _is_prose(db: Session, rows: str, column: Column) -> bool:
    """Whether most of a column's values are distinct and have several words."""
    sample = f"FROM (SELECT {values.text(column)} AS x FROM {rows}) WHERE x IS NOT NULL LIMIT 10000"
    spaced = f"len(string_split(x, ' ')) > {FEWEST_SPACES}"
    return bool(db.value(f"SELECT count(DISTINCT x) FILTER ({spaced}) * 2 > count(*) FROM ({sample})"))


def _is_vector(db: Session, rows: str, column: Column, source: Source) -> bool:
    """Whether a column holds lists of numbers, nearly all of one length, with fractions among them."""
    if column.digits or (column.type != "VARCHAR" and not values.is_list(column)):
        return False
    sample, parsed = f"(FROM {rows} WHERE {column.sql} IS NOT NULL LIMIT 1000)", values.vector(column, source)
    length, even, fractional = db.row(f"""
        WITH lists AS (SELECT CASE WHEN NOT ({parsed.faults[0][0]}) THEN {parsed.sql} END AS x FROM {sample})
        SELECT mode(len(x)), count(*) FILTER (len(x) = (SELECT mode(len(x)) FROM lists)) / count(*),
            avg(len(list_filter(x, lambda y: y % 1 <> 0)) / nullif(len(x), 0))
        FROM lists""")
    return bool(length) and length >= FEWEST_DIMENSIONS and even >= 0.9 and fractional > 0


def is_personal(db: Session, rows: str, name: str, column: Column, source: Source) -> bool:
    """Whether most users have a text of their own, such as a name or an address."""
    given, distinct = db.row(
        f"SELECT count(x), count(DISTINCT x) FROM (SELECT {values.text(column)} x FROM {rows})"
    )
    mostly_unique = given >= FEWEST_PROFILES and distinct * 2 > given
    return mostly_unique and infer_kind(db, rows, name, column, source) in ("categorical", "text")


def is_constant_within(
    db: Session, rows: str, column: Column, within: Sequence[Column], tolerance: float
) -> bool:
    """Whether rows that agree on the columns `within` nearly always agree on this one."""
    changes, repeats = db.row(f"""
        SELECT sum(spellings - 1), sum(seen - 1) FROM (
            SELECT count(DISTINCT {column.sql}) AS spellings, count({column.sql}) AS seen
            FROM {rows} WHERE {column.sql} IS NOT NULL AND {within[0].sql} IS NOT NULL
            GROUP BY {", ".join(other.sql for other in within)})""")
    return not repeats or changes <= tolerance * repeats
