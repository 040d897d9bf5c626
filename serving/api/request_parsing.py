"""Parses posted values into rows with the log's columns, by the same rules as values in a file."""

import difflib
import re
from collections.abc import Iterable, Mapping, Set, Sized
from decimal import Decimal
from typing import Any

from seqrank.core import clock
from seqrank.core.config.serving import ServingConfig
from seqrank.core.errors import InputError
from seqrank.core.journal.base import Row
from seqrank.core.schema import (
    ARRIVAL,
    DEFAULT_BEHAVIOR,
    MAX_ID,
    SESSION_PREFIX,
    FieldKind,
    Table,
    anonymous_item,
    event_key,
    impression_key,
    normalize_behavior,
)
from seqrank.features.online.stream_bootstrap import ParsingRules
from seqrank.ingest.parsing import posted_values
from seqrank.ingest.parsing.cells.missing_ids import absent_ids, may_be_placeholder
from seqrank.ingest.parsing.cells.timestamps import TimeBounds
from seqrank.ingest.parsing.field_inference import field_name
from seqrank.ingest.parsing.posted_values import SPACES, Unreadable
from seqrank.ingest.reading.column_mapping import normalize_name
from seqrank.serving import schemas
from seqrank.serving.schemas import HttpError

_SHORT_LINE = re.compile(rf"[^\x00-\x1f]{{0,{MAX_ID}}}")
MAX_IGNORED, MAX_NAME = 32, 100
EMPTY_ID = "an id cannot be empty"
_FIXED: dict[Table, Set[str]] = {
    "events": schemas.Event.model_fields.keys() - {"session_id"},
    "impressions": schemas.Impression.model_fields.keys() - {"session_id"},
    "items": schemas.Item.model_fields.keys(),
}


class RequestParser:
    """Parses the values of one request.

    Every `where` argument is the value's path in the request, such as `events[3]`, for error messages.
    """

    def __init__(self, rules: ParsingRules, limits: ServingConfig) -> None:
        self._rules, self.now = rules, clock.now()
        self._latest = self.now + limits.clock_skew_seconds * clock.SECOND
        self._names: dict[tuple[Table, str], str | None] = {}
        self._times: dict[tuple[Table, str], int] = {}
        self._time_error: str | None = None  # why some of the times cannot be read
        self._bounds: dict[Table, TimeBounds] = {}
        self._absent: dict[tuple[Table, bool], set[str]] = {}
        self.without_user = 0
        self.ignored: list[str] = []
        self.unknown_behaviors: dict[str, int] = {}  # with the number of events

    def warnings(self) -> dict[str, list[str]]:
        """Returns the response's `ignored` and `unknown_behaviors` fields, where they are not empty."""
        warnings = {"ignored": self.ignored, "unknown_behaviors": list(self.unknown_behaviors)}
        return {name: values for name, values in warnings.items() if values}

    def visitor(self, table: Table, row: schemas.Event | schemas.Impression, where: str) -> str | None:
        """Returns the user that a row belongs to, or its session. Counts a row that has neither."""
        if user_id := self._id(table, row.user_id, where, "user_id"):
            return user_id
        if session_id := self._id(table, row.session_id, where, "session_id"):
            return identifier(SESSION_PREFIX + session_id, f"{where}.session_id")
        if not row.model_fields_set & {"user_id", "session_id"}:
            raise HttpError(422, "is required. For a guest, send null or a session_id.", f"{where}.user_id")
        self.without_user += 1
        return None

    def ranked_user(self, user_id: str | int | None, session_id: str | int | None) -> str:
        """Returns whom a ranking is for: its user, or else its session, or else an empty id."""
        is_guest = session_id is not None and not self._id("events", user_id, "", "user_id")
        if is_guest and (session := self._id("events", session_id, "", "session_id")):
            return identifier(SESSION_PREFIX + session, "session_id")
        return "" if user_id is None else identifier(user_id, "user_id")

    def login(self, request: schemas.IdentifyRequest) -> Row:
        """Returns a row of the table `links`."""
        session, user_id = (self._linked_id(request, name) for name in ("anonymous_id", "user_id"))
        if user_id.startswith(SESSION_PREFIX):
            raise HttpError(422, "is a visitor's id. A visitor can be linked only to a user.", "user_id")
        # Just before now, since a request sees only what is strictly earlier.
        given = request.timestamp
        time = self.now - 1 if given is None else self.time("events", given, "timestamp")
        visitor_id = identifier(SESSION_PREFIX + session, "anonymous_id")
        return {"visitor_id": visitor_id, "user_id": user_id, "valid_from": time}

    def _linked_id(self, request: schemas.IdentifyRequest, name: str) -> str:
        """Refuses an id such as `guest` or 0. A link is permanent, and that id would join many people."""
        text, source = identifier(getattr(request, name), name), self._rules.sources["events"]
        if text in absent_ids(source, of_visitor=True) or may_be_placeholder(text, source):
            raise HttpError(422, f'"{text}" looks like no id. List a real one in data.events.real_ids.', name)
        return text

    def item_id(self, table: Table, given: str | int, where: str) -> str:
        return identifier(self._id(table, given, where, "item_id") or "", f"{where}.item_id")

    def event(self, event: schemas.VisitEvent, user_id: str, where: str) -> Row:
        attributes = self.fields("events", event.model_extra, where, event.model_fields_set)
        item_id = self._id("events", event.item_id, where, "item_id") or (
            attributes and anonymous_item(attributes)
        )
        if not item_id:
            raise HttpError(422, "an event needs an item id, or attributes in its place.", f"{where}.item_id")
        time, event_id = (
            self._row_time("events", event.timestamp, where),
            self._id("events", event.event_id, where, "event_id"),
        )
        behavior = self._behavior(_optional_id(event.behavior, where, "behavior") or DEFAULT_BEHAVIOR)
        key = event_key(user_id, item_id, behavior, time, event_id)
        row: Row = {
            "user_id": user_id,
            "item_id": item_id,
            "timestamp": time,
            "behavior": behavior,
            "key": key,
        }
        row[ARRIVAL] = self._arrival("events", event.received_at, where)
        optional = {"dwell": event.dwell, "value": self._value(event.value, where), "event_id": event_id}
        return _without_nulls(row | optional | attributes)

    def impression(self, shown: schemas.Impression, user_id: str, where: str) -> Row:
        item_id, context = self.item_id("impressions", shown.item_id, where), shown.model_extra or {}
        if "session_id" in self._rules.fields["impressions"]:
            context = context | {"session_id": shown.session_id}
        time = self._row_time("impressions", shown.timestamp, where)
        request_id = self._id("impressions", shown.request_id, where, "request_id")
        row = {
            "user_id": user_id,
            "item_id": item_id,
            "timestamp": time,
            "label": None if shown.label is None else int(shown.label),
            "request_id": request_id,
            ARRIVAL: self._arrival("impressions", shown.received_at, where),
            "position": shown.position,
            "key": impression_key(user_id, item_id, time, request_id, shown.position),
        }
        return _without_nulls(row | self.fields("impressions", context, where, shown.model_fields_set))

    def fields(
        self, table: Table, given: Mapping[str, Any] | None, where: str, fixed_given: Set[str] | None = None
    ) -> Row:
        """Parses attribute or context values, and returns them by column name.

        For a row, `fixed_given` names the fixed columns that it has. The others count as possible
        misspellings.
        """
        kinds, read = self._rules.fields["items" if table == "events" else table], {}
        for key_name, value in (given or {}).items():
            if key_name not in kinds and (table, key_name) not in self._names:
                fixed = () if fixed_given is None else _FIXED[table] - fixed_given
                missing = [each for each in (*fixed, *kinds) if each not in (given or ())]
                self._names[table, key_name] = self._match_column(key_name, kinds, missing, where)
            if name := key_name if key_name in kinds else self._names[table, key_name]:
                if kinds[name] != "text" and isinstance(value, str) and not _SHORT_LINE.fullmatch(value):
                    limit = f"at most {MAX_ID} characters, and no control character"
                    raise HttpError(422, f"is no text field, so it may have {limit}.", f"{where}.{key_name}")
                try:
                    read[name] = posted_values.field(
                        value, kinds[name], self._rules.sources[table], table != "impressions"
                    )
                except Unreadable as fault:
                    raise HttpError(422, f"{fault}.", f"{where}.{key_name}") from None
        return _without_nulls(read)

    def by_item(self, table: Table, given: Mapping[str, Mapping[str, Any]], where: str) -> dict[str, Row]:
        """Parses one set of attribute or context values for each item id."""
        return {
            identifier(item_id, where): self.fields(table, own, f"{where}.{item_id}")
            for item_id, own in given.items()
        }

    def parse_times(self, table: Table, given: Iterable[object]) -> None:
        """Parses many times together, like a file's column, and caches them for `time`.

        The table's `time_format` is tried first.
        """
        source, texts = self._rules.sources[table], {_as_text(each) for each in given if each is not None}
        found: dict[str, int] = {}
        try:
            if source.time_format and texts:
                found = posted_values.other_times(texts, source, table)
                source = source.model_copy(update={"time_format": None})
            for text in texts - found.keys():
                if (time := posted_values.usual_time(text, source)) is not None:
                    found[text] = time
            if rest := texts - found.keys():
                found |= posted_values.other_times(rest, source, table)
        except InputError as error:
            self._time_error = str(error).removeprefix("The request: timestamp ")
        self._times |= {(table, text): time for text, time in found.items()}

    def time(self, table: Table, given: object, where: str) -> int:
        """Returns the time in Unix ms. Rejects one that is unreadable or in the future."""
        if (key := (table, _as_text(given))) not in self._times and not self._time_error:
            self.parse_times(table, [given])
        if (time := self._times.get(key)) is None:
            raise HttpError(
                422, self._time_error or "is no Unix time, and no date such as 2024-01-15T09:30:00Z.", where
            )
        if time > self._latest:
            raise HttpError(422, f"is in the future. It is {clock.format_time(self.now)} here.", where)
        return time

    def _arrival(self, table: Table, given: object, where: str) -> int | None:
        return None if given in (None, "") else self.time(table, given, f"{where}.received_at")

    def _id(self, table: Table, given: str | int | None, where: str, role: str) -> str | None:
        """Returns an id as text, or None if its spelling means no value."""
        if (key := (table, role in ("user_id", "session_id"))) not in self._absent:
            self._absent[key] = absent_ids(self._rules.sources[table], of_visitor=key[1])
        return None if (text := _optional_id(given, where, role)) in self._absent[key] else text

    def _row_time(self, table: Table, given: object, where: str) -> int:
        """Like `time`, but also rejects a time outside the table's bounds."""
        time, rules = self.time(table, given, f"{where}.timestamp"), self._rules
        if table not in self._bounds:
            self._bounds[table] = TimeBounds.of(rules.sources[table], table, None, rules.span)
        earliest, early, latest, late = self._bounds[table]
        if not earliest <= time <= latest:
            cause = f"the time {clock.format_time(time)} {early if time < earliest else late}."
            raise HttpError(422, cause, f"{where}.timestamp")
        return time

    def _value(self, given: float | str | None, where: str) -> object:
        source = self._rules.sources["events"]
        if given is None or "value" in map(normalize_name, source.ignore):
            return None
        try:
            return posted_values.field(given, "numeric", source, False)
        except Unreadable as fault:
            raise HttpError(422, f"{fault}.", f"{where}.value") from None

    def _behavior(self, given: str) -> str:
        """Returns the log's name for a behaviour, and counts those that the log lacks."""
        name, known = self._rules.sources["events"].behaviors.get(given, given), self._rules.behaviors
        if name not in known:
            name = next(
                (
                    each
                    for each in (*known, *self.unknown_behaviors)
                    if normalize_behavior(each) == normalize_behavior(name)
                ),
                name,
            )
        if name not in known and (
            name in self.unknown_behaviors or len(self.unknown_behaviors) < MAX_IGNORED
        ):
            self.unknown_behaviors[name] = self.unknown_behaviors.get(name, 0) + 1
        return name

    def _match_column(
        self, key_name: str, kinds: Mapping[str, FieldKind], missing: list[str], where: str
    ) -> str | None:
        """Returns the column that a key means, or None if the key is to be ignored.

        Logs have columns that no model reads, so an unknown key is allowed. A likely misspelling is rejected.
        """
        if len(key_name) > MAX_NAME or len(self.ignored) >= MAX_IGNORED:
            limit = f"at most {MAX_IGNORED} keys that are no columns, of {MAX_NAME} characters each"
            raise HttpError(422, f"a request may have {limit}.", where)
        if (name := field_name(key_name)) in kinds:
            return name
        if close := difflib.get_close_matches(key_name.casefold(), missing, n=1, cutoff=0.85):
            raise HttpError(422, f'is no column. Did you mean "{close[0]}"?', f"{where}.{key_name}")
        self.ignored.append(key_name)
        return None


def identifier(given: str | int, where: str) -> str:
    """Returns a required id as text."""
    if text := _optional_id(given, where):
        return text
    raise HttpError(422, f"{EMPTY_ID}.", where)


def identifiers(given: list[str | int], where: str) -> list[str]:
    """Returns the distinct ids as text, in the order given."""
    texts = []
    for place, each in enumerate(given):
        try:
            if not (text := posted_values.identifier(each)):
                raise Unreadable(EMPTY_ID)
        except Unreadable as fault:
            raise HttpError(422, f"{fault}.", f"{where}[{place}]") from None
        texts.append(text)
    return list(dict.fromkeys(texts))


def at_most(given: Sized, limit: int, where: str) -> None:
    """Rejects a list or mapping that has more than `limit` entries."""
    if len(given) > limit:
        raise HttpError(422, f"has {len(given):,} entries, and the limit is {limit:,}.", where)


def _optional_id(given: str | int | None, *where: str) -> str | None:
    try:
        return None if given is None else posted_values.identifier(given) or None
    except Unreadable as fault:
        raise HttpError(422, f"{fault}.", ".".join(filter(None, where))) from None


def _as_text(time: object) -> str:
    return f"{Decimal(str(time)):f}" if isinstance(time, float) else str(time).strip(SPACES)


def _without_nulls(row: Row) -> Row:
    return {name: value for name, value in row.items() if value is not None}
