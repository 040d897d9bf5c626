"""The columns of the log's tables, and the keys that identify events and impressions."""

import hashlib
import json
import unicodedata
from collections.abc import Mapping
from typing import Literal

Table = Literal["events", "impressions", "items", "users"]
# The log also keeps what files and callers said about which items are on sale, and visitors' logins.
StoredTable = Table | Literal["availability", "links"]
FieldKind = Literal["categorical", "multi", "numeric", "text", "vector"]

TABLES: tuple[Table, ...] = ("events", "impressions", "items", "users")
STORED_TABLES: tuple[StoredTable, ...] = (*TABLES, "availability", "links")
OF_USERS: tuple[Table, ...] = ("events", "impressions", "users")

# Holds a row's `received_at`. No field can have this name, as one of format 1 could have that one.
ARRIVAL = "_arrival"

# The columns with a fixed meaning, and their DuckDB types. Times are UTC, whole milliseconds.
# Any other column is a field: an attribute of an item or user, or the context of an impression.
COLUMNS: dict[StoredTable, dict[str, str]] = {
    "events": {
        "user_id": "VARCHAR",
        "item_id": "VARCHAR",
        "timestamp": "TIMESTAMP",
        "behavior": "VARCHAR",
        "dwell": "FLOAT",
        "value": "DOUBLE",
        "event_id": "VARCHAR",
        ARRIVAL: "TIMESTAMP",
        "key": "BIGINT",
    },
    "impressions": {
        "user_id": "VARCHAR",
        "item_id": "VARCHAR",
        "timestamp": "TIMESTAMP",
        "label": "TINYINT",
        "request_id": "VARCHAR",
        "position": "INTEGER",
        ARRIVAL: "TIMESTAMP",
        "key": "BIGINT",
    },
    # A null valid_from means "since always".
    "items": {"item_id": "VARCHAR", "valid_from": "TIMESTAMP"},
    "users": {"user_id": "VARCHAR", "valid_from": "TIMESTAMP"},
    # An item with any row is listed. `dropped` means that a complete catalogue lacked it. Null: no change.
    "availability": {
        "item_id": "VARCHAR",
        "valid_from": "TIMESTAMP",
        "available": "BOOLEAN",
        "dropped": "BOOLEAN",
    },
    # When a visitor first signed in as a user. `visitor_id` is the `user_id` of the visitor's rows.
    "links": {"visitor_id": "VARCHAR", "user_id": "VARCHAR", "valid_from": "TIMESTAMP"},
}
FIELD_TYPES: dict[FieldKind, str] = {
    "categorical": "VARCHAR",
    "multi": "VARCHAR[]",
    "numeric": "DOUBLE",
    "text": "VARCHAR",
    "vector": "FLOAT[]",
}
MAX_ID = 512  # characters

DEFAULT_BEHAVIOR = "event"
# A row without a user belongs to this prefix plus its session id, so that session 7 is not user 7.
SESSION_PREFIX = "session:"

# Joins the parts of an identity, and starts the id of an anonymous item. No real id may hold it.
SEPARATOR = "\x1f"


def event_key(user_id: str, item_id: str, behavior: str, timestamp: int, event_id: str | None = None) -> int:
    """Returns a key that is unique among one user's events. It also orders events with equal timestamps."""
    return _key(event_id or SEPARATOR.join((user_id, item_id, behavior, str(timestamp))))


def event_identity(key: int, user_id: str, event_id: str | None) -> int:
    """Returns a key that is unique among all users' events. Two users may send the same event id."""
    return key ^ user_key(user_id) if event_id else key


def user_key(user_id: str) -> int:
    return _key(user_id)


def normalize_behavior(behavior: str) -> str:
    """Returns a form of a behaviour's name that ignores case and Unicode variants."""
    return unicodedata.normalize("NFKC", behavior).casefold()


def impression_key(
    user_id: str, item_id: str, timestamp: int, request_id: str | None, position: int | None
) -> int:
    parts = (request_id or f"{user_id}@{timestamp}", user_id, item_id, timestamp, position)
    return _key(SEPARATOR.join(str(part) for part in parts if part is not None))


def _key(identity: str) -> int:
    digest = hashlib.md5(identity.encode(), usedforsecurity=False).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def anonymous_item(attributes: Mapping[str, object]) -> str:
    """Returns an item id for an event that has attributes but no id. Such an item is never a candidate."""
    known = {name: value for name, value in sorted(attributes.items()) if value is not None}
    return SEPARATOR + json.dumps(known, separators=(",", ":"), ensure_ascii=False)
