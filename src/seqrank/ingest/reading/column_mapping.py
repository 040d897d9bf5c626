"""Matches a file's columns to seqrank's fixed columns, which are called roles here."""

import difflib
import re
from collections.abc import Mapping, Sequence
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
    "events": ("behavior", "dwell", "value", "event_id", "received_at", "session_id"),
    "impressions": ("label", "clicked", "request_id", "position", "received_at", "session_id"),
    "items": ("valid_from", "available"),
    "users": ("valid_from",),
}

# Other spellings of the same word, which need no mapping.
_SPELLINGS = {"behavior": "behaviour", "item_id": "item_ids", "label": "labels", "position": "positions"}

# What other systems call each column, likeliest first. These are proposed, never assumed.
_ALIASES = {
    "user_id": "user uid visitorid visitor customerid customer memberid accountid clientid reviewerid "
    "userpseudoid distinctid domainuserid anonymousid fullvisitorid email",
    "item_id": "item items iid productid product products sku skuid articleid contentid movieid videoid "
    "adid adgroupid listingid asin itemsid productsid stockcode productcode variantid trackid songid newsid "
    "bookid postid impressions",
    "timestamp": "ts time eventtime eventtimestamp eventts timems timestampms derivedtstamp datetime "
    "createdat occurredat impressiontime shownat unixtime unixreviewtime tstamp eventdate date",
    "behavior": "behaviortype behaviourtype eventtype eventname event action actiontype btag interaction "
    "interactiontype feedbacktype activitytype",
    "dwell": "dwelltime dwellseconds dwellms timespent readtime watchtime watchtimems playtime playtimems "
    "msplayed engagementtimemsec duration durationms",
    "value": "revenue eventvalue ordervalue",
    "event_id": "eventuuid messageid insertid",
    "session_id": "anonymousid userpseudoid domainuserid visitorid clientid cookieid deviceid session "
    "usersession visitid",
    "label": "click clk isclick isclicked wasclicked clicks",
    "clicked": "clickedids clickeditems clickeditemids",
    "request_id": "impressionid slateid queryid",
    "position": "pos rank slot",
    "received_at": "arrivedat arrivaltime receivedtime receivedtimestamp",
    "available": "isavailable availability instock isinstock",
    "valid_from": "updatedat effectivefrom asof timestamp",
}
_MOST_LISTED, _MOST_SUGGESTED = 40, 5
# What exporters add to a path: a schema's version, as in `product_1.id`, and MongoDB's types.
_DECORATION = re.compile(r"(_\d+)+(?=\.)|\.\$(oid|date|number\w+)")


@dataclass(frozen=True)
class Column:
    name: str  # as the file spells it
    sql: str
    type: str = "VARCHAR"
    is_clean: bool = False  # every value is printable ASCII, with no space around it and no exponent's sign
    digits: bool = False  # and a whole number that fits a BIGINT
    arrays: tuple[str, ...] = ()  # the arrays of objects that it lies in, outermost first
    holds_objects: bool = False  # its values are in the columns whose names continue its own
    in_folder: bool = False  # a folder names it, so it has one value for the whole file
    may_be_field: bool = True  # without being listed in `fields`
    decimal_comma: bool = False  # 1.234 and 1,234 mean what they mean in German

    def is_inside(self, name: str) -> bool:
        return self.name.casefold().startswith(f"{name.casefold()}.")


def normalize_name(name: str) -> str:
    """Returns the form in which `User ID`, `userId` and `user_id` are equal."""
    return re.sub(r"[\W_]+", "", name.casefold())


def words(name: str) -> list[str]:
    """Splits `UnitPrice`, `unit_price` and `Unit price` alike."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", name).casefold())


def find_column(columns: Sequence[Column], name: str, file: str) -> Column | None:
    found = [column for column in columns if normalize_name(column.name) == normalize_name(name)]
    found = [column for column in found if column.name == name] or found
    if len(found) > 1:
        raise InputError(f'{file} has {len(found)} columns named "{name}". Rename all but one.')
    return found[0] if found else None


def alias_rank(role: str, name: str) -> int | None:
    """Returns the place of a name among a role's names, with 0 for the role's own."""
    names = [normalize_name(role), *_ALIASES[role].split()]
    return names.index(key) if (key := normalize_name(name)) in names else None


def propose(role: str, columns: Sequence[Column], nested: bool = False) -> Column | None:
    """Returns the column whose name is the likeliest alias of a role.

    With `nested`, the end of a dotted path counts too, as in `items.sku`.
    """
    return next(iter(_ranked(role, columns, levels=2 if nested else 1)), None)


def likely(role: str, columns: Sequence[Column]) -> list[Column]:
    """Returns the columns whose names are an alias of a role or end in one, as `Lineitem sku`. Best first."""
    return _ranked(role, columns, levels=3)


def _ranked(role: str, columns: Sequence[Column], levels: int) -> list[Column]:
    ranks = {}
    for column in (each for each in columns if not each.holds_objects):
        name = _DECORATION.sub("", column.name)
        ways = ([name], name.split("."), words(name))[:levels]
        found = [
            (level, rank)
            for level, parts in enumerate(ways)
            for start in range(len(parts))
            if (rank := alias_rank(role, "".join(parts[start:]))) is not None
        ]
        if found:
            ranks[column] = min(found)
    return sorted(ranks, key=ranks.__getitem__)


def match(columns: Sequence[Column], table: Table, source: Source, file: str) -> dict[str, Column]:
    """Returns the column for each role that the file has.

    A column with the role's own name is used if the mapped one is absent. Objects fill no role.
    """
    ignored = set(map(normalize_name, source.ignore))
    mapping = {role: source.columns.name_of(role) for role in REQUIRED[table] + OPTIONAL[table]}
    columns = [column for column in columns if not column.holds_objects]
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


def missing(
    roles: Mapping[str, Sequence[Column]], columns: Sequence[Column], table: Table, source: Source, file: str
) -> InputError:
    """Returns one error for all the missing roles. Each comes with the columns that could fill it."""
    names, sentences, setting = [each.name for each in columns if not each.holds_objects], [], f"data.{table}"
    for role, candidates in roles.items():
        wanted = source.columns.name_of(role) or role
        inside = [each for each in columns if each.is_inside(wanted) and not each.holds_objects]
        whole = [each for each in columns if each.holds_objects and each.name == wanted]
        close = [each.name for each in likely(role, inside) or inside or candidates]
        close = close or difflib.get_close_matches(wanted, names, n=1)
        sentences.append(
            f'{file}: "{wanted}" holds objects, and the {role} must be one value inside them.'
            if inside or whole
            else f'{file} has no column "{wanted}".'
        )
        options = " or ".join(f'"{name}"' for name in close[:_MOST_SUGGESTED])
        sentences.append(
            f"If it is {options}, set {setting}.columns.{role} to that."
            if close
            else f"Name it in {setting}.columns.{role}, or without a header line set {setting}.names."
        )
    listed = ", ".join(repr(name[:60]) for name in names[:_MOST_LISTED]) or "none"
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return InputError(f"{' '.join(sentences)} Its columns: {listed}{more}.")
