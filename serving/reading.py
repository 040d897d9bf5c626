"""From what a client sent to rows in the log's columns, read as the same values in a file would be."""

import difflib
import math
import re
import unicodedata
from collections.abc import Mapping, Set, Sized
from contextlib import suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any
from zoneinfo import ZoneInfo

from seqrank.core import clock
from seqrank.core.config.serving import ServingConfig
from seqrank.core.journal import Row
from seqrank.core.schema import (
    DEFAULT_BEHAVIOR,
    FieldKind,
    Table,
    anonymous_item,
    event_key,
    impression_key,
)
from seqrank.features.seam import Terms
from seqrank.ingest.fields import field_name
from seqrank.serving import wire
from seqrank.serving.wire import Refusal

EARLIEST = 10**11  # ms, in 1973: from then on, no two units give numbers of the same size
MAX_IGNORED, MAX_NAME = 32, 100
_FIXED: dict[Table, Set[str]] = {
    "events": wire.Event.model_fields.keys(),
    "impressions": wire.Impression.model_fields.keys(),
    "items": wire.Item.model_fields.keys(),
}
_WHOLE = re.compile(r"(-?\d+)\.0")


class Reading:
    """Of one request. `where` is always the path of a value, for the error that names it."""

    def __init__(self, terms: Terms, limits: ServingConfig) -> None:
        self._terms, self.now = terms, clock.now()
        self._latest = self.now + limits.clock_skew_seconds * clock.SECOND
        self._names: dict[tuple[Table, str], str | None] = {}
        self.ignored: list[str] = []

    def event(self, event: wire.VisitEvent, user_id: str, where: str) -> Row:
        attributes = self.fields("events", event.model_extra, where, event.model_fields_set)
        item_id = _optional(event.item_id) or (anonymous_item(attributes) if attributes else None)
        if item_id is None:
            raise Refusal(422, "an event needs an item id, or attributes in its place.", f"{where}.item_id")
        time, event_id = self.time(event.timestamp, f"{where}.timestamp"), _optional(event.event_id)
        behavior = self._behavior(_optional(event.behavior) or DEFAULT_BEHAVIOR)
        key = event_key(user_id, item_id, behavior, time, event_id)
        row = {"user_id": user_id, "item_id": item_id, "timestamp": time, "behavior": behavior, "key": key}
        return _stated(row | {"dwell": event.dwell, "event_id": event_id} | attributes)

    def impression(self, shown: wire.Impression, where: str) -> Row:
        user_id, item_id = (
            identifier(shown.user_id, f"{where}.user_id"),
            identifier(shown.item_id, f"{where}.item_id"),
        )
        time, request_id = self.time(shown.timestamp, f"{where}.timestamp"), _optional(shown.request_id)
        row = {
            "user_id": user_id,
            "item_id": item_id,
            "timestamp": time,
            "label": None if shown.label is None else int(shown.label),
            "request_id": request_id,
            "position": shown.position,
            "key": impression_key(user_id, item_id, time, request_id, shown.position),
        }
        return _stated(row | self.fields("impressions", shown.model_extra, where, shown.model_fields_set))

    def fields(
        self, table: Table, given: Mapping[str, Any] | None, where: str, beside: Set[str] | None = None
    ) -> Row:
        """`beside` names the fixed columns that came with them, if they came in a row."""
        kinds, read = self._terms.fields["items" if table == "events" else table], {}
        for title, value in (given or {}).items():
            if title not in kinds and (table, title) not in self._names:
                fixed = () if beside is None else _FIXED[table] - beside
                missing = [each for each in (*fixed, *kinds) if each not in (given or ())]
                self._names[table, title] = self._name(title, kinds, missing, where)
            if name := title if title in kinds else self._names[table, title]:
                read[name] = _value(value, kinds[name], table != "impressions", f"{where}.{title}")
        return _stated(read)

    def time(self, given: int | float | str, where: str) -> int:
        try:
            size = Decimal(str(given))
            if not size.is_finite() or not 10**8 <= size < 10**20:
                raise Refusal(422, "is not a Unix time in seconds, ms, microseconds or ns.", where)
            time = math.floor(size * 1000 / 1000 ** ((size.adjusted() - 8) // 3))
        except InvalidOperation:
            try:
                moment = datetime.fromisoformat(str(given).strip())
                time = clock.from_datetime(
                    moment.replace(tzinfo=moment.tzinfo or ZoneInfo(self._terms.timezone))
                )
            except ValueError, OverflowError:
                raise Refusal(422, "is not an ISO 8601 time, such as 2024-01-15T09:30:00Z.", where) from None
        if time > self._latest:
            raise Refusal(422, f"is in the future. It is {clock.spell(self.now)} here.", where)
        if time < EARLIEST:
            raise Refusal(422, "is too early to be true.", where)
        return time

    def _behavior(self, given: str) -> str:
        name, known = self._terms.renames.get(given, given), self._terms.behaviors
        return (
            name
            if name in known
            else next((each for each in known if each.casefold() == name.casefold()), name)
        )

    def _name(self, title: str, kinds: Mapping[str, FieldKind], missing: list[str], where: str) -> str | None:
        """Logs have columns that no model reads, so a stray key is let through, but not a misspelt one."""
        if len(title) > MAX_NAME or len(self.ignored) >= MAX_IGNORED:
            limit = f"at most {MAX_IGNORED} keys that are no columns, of {MAX_NAME} characters each"
            raise Refusal(422, f"a request may have {limit}.", where)
        if (name := field_name(title)) in kinds:
            return name
        if close := difflib.get_close_matches(title.casefold(), missing, n=1, cutoff=0.85):
            raise Refusal(422, f'is no column. Did you mean "{close[0]}"?', f"{where}.{title}")
        self.ignored.append(title)
        return None


def identifier(given: str | int, where: str) -> str:
    if not (text := str(given).strip()):
        raise Refusal(422, "an id cannot be empty.", where)
    return text


def identifiers(given: list[str | int], where: str) -> list[str]:
    """Each once, in the order given."""
    texts = [str(each).strip() for each in given]
    if "" in texts:
        identifier("", f"{where}[{texts.index('')}]")
    return list(dict.fromkeys(texts))


def at_most(given: Sized, limit: int, where: str) -> None:
    if len(given) > limit:
        raise Refusal(422, f"has {len(given):,} entries, and the limit is {limit:,}.", where)


def _optional(given: str | int | None) -> str | None:
    return None if given is None else str(given).strip() or None


def _stated(row: Row) -> Row:
    return {name: value for name, value in row.items() if value is not None}


def _value(given: Any, kind: FieldKind, tidy: bool, where: str) -> Any:
    if given is None or given == "":
        return None
    if kind == "multi":
        values = given if isinstance(given, list) else given.split("|") if isinstance(given, str) else [given]
        return [text for each in values if (text := _text(each, tidy))]
    if kind == "categorical" and not isinstance(given, list):
        return _text(given, tidy) or None
    with suppress(ValueError, TypeError, OverflowError):
        if abs(number := float(given)) < 1e38:
            return number
    raise Refusal(422, "must be a number." if kind == "numeric" else "takes one value, not a list.", where)


def _text(given: Any, tidy: bool) -> str:
    if isinstance(given, bool):
        return str(given).lower()
    text = str(int(given) if isinstance(given, float) and given.is_integer() else given).strip()
    if tidy and (whole := _WHOLE.fullmatch(text)):
        return whole[1]
    return unicodedata.normalize("NFC", text) if tidy else text
