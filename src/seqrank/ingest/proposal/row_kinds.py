"""Finds the column that tells a file's events from its impressions, items and users."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from seqrank.core.schema import Table
from seqrank.ingest.duckdb_session import Session
from seqrank.ingest.parsing.cells import behavior_names, values
from seqrank.ingest.reading.column_mapping import Column, likely, words

# Values that say that a row is an event, and not which.
ANY_EVENT = ("interaction", "event", "track", "struct", "unstruct", "feedback")
_TABLES: dict[str, Table] = {"item": "items", "user": "users"}


@dataclass(frozen=True)
class RowKinds:
    column: str
    by_table: dict[Table, list[str]]  # the column's values

    def settings(self, table: Table) -> dict[str, Any]:
        """Returns the filter for one table's rows. That for events lets later behaviours through."""
        if table != "events":
            return {"where": {self.column: self.by_table[table]}} if table in self.by_table else {}
        if all(each.casefold() in ANY_EVENT for each in self.by_table["events"]):
            return {"where": {self.column: self.by_table["events"]}}
        others = [each for name, own in self.by_table.items() if name != "events" for each in own]
        return {"where_not": {self.column: others}}


def kind_columns(columns: Sequence[Column]) -> list[Column]:
    """Returns the columns whose names suggest that they say what a row is."""
    named = (column for column in columns if words(column.name)[-1:] in (["type"], ["kind"], ["table"]))
    return list(dict.fromkeys([*likely("behavior", columns), *named]))


def distinct_values(db: Session, rows: str, column: Column, folders: Mapping[str, list[str]]) -> list[str]:
    """Returns a column's commonest values. Those of a folder's column come from all files' paths."""
    if column.in_folder:
        return folders.get(column.name, [])
    query = f"SELECT {values.text(column)} AS x FROM {rows} WHERE x IS NOT NULL GROUP BY 1"
    return [each for (each,) in db.rows(f"{query} ORDER BY count(*) DESC, 1 LIMIT 100")]


def find_row_kinds(
    db: Session, columns: Sequence[Column], folders: Mapping[str, list[str]]
) -> RowKinds | None:
    """Returns the kinds of row in the table `raw`, if it has events and something else."""
    for column in (each for each in kind_columns(columns) if not each.arrays and not each.holds_objects):
        by_table: dict[Table, list[str]] = {}
        for value in distinct_values(db, "raw", column, folders):
            is_shown = behavior_names.meaning(value) == "shown"
            table = "impressions" if is_shown else _TABLES.get(value.casefold(), "events")
            by_table.setdefault(table, []).append(value)
        events = by_table.get("events", [])
        if len(by_table) > 1 and any(behavior_names.meaning(e) or e.casefold() in ANY_EVENT for e in events):
            return RowKinds(column.name, by_table)
    return None
