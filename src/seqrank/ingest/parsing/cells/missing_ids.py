"""Recognises the ids that stand for "no value", so that they never become one user or one item."""

import json
from dataclasses import dataclass

from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.core.schema import COLUMNS, SESSION_PREFIX, Table
from seqrank.ingest.duckdb_session import Session, literals

# What a script writes in place of a visitor's id. Nobody is called this.
_NEVER_USERS = ("null", "undefined", "(not set)", "[object Object]")
# These can be real ids, so only their share of the rows gives them away.
_NO_VALUE = (
    *(
        "na",
        "n/a",
        "#n/a",
        "<na>",
        "nan",
        "null",
        "(null)",
        "<null>",
        "\\n",
        "none",
        "(none)",
        "nil",
        "undefined",
    ),
    *("(not set)", "not set", "unknown", "(unknown)", "missing", "-", "--", "?", "[object object]", '""'),
)
_GUESTS = ("anonymous", "anon", "guest", "(anonymous)", "false", "00000000-0000-0000-0000-000000000000")
_GUEST_NUMBERS = ("0", "-1")
_FEWEST_ROWS = 5


@dataclass(frozen=True)
class Placeholder:
    """An id that looks like "no value", and has too many rows to be real."""

    role: str
    text: str
    rows: int
    setting: str  # `missing` or `guest_ids`


def absent_ids(source: Source, of_visitor: bool) -> set[str]:
    """Returns the spellings that mean no id, in a column of users or sessions, or in any other."""
    guests = (*source.guest_ids, *_NEVER_USERS) if of_visitor else ()
    return {*source.missing, *guests} - {*source.real_ids}


def may_be_placeholder(text: str, source: Source) -> bool:
    """Returns whether the id of a user or a session could stand for no value, and is not listed as real."""
    return text.lower() in _NO_VALUE + _GUESTS + _GUEST_NUMBERS and text not in source.real_ids


def looks_absent(spelled: str) -> str:
    """Returns SQL for whether a user's id is empty, or could stand for no value."""
    return (
        f"coalesce(list_contains({literals(_NO_VALUE + _GUESTS + _GUEST_NUMBERS)}, lower({spelled})), true)"
    )


def find_placeholders(
    db: Session, table: Table, source: Source, any_share: bool = False
) -> list[Placeholder]:
    """Returns the placeholders among the ids of the table `parsed`.

    With `any_share`, one row is enough for an id that cannot be real, such as the item `(not set)`.
    """
    found = []
    for role in (each for each in ("user_id", "item_id", "event_id", "request_id") if each in COLUMNS[table]):
        words = [*_NO_VALUE, *(_GUESTS + _GUEST_NUMBERS if role == "user_id" else ())]
        spellings = [*words, *(SESSION_PREFIX + each for each in words if role == "user_id")]
        is_odd = f"lower({role}) IN (SELECT unnest({literals(spellings)}))"
        odd = db.rows(f"SELECT {role}, count(*) FROM parsed WHERE {is_odd} GROUP BY 1 ORDER BY 2 DESC, 1")
        if not odd or (odd[0][1] < _FEWEST_ROWS and not any_share):
            continue
        others = f"SELECT count(*) AS n FROM parsed WHERE NOT {is_odd} GROUP BY {role}"
        mean, most = db.row(f"SELECT coalesce(avg(n), 0), max(n) FROM ({others})")
        total = db.value("SELECT count(*) FROM parsed")
        for spelled, rows in odd:
            text = spelled.removeprefix(SESSION_PREFIX)
            if text in _GUEST_NUMBERS:  # ids often count from 0
                is_large = most and rows > 3 * most and rows * 20 >= total
            else:
                is_large = rows >= 10 * mean or (rows >= 2 * mean and rows * 5 >= total)
            is_plain = any_share and (text in _NEVER_USERS or spelled == f"{SESSION_PREFIX}-1")
            if (is_plain or (is_large and rows >= _FEWEST_ROWS)) and text not in source.real_ids:
                found.append(
                    Placeholder(role, text, rows, "missing" if text.lower() in _NO_VALUE else "guest_ids")
                )
    return found


def settings_for(placeholders: list[Placeholder], source: Source) -> dict[str, list[str]]:
    """Returns the settings under which these ids mean no value."""
    settings = {each.setting: list(getattr(source, each.setting)) for each in placeholders}
    for each in placeholders:
        settings[each.setting] += [each.text] * (each.text not in settings[each.setting])
    return settings


def refuse_placeholders(db: Session, table: Table, source: Source, file: str) -> None:
    if found := find_placeholders(db, table, source):
        seen = ", and ".join(f'{each.rows:,} rows have the {each.role} "{each.text}"' for each in found)
        settings = (
            f"data.{table}.{key} to {json.dumps(each)}" for key, each in settings_for(found, source).items()
        )
        raise InputError(
            f"{file}: {seen}. If that stands for no value, set {' and '.join(settings)}. "
            f"List a real id in data.{table}.real_ids."
        )
