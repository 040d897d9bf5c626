"""Proposes a column for each of seqrank's, by its name, and only if its values can be read as that."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from seqrank.core.config.data import Source
from seqrank.core.schema import Table
from seqrank.core.workspace.manifest import TIMED
from seqrank.ingest.duckdb_session import Session
from seqrank.ingest.parsing import field_inference, parse
from seqrank.ingest.parsing.cells import behavior_names, missing_ids, timestamps, values
from seqrank.ingest.parsing.file_layout import FileLayout, selected_rows
from seqrank.ingest.proposal import row_kinds
from seqrank.ingest.reading import column_mapping
from seqrank.ingest.reading.column_mapping import OPTIONAL, REQUIRED, Column, normalize_name, words
from seqrank.ingest.reading.reader import RawTable

_SAMPLE = 5000
# Wherever these are nested, they mean the same. Other roles count only at the top, or beside the item.
_ANYWHERE = ("dwell", "session_id", "event_id")
_ONE = Column("x", "x")


@dataclass
class Roles:
    chosen: dict[str, Column] = field(default_factory=dict)
    mapping: dict[str, str | list[str]] = field(default_factory=dict)  # where a name is not the role's own
    runners_up: dict[str, list[Column]] = field(default_factory=dict)
    unsettled: dict[str, list[Column]] = field(default_factory=dict)  # required roles, with their candidates


class RoleFinder:
    """Looks at the rows of the table `raw` that pass the source's filters."""

    def __init__(
        self, db: Session, raw: RawTable, table: Table, source: Source, folders: Mapping[str, list[str]]
    ) -> None:
        self._db, self._raw, self._table, self._source, self._folders = db, raw, table, source, folders
        self._rows, self._roles = selected_rows(raw, table, source), Roles()
        plain = [column for column in raw.columns if not column.holds_objects]
        counts = db.row(
            f"SELECT {', '.join(f'count({values.text(each)})' for each in plain)} FROM {self._rows}"
        )
        self._filled = [column for column, count in zip(plain, counts, strict=True) if count]

    def find(self) -> Roles:
        roles = self._roles
        own = column_mapping.match(self._filled, self._table, self._source, self._raw.name)
        roles.chosen |= own
        for role in (each for each in REQUIRED[self._table] if each not in own):
            self._settle(role)
        if self._table in TIMED:
            self._reconsider_user()
            self._add_time_of_day()
        if self._table == "events" and "item_id" in roles.chosen:
            self._add_other_item_columns()
        for role in (each for each in OPTIONAL[self._table] if each not in own):
            if column := next(self._optional(role), None):
                roles.chosen[role], roles.mapping[role] = column, column.name
        return roles

    def _free(self) -> list[Column]:
        return [column for column in self._filled if column not in self._roles.chosen.values()]

    def _settle(self, role: str) -> None:
        """Takes the best-known name, or else the only column that could be meant."""
        roles, free = self._roles, self._free()
        named = column_mapping.likely(role, free)
        if self._table in ("items", "users"):
            named += [column for column in free if normalize_name(column.name) == "id"]
        if role == "timestamp":
            precision = {column: self._precision(column) for column in (*named, *free)}
            best = max(precision.values(), default=0)
            # A column with a time's name that cannot be read is still proposed, so that its error is shown.
            found = [each for each in precision if precision[each] == best and (best or each in named)]
        else:
            found = [column for column in named if self._fits(role, column)]
        column = column_mapping.propose(role, found, nested=True) or (found[0] if len(found) == 1 else None)
        if column:
            roles.chosen[role], roles.mapping[role] = column, column.name
            roles.runners_up[role] = [each for each in found if each != column]
        else:
            roles.unsettled[role] = found or [each for each in free if "id" in words(each.name)]

    def _reconsider_user(self) -> None:
        """Takes the session if nothing else could be the user, and a customer's id over a sparse `user_id`.

        In Shopify's orders, `user_id` is the cashier and `customer.id` is the buyer.
        """
        roles = self._roles
        sessions = column_mapping.likely("session_id", self._filled)
        others = [column for column in self._free() if column not in sessions]
        if user := roles.chosen.get("user_id"):
            named = (each for each in others if normalize_name(each.name).endswith("customerid"))
            better = next((each for each in named if self._count(each) > 2 * self._count(user)), None)
        else:
            is_alone = not any(each in others for each in roles.unsettled["user_id"])
            better = sessions[0] if sessions and is_alone else None
        if better:
            if roles.chosen.get("session_id") == better:
                del roles.chosen["session_id"]
            roles.chosen["user_id"], roles.mapping["user_id"] = better, better.name
            roles.runners_up["user_id"] = [user] if user else []
            roles.unsettled.pop("user_id", None)

    def _add_time_of_day(self) -> None:
        """Adds the column that has the time of day, if the timestamp is only a date."""
        date = self._roles.chosen.get("timestamp")
        if not date or date.arrays or self._precision(date) != 1:
            return
        is_clock = "bool_and(regexp_full_match(x, '\\d\\d?:\\d\\d(:[\\d.]+)?( ?[AaPp][Mm])?'))"
        for column in column_mapping.likely("timestamp", self._free()):
            if self._db.value(f"SELECT {is_clock} FROM {self._sample(column)}"):
                self._roles.mapping["timestamp"] = [date.name, column.name]
                return

    def _count(self, column: Column) -> int:
        return int(
            self._db.value(f"SELECT sum(len({values.texts(column, Source())})) FROM {self._rows}") or 0
        )

    def _add_other_item_columns(self) -> None:
        """Adds columns of the same name that hold the item in other rows, as an order's `products.sku`."""
        item = self._roles.chosen["item_id"]
        others = [
            column
            for column in self._free()
            if normalize_name(column.name.rpartition(".")[2]) == normalize_name(item.name.rpartition(".")[2])
            and column_mapping.propose("item_id", [column], nested=True)
            and self._db.value(f"SELECT bool_or({_has(column)} AND NOT {_has(item)}) FROM {self._rows}")
        ]
        if others:
            self._roles.mapping["item_id"] = [column.name for column in (item, *others)]
            self._roles.runners_up.pop("item_id", None)

    def _optional(self, role: str) -> Iterator[Column]:
        """Yields the columns that could fill an optional role, best first."""
        free, chosen = self._free(), self._roles.chosen
        if role == "behavior":
            yield from self._behaviors(free)
            return
        if role == "session_id" and not self._has_guests():
            return
        parent = chosen["item_id"].name.rpartition(".")[0] if "item_id" in chosen else ""
        for column in column_mapping.likely(role, free):
            is_near = role in _ANYWHERE or column.name.rpartition(".")[0] == parent
            if column_mapping.propose(role, [column], nested=is_near) and self._fits(role, column):
                yield column

    def _behaviors(self, free: list[Column]) -> Iterator[Column]:
        item = self._roles.chosen.get("item_id")
        rows = f"(FROM {self._rows} WHERE {_has(item)})" if item else self._rows
        unusual = []
        for column in row_kinds.kind_columns(free):
            one = replace(_ONE, name=column.name, in_folder=column.in_folder)
            names = row_kinds.distinct_values(self._db, self._sample(column, rows), one, self._folders)
            names = [name for name in names if name.casefold() not in row_kinds.ANY_EVENT]
            if sum(behavior_names.meaning(name) is not None for name in names) * 3 > len(names):
                yield column
            elif names and column_mapping.propose("behavior", [column]):
                unusual.append(column)
        yield from unusual
        yield from (column for column in free if behavior_names.holds_behaviors(self._db, rows, column))

    def _has_guests(self) -> bool:
        if not (user := self._roles.chosen.get("user_id")):
            return False
        return bool(
            self._db.value(f"SELECT bool_or({missing_ids.looks_absent(values.text(user))}) FROM {self._rows}")
        )

    def _precision(self, column: Column) -> int:
        """Returns 2 for times of day, 1 for dates, and 0 for anything else."""
        db, sample = self._db, self._sample(column)
        if not db.value(f"SELECT bool_or(regexp_matches(x, '\\d.*\\d.*\\d.*\\d')) FROM {sample}"):
            return 0
        has_clock = "regexp_matches(x, '\\d:\\d|\\d{9}|\\dT\\d{6}') AND NOT contains(x, '00:00:00')"
        numeric, timed = db.row(f"SELECT count(TRY_CAST(x AS DOUBLE)), bool_or({has_clock}) FROM {sample}")
        # Any large number reads as a Unix time, so its name must say that it is one.
        is_named = any(
            word.endswith(("time", "stamp", "date")) or word in ("ts", "at", "dt")
            for word in words(column.name)
        )
        if (numeric and not is_named) or timestamps.readable_share(db, sample, _ONE, self._source) < 0.5:
            return 0
        return 2 if timed else 1

    def _fits(self, role: str, column: Column) -> bool:
        db, sample, item = self._db, self._sample(column), self._roles.chosen.get("item_id")
        if role in ("valid_from", "received_at"):
            return timestamps.readable_share(db, sample, _ONE, self._source) > 0.99
        if role == "event_id":
            return bool(db.value(f"SELECT count(DISTINCT x) > 0.9 * count(*) FROM {sample}"))
        if role.endswith("_id"):
            return bool(db.value(f"SELECT bool_or(lower(x) NOT IN ('true', 'false')) FROM {sample}"))
        if role == "clicked":
            return True
        # A duration that never changes for an item is the length of the video.
        is_length = role == "dwell" and "duration" in words(column.name)
        if is_length and item and field_inference.is_constant_within(db, self._rows, column, [item], 0.05):
            return False
        layout = FileLayout(self._table, self._source, self._raw.name, sample, {role: _ONE}, {})
        fault = parse.first_fault(parse.parse_role(db, layout, role).faults)
        return bool(db.value(f"SELECT count({fault}) * 100 <= count(*) FROM {sample}"))

    def _sample(self, column: Column, rows: str | None = None) -> str:
        """Returns a relation whose column `x` has some of a column's values as text, with lists unnested."""
        some = f"(FROM {rows or self._rows} WHERE {column.sql} IS NOT NULL LIMIT {_SAMPLE})"
        return f"(SELECT unnest({values.texts(column, self._source)}) AS x FROM {some} LIMIT {_SAMPLE})"


def _has(column: Column) -> str:
    return f"coalesce(len({values.texts(column, Source())}) > 0, false)"
