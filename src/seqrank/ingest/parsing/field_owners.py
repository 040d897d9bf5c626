"""Tells whether a column of events describes the item, and not the user or the moment."""

from seqrank.ingest.duckdb_session import Session
from seqrank.ingest.parsing.field_inference import is_constant_within
from seqrank.ingest.reading.column_mapping import Column, words

# These decide only where the values cannot.
_OF_VISITORS = {
    *("user", "customer", "visitor", "member", "client", "traits", "gender", "sex", "age", "email", "ip"),
    *("country", "city", "region", "geo", "zip", "device", "browser", "os", "session", "agent"),
}
# An item's own column varies within an item far less than across the file.
_MOST_VARIATION = 0.6


def describes_item(db: Session, rows: str, column: Column, item: Column, user: Column) -> bool | None:
    """Returns None if all items have the same value, which shows nothing yet."""
    if not is_constant_within(db, rows, column, [item], 0.05):
        return False
    rows, value = f"(FROM {rows} WHERE {item.sql} IS NOT NULL)", column.sql
    if (overall := _variation(db, rows, value, "true")) == 0:
        value = f"{value} IS NULL"  # a flag that is either set or empty
        overall = _variation(db, rows, value, "true")
    if overall == 0:
        return None if db.value(f"SELECT count(DISTINCT {item.sql}) > 1 FROM {rows}") else True
    by_item, by_user = (_variation(db, rows, value, owner.sql) for owner in (item, user))
    if by_item and overall:
        return by_item <= _MOST_VARIATION * overall and (by_user is None or by_user >= by_item)
    if by_item is None and by_user == 0:
        return False
    return (by_item == 0 and bool(by_user)) or not _OF_VISITORS.intersection(words(column.name))


def describes_user(db: Session, rows: str, column: Column, item: Column, user: Column) -> bool:
    """Whether a column clearly follows the user, though the catalogue has a field of that name."""
    overall, by_item, by_user = (
        _variation(db, rows, column.sql, each) for each in ("true", item.sql, user.sql)
    )
    if not overall or not by_item or by_user is None:
        return False
    return by_item > _MOST_VARIATION * overall and by_user < by_item / 2


def _variation(db: Session, rows: str, value: str, owner: str) -> float | None:
    """Returns the chance that two rows of one owner differ in the value, or None if no owner has two."""
    chance: float | None = db.value(f"""
        SELECT sum(n - alike / (n - 1)) / sum(n) FROM (
            SELECT sum(m) AS n, sum(m * (m - 1)) AS alike FROM (
                SELECT {owner} AS owner, {value} AS x, count(*) AS m FROM {rows} GROUP BY 1, 2)
            WHERE owner IS NOT NULL AND x IS NOT NULL GROUP BY owner)
        WHERE n > 1""")
    return chance
