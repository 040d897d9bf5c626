"""Matches a file's columns to seqrank's fixed columns, which are called roles here."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.core.schema import Table

REQUIRED: dict[Table, tuple[str, ...]] = {
    "events": ("user_id", "timestamp", "item_id"),
    "impressions": ("user_id", "timestamp", "item_id"),
    "items": ("item_id",),
    "users": ("user_id",),
}
OPTIONAL: dict[Table, tuple[str, ...]] = {
    "events": ("behavior", "dwell", "value", "event_id", "received_at"),
    "impressions": ("label", "clicked", "request_id", "position", "received_at"),
    "items": ("valid_from", "available"),
    "users": ("valid_from",),
}

# Other spellings of the same word, which need no mapping.
_SPELLINGS = {"behavior": "behaviour", "item_id": "item_ids", "label": "labels", "position": "positions"}

# What other systems call each column, likeliest first. These are proposed, never assumed.
_ALIASES = {
    "user_id": "user uid visitorid visitor customerid customer memberid accountid clientid reviewerid "
    "userpseudoid distinctid anonymousid",
    "item_id": "item items iid productid product products sku skuid articleid contentid movieid videoid "
    "adid adgroupid listingid asin",
    "timestamp": "ts time eventtime eventtimestamp eventts datetime createdat occurredat impressiontime "
    "shownat unixtime unixreviewtime eventdate date",
    "behavior": "behaviortype behaviourtype eventtype eventname event action actiontype btag interaction",
    "dwell": "dwelltime dwellseconds dwellms timespent readtime watchtime duration durationms",
    "value": "revenue eventvalue ordervalue",
    "event_id": "eventuuid messageid insertid",
    "label": "click clk isclick isclicked wasclicked clicks",
    "clicked": "clickedids clickeditems clickeditemids",
    "request_id": "impressionid slateid queryid",
    "position": "pos rank slot",
    "received_at": "arrivedat arrivaltime receivedtime receivedtimestamp",
    "available": "isavailable availability instock isinstock",
    "valid_from": "updatedat effectivefrom asof timestamp",
}


@dataclass(frozen=True)
class Column:
    name: str  # as the file spells it
    sql: str
    type: str = "VARCHAR"
    is_clean: bool = False  # every value is printable ASCII, with no space around it and no exponent's sign
    digits: bool = False  # and a whole number that fits a BIGINT


def normalize_name(name: str) -> str:
    """Returns the form in which `User ID`, `userId` and `user_id` are equal."""
    return re.sub(r"[\W_]+", "", name.casefold())


def find_column(columns: Sequence[Column], name: str, file: str) -> Column | None:
    found = [column for column in columns if normalize_name(column.name) == normalize_name(name)]
    found = [column for column in found if column.name == name] or found
    if len(found) > 1:
        raise InputError(f'{file} has {len(found)} columns named "{name}". Rename all but one.')
    return found[0] if found else None


def propose(role: str, columns: Sequence[Column]) -> Column | None:
    """Returns the column whose name is the likeliest alias of a role."""
    by_name = {normalize_name(column.name): column for column in columns}
    return next((by_name[alias] for alias in _ALIASES[role].split() if alias in by_name), None)


def header_words(source: Source) -> set[str]:
    """Returns the names by which a header line is recognised."""
    mapped = filter(None, source.columns.model_dump().values())
    return {normalize_name(name) for name in (*_ALIASES, *" ".join(_ALIASES.values()).split(), *mapped)}


def match(columns: Sequence[Column], table: Table, source: Source, file: str) -> dict[str, Column]:
    """Returns the column for each role that the file has.

    A column with the role's own name is used if the mapped one is absent.
    """
    ignored = set(map(normalize_name, source.ignore))
    mapping = {role: getattr(source.columns, role) for role in REQUIRED[table] + OPTIONAL[table]}
    roles = {
        role: column
        for role, name in mapping.items()
        if name and (column := find_column(columns, name, file))
    }
    for role in mapping:
        free = [c for c in columns if c not in roles.values() and normalize_name(c.name) not in ignored]
        column = find_column(free, role, file) or find_column(free, _SPELLINGS.get(role, role), file)
        if column and role not in roles:
            roles[role] = column
    return roles


def missing(role: str, columns: Sequence[Column], table: Table, source: Source, file: str) -> InputError:
    """Returns the error for a missing column, with a suggestion."""
    wanted, names = getattr(source.columns, role) or role, [column.name for column in columns]
    likely = propose(role, columns)
    close = [likely.name] if likely else difflib.get_close_matches(wanted, names, n=1)
    if close:
        advice = f'If it is "{close[0]}", set data.{table}.columns.{role} to that.'
    else:
        advice = f"Name it in data.{table}.columns.{role}, or without a header line set data.{table}.names."
    listed = ", ".join(repr(name[:40]) for name in names[:20]) or "none"
    return InputError(f'{file} has no column "{wanted}". Its columns: {listed}. {advice}')
