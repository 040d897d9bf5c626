"""Builds the SQL that parses a raw column as text, a number, a list or a label."""

from dataclasses import dataclass, field

from seqrank.core.config.data import Source
from seqrank.core.schema import MAX_ID
from seqrank.ingest.duckdb_session import literal, literals
from seqrank.ingest.parsing.cells.amounts import amount_sql
from seqrank.ingest.reading.column_mapping import Column

# What a spreadsheet leaves of a long number, such as 1.51154E+12: the last digits are gone.
ROUNDED = r"\d[.,]\d{1,5}[eE]\+\d\d"
# An object, or an array of objects or texts, as JSON or Python write it.
NESTED = r"""\{\s*(["'].*:.*)?\}|\[\s*[{"'].*\]"""
NO_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n")
LARGEST = 1e38  # models compute in 32 bits, where anything larger is infinite
NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
VECTOR = rf"[\[({{\s]*({NUMBER}([,;\s]+{NUMBER})*)?[\])}}\s]*"
_STOCK = {
    1: ("available", "instock", "preorder", "backorder", "onbackorder", "lowstock", "limitedavailability"),
    0: ("unavailable", "outofstock", "soldout", "discontinued"),
}
_LABELS = {1: ("true", "t", "yes", "y"), 0: ("false", "f", "no", "n")}


@dataclass
class Parsed:
    """An expression for a value, and the conditions that make its row bad, each with its reason."""

    sql: str
    faults: list[tuple[str, str]] = field(default_factory=list)


def error_message(column: Column, cause: str) -> str:
    """Returns SQL for a sentence that quotes the bad value."""
    value = f"regexp_replace(coalesce(left({column.sql}::VARCHAR, 60), ''), '\\pC', '\ufffd', 'g')"
    return f"""{literal(column.name + ' "')} || {value} || {literal('" ' + cause)}"""


def is_float(column: Column) -> bool:
    return column.type in ("FLOAT", "DOUBLE") or (column.type.startswith("DECIMAL") and not is_list(column))


def is_list(column: Column) -> bool:
    return column.type.endswith("]")


def element(column: Column, sql: str) -> Column:
    """Returns the column for one value of a list, whether the list is typed or text."""
    kind = column.type.rpartition("[")[0] if is_list(column) else "VARCHAR"
    return Column(column.name, sql, kind, arrays=column.arrays[1:], holds_objects=column.holds_objects)


def text(column: Column) -> str:
    """Returns SQL for the trimmed text, or NULL if it is empty. The number 42 becomes "42" from any type."""
    value = column.sql
    if column.is_clean:
        return value if column.type == "VARCHAR" else f"{value}::VARCHAR"
    if is_float(column):
        whole = f"TRY_CAST({value} AS HUGEINT)"
        return f"""CASE WHEN {value} = {whole} THEN {whole}::VARCHAR
            WHEN NOT isnan({value}) THEN {value}::VARCHAR END"""
    return f"nullif(trim({value}::VARCHAR), '')"


def whole(value: str) -> str:
    """Returns SQL that turns "409.0" into "409". Data frames add the ".0" to a column with nulls."""
    return f"regexp_replace({value}, '^(-?\\d+)\\.0$', '\\1')"


def identifier(column: Column) -> Parsed:
    parsed = Parsed(text(column))
    if column.type in ("FLOAT", "DOUBLE"):
        inexact = (
            f"abs({column.sql}) >= {2**24 if column.type == 'FLOAT' else 2**53} AND NOT isnan({column.sql})"
        )
        parsed.faults.append((inexact, error_message(column, "is a float too large to hold an id exactly")))
    if column.type == "VARCHAR" and not column.digits:
        too_long = error_message(column, f"is longer than {MAX_ID} characters")
        parsed.faults.append(
            (f"strlen({column.sql}) > {MAX_ID} AND length({parsed.sql}) > {MAX_ID}", too_long)
        )
        nested = f"{parsed.sql}[1] IN ('{{', '[') AND regexp_full_match({parsed.sql}, {literal(NESTED)})"
        parsed.faults.append((nested, error_message(column, "is an object or a list, and not an id")))
    if column.type == "VARCHAR" and not column.is_clean:
        parsed.faults += [
            (
                f"regexp_matches({column.sql}, '[\\x00-\\x1f]')",
                error_message(column, "holds a control character"),
            ),
            (
                f"regexp_full_match({parsed.sql}, '{ROUNDED}')",
                error_message(column, "was rounded by a spreadsheet"),
            ),
        ]
    return parsed


def number(column: Column, source: Source, table: str) -> Parsed:
    """Parses a DOUBLE. `amounts.with_decimal_marks` settles how a column's `1,234` is read."""
    if _needs_no_parsing(column, source):
        value = f"CASE WHEN NOT isnan({column.sql}) THEN {column.sql} END"
        return Parsed(value, [(f"abs({value}) >= {LARGEST}", error_message(column, "is not a number"))])
    spelled = text(column)
    given = f"NOT list_contains({literals([*NO_NUMBER, *map(str.lower, source.missing)])}, lower({spelled}))"
    plain = amount_sql(spelled, column, source) if is_written(column) else f"TRY_CAST({spelled} AS DOUBLE)"
    value = f"CASE WHEN {given} THEN {plain} END"
    bad = f"{given} AND NOT coalesce(abs({value}) < {LARGEST}, false)"
    cause = f"is not a number (see data.{table}.missing and data.{table}.decimal)"
    return Parsed(value, [(bad, error_message(column, cause))])


def is_written(column: Column) -> bool:
    """Whether a column is text that may hold more than digits."""
    return column.type == "VARCHAR" and not column.digits


def _needs_no_parsing(column: Column, source: Source) -> bool:
    """Whether a column can be used without a round trip through text, which is slow."""
    return column.type == "DOUBLE" and not any(map(str.isdigit, "".join(source.missing)))


def label(column: Column) -> Parsed:
    spelled = f"lower({text(column)})"
    cases = (
        f"WHEN TRY_CAST({spelled} AS DOUBLE) = {n} OR list_contains({literals(words)}, {spelled}) THEN {n}"
        for n, words in _LABELS.items()
    )
    value = f"CASE {' '.join(cases)} END"
    return Parsed(
        value, [(f"{spelled} IS NOT NULL AND {value} IS NULL", error_message(column, "is not 0 or 1"))]
    )


def availability(column: Column) -> Parsed:
    """Parses yes or no, a count of what is in stock, or words such as "sold out"."""
    word = f"regexp_replace(lower({text(column)}), '[ _-]', '', 'g')"
    cases = (
        f"WHEN list_contains({literals([*_LABELS[n], *_STOCK[n]])}, {word}) THEN {bool(n)}" for n in (0, 1)
    )
    value = f"CASE {' '.join(cases)} ELSE TRY_CAST({text(column)} AS DOUBLE) > 0 END"
    given = f"NOT list_contains({literals(NO_NUMBER)}, lower({text(column)}))"
    cause = "is not true or false (to do without the column, list it in data.items.ignore)"
    return Parsed(
        f"CASE WHEN {given} THEN {value} END",
        [(f"{given} AND {value} IS NULL", error_message(column, cause))],
    )


def vector(column: Column, source: Source) -> Parsed:
    """Parses a FLOAT[] from a typed list, or from numbers in any brackets and with any separator."""
    spelled = f"nullif(trim({column.sql}::VARCHAR), '')"
    given = f"NOT list_contains({literals([*NO_NUMBER, *map(str.lower, source.missing)])}, lower({spelled}))"
    apart = f"replace({spelled}, {literal(source.list_separator)}, ',')"
    value = f"CASE WHEN {given} THEN TRY_CAST(regexp_extract_all({spelled}, '{NUMBER}') AS FLOAT[]) END"
    bad = f"{given} AND NOT regexp_full_match({apart}, '{VECTOR}')"
    return Parsed(value, [(bad, error_message(column, "is not a list of numbers"))])


def elements(column: Column, source: Source) -> str:
    """Returns SQL for a list, from a typed list, a JSON or Python array, or joined text."""
    if is_list(column):
        return column.sql
    value = text(column)
    return f"""CASE
        WHEN NOT starts_with({value}, '[') THEN string_split({value}, {literal(source.list_separator)})
        WHEN NOT json_valid({value}) THEN coalesce(TRY_CAST({value} AS VARCHAR[]), [{value}])
        WHEN json_type({value}, '$[0]') = 'ARRAY' THEN json_extract_string({value}, '$[*][*]')
        ELSE json_extract_string({value}, '$[*]') END"""


def texts(column: Column, source: Source) -> str:
    """Returns SQL for a flat list of text."""
    values, one = elements(column, source), element(column, "x")
    while is_list(one):
        values, one = f"flatten({values})", element(one, "x")
    return f"list_filter(list_transform({values}, lambda x: {text(one)}), lambda x: x IS NOT NULL)"
