"""Parses the bodies of /rank and /recommend into what `scoring/recommender.py` takes."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from seqrank.core.config.serving import ServingConfig
from seqrank.core.schema import FieldKind, normalize_behavior
from seqrank.features.encoding.vocabulary import ITEM_ID
from seqrank.features.online.catalogue import Condition, Filter, Value
from seqrank.features.online.stream_bootstrap import ParsingRules
from seqrank.features.online.user_features import UserEvent
from seqrank.ingest.parsing import posted_values
from seqrank.ingest.parsing.field_inference import field_name
from seqrank.scoring.page_rules import Boost, PageRules
from seqrank.scoring.recommender import Selection
from seqrank.serving import schemas
from seqrank.serving.api.request_parsing import RequestParser, at_most, identifier, identifiers
from seqrank.serving.runtime.journal_consumer import JournalConsumer, attributes_of
from seqrank.serving.schemas import HttpError

# In a request's filter and boosts together. Each condition of /recommend scans the catalogue.
MAX_CONDITIONS, MAX_VALUES = 32, 1000


class ParsedRequest(NamedTuple):
    user_id: str  # empty if the request has anchor items and no user
    time: int
    context: Mapping[str, Any]
    events: list[UserEvent]
    attributes: dict[str, Mapping[str, Any]]
    item_context: dict[str, Mapping[str, Any]]
    rules: PageRules
    explain: bool
    parser: RequestParser


def parse_request(
    request: schemas.RankRequest | schemas.RecommendRequest, rules: ParsingRules, limits: ServingConfig
) -> ParsedRequest:
    """Parses the fields that both endpoints have, except `objective`."""
    at_most(request.events, limits.max_rows, "events")
    parser, rows = RequestParser(rules, limits), []
    user_id = parser.ranked_user(request.user_id, request.session_id)
    if not (user_id or (isinstance(request, schemas.RecommendRequest) and request.anchor_items)):
        raise HttpError(
            422, "is required, or else a session_id. /recommend also takes anchor_items.", "user_id"
        )
    if request.events:
        parser.parse_times("events", (event.timestamp for event in request.events))
    for place, event in enumerate(request.events):
        if event.user_id is not None and identifier(event.user_id, "events") != user_id:
            raise HttpError(422, "is not the user of this request.", f"events[{place}].user_id")
        rows.append(parser.event(event, user_id, f"events[{place}]"))
    if request.timestamp is None:  # the client's clock may be slightly ahead of ours
        time = max([parser.now, *(row["timestamp"] + 1 for row in rows)])
    else:
        time = parser.time("impressions", request.timestamp, "timestamp")
    context = parser.fields("impressions", request.context, "context")
    attributes: dict[str, Mapping[str, Any]] = {
        row["item_id"]: stated for row in rows if (stated := attributes_of(row, "events"))
    }
    events, page_rules = list(map(UserEvent.of, rows)), parse_page_rules(request, rules)
    return ParsedRequest(user_id, time, context, events, attributes, {}, page_rules, request.explain, parser)


def parse_selection(
    request: schemas.RecommendRequest, parsed: ParsedRequest, consumer: JournalConsumer, limits: ServingConfig
) -> Selection:
    """Parses the fields that only /recommend has."""
    rules = consumer.rules
    at_most(request.exclude, limits.max_candidates, "exclude")
    if request.top_k > limits.max_candidates:
        raise HttpError(422, f"the limit is {limits.max_candidates:,}.", "top_k")
    seen: bool | set[str] = bool(request.exclude_seen)
    if isinstance(request.exclude_seen, list):
        seen, renames = set(), rules.sources["events"].behaviors
        behaviors = {*consumer.seen_items.behaviors, *(event.behavior for event in parsed.events)}
        for name in identifiers(request.exclude_seen, "exclude_seen"):
            wanted = normalize_behavior(renames.get(name, name))
            if not (found := {each for each in behaviors if normalize_behavior(each) == wanted}):
                known = ", ".join(rules.behaviors[:20])
                raise HttpError(
                    422, f'no event has the behaviour "{name}". The log has: {known}.', "exclude_seen"
                )
            seen |= found
    exclude, anchors = (
        identifiers(request.exclude, "exclude"),
        identifiers(request.anchor_items, "anchor_items"),
    )
    return Selection(request.top_k, exclude, seen, anchors, request.explore, rules.clicks)


def parse_page_rules(given: schemas.PageRules, rules: ParsingRules) -> PageRules:
    """Parses `filter`, `boost` and `max_per`. Values are read as they are in /items."""
    filters = {"filter": given.filter or {}}
    filters |= {f"boost[{place}].where": each.where for place, each in enumerate(given.boost or ())}
    conditions = values = 0
    for where, own in filters.items():
        conditions += len(own)
        values += sum(len(each.any_of or ()) + len(each.none_of or ()) for each in own.values())
        if conditions > MAX_CONDITIONS or values > MAX_VALUES:
            limit = f"{MAX_CONDITIONS} conditions and {MAX_VALUES:,} values"
            raise HttpError(422, f"a request's filter and boosts may have {limit} in all.", where)
    kept, *favoured = (_filter(own, rules, where) for where, own in filters.items())
    return PageRules(
        kept,
        [Boost(where, each.factor) for where, each in zip(favoured, given.boost or (), strict=True)],
        {_field(name, rules, f"max_per.{name}")[0]: most for name, most in (given.max_per or {}).items()},
    )


def _filter(given: Mapping[str, schemas.Condition], rules: ParsingRules, where: str) -> Filter:
    return [_condition(name, each, rules, f"{where}.{name}") for name, each in given.items()]


def _condition(name: str, given: schemas.Condition, rules: ParsingRules, where: str) -> Condition:
    field, kind = _field(name, rules, where)

    def parsed(value: Any) -> Any:
        if field == ITEM_ID:
            return identifier(value, where)
        try:
            return posted_values.field(value, kind, rules.sources["items"], True)
        except posted_values.Unreadable as fault:
            raise HttpError(422, f"{fault}.", where) from None

    def distinct(values: list[Any]) -> frozenset[Value]:
        return frozenset(map(parsed, values)) - {None}

    bounds = None
    if given.min is not None or given.max is not None:
        if kind != "numeric":
            raise HttpError(422, "is no numeric field, so it takes values and not min or max.", where)
        bounds = (
            -math.inf if given.min is None else parsed(given.min),
            math.inf if given.max is None else parsed(given.max),
        )
        if None in bounds or bounds[0] > bounds[1]:
            raise HttpError(422, "min and max must be numbers, and min no larger than max.", where)
    any_of = None if given.any_of is None else distinct(given.any_of)
    return Condition(field, any_of, distinct(given.none_of or []), bounds)


def _field(name: str, rules: ParsingRules, where: str) -> tuple[str, FieldKind]:
    """Returns the item field that a rule names, and the kind of each of its values."""
    kinds: dict[str, FieldKind] = {ITEM_ID: "categorical", **rules.fields["items"]}
    kind = kinds.get(field := name if name in kinds else field_name(name))
    if kind in (None, "text", "vector"):
        usable = ", ".join(each for each in kinds if kinds[each] not in ("text", "vector"))
        cause = f"is a {kind} field" if kind else "is no item field"
        raise HttpError(422, f"{cause}. Rules can name: {usable}.", where)
    return field, "numeric" if kind == "numeric" else "categorical"
