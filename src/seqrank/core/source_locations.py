"""Tells apart the places that a source can be in, and names the variables that hold their credentials."""

import re

from seqrank.core.schema import TABLES

OBJECT_STORES = ("s3", "gs", "az")
GCS_KEY_VARIABLE = "SEQRANK_GCS_KEY"
SQL_PASSWORD_VARIABLE = "SEQRANK_SQL_PASSWORD"
# For a table that is in another database than the rest.
TABLE_PASSWORD_VARIABLES = {table: f"{SQL_PASSWORD_VARIABLE}_{table.upper()}" for table in TABLES}

_SECRET = re.compile(
    r"^[^/]*://[^:/]*:[^@]*@ | [?&;](\w*(password|passwd|pwd|secret|token)|sig)= | pwd%3d",
    re.IGNORECASE | re.VERBOSE,
)


def scheme_of(location: str) -> str:
    """Returns a URL's scheme, or "file" for a path."""
    return location.partition("://")[0] if "://" in location else "file"


def is_database(location: str | None) -> bool:
    return scheme_of(location or "") not in ("file", *OBJECT_STORES)


def holds_secret(location: str) -> bool:
    return scheme_of(location) != "file" and _SECRET.search(location) is not None
