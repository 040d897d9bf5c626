"""Handles /rank and /recommend: loads the user, scores the candidates and builds the response."""

import asyncio
import random
import secrets
from collections.abc import Mapping
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from prometheus_client import Histogram

from seqrank.core.clock import MAX_TIME
from seqrank.core.errors import InputError
from seqrank.core.journal.base import PAGE, JournalEntry
from seqrank.core.journal.redis import RedisJournal
from seqrank.core.schema import SEPARATOR
from seqrank.feature_repo.store.online_io import UserReader
from seqrank.features.data.arrays import Array
from seqrank.features.online.user_features import UserEvent, UserFeatures, UserHistory
from seqrank.scoring.objectives import Blend, as_weights
from seqrank.scoring.ranker import ScoredRequest
from seqrank.serving import schemas
from seqrank.serving.api.request_parsing import RequestParser, at_most, identifier, identifiers
from seqrank.serving.runtime import prometheus
from seqrank.serving.runtime.circuit_breaker import READERS, StoreDown
from seqrank.serving.runtime.journal_consumer import JournalConsumer, attributes_of
from seqrank.serving.runtime.model_loader import LoadedFeatures, LoadedModel
from seqrank.serving.runtime.prediction_log import ServedRanking
from seqrank.serving.runtime.worker import Worker

EXPLANATION_EVENTS = 3


class ParsedRequest(NamedTuple):
    user_id: str
    time: int
    context: Mapping[str, Any]
    events: list[UserEvent]
    attributes: dict[str, Mapping[str, Any]]
    item_context: dict[str, Mapping[str, Any]]
    explain: bool
    objective: Mapping[str, float] | None
    parser: RequestParser


class RequestContext(NamedTuple):
    """The model and features for one request. A reload during the request does not change them."""

    model: LoadedModel
    consumer: JournalConsumer
    user: UserFeatures
    time: int
    known: bool
    degraded: bool
    stages: dict[Histogram, float]  # the seconds spent in each


class RankHandlers:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._read_slots = worker, asyncio.Semaphore(READERS)

    async def rank(self, request: schemas.RankRequest) -> dict[str, Any]:
        limit = self._worker.limits.max_candidates
        at_most(request.item_ids, limit, "item_ids")
        at_most(request.item_attributes, limit, "item_attributes")
        at_most(request.item_context, limit, "item_context")
        item_ids, parsed = identifiers(request.item_ids, "item_ids"), self._parse(request)
        parsed.attributes.update(parsed.parser.by_item("items", request.item_attributes, "item_attributes"))
        parsed.item_context.update(parsed.parser.by_item("impressions", request.item_context, "item_context"))
        context = await self._load_context(parsed)
        if unavailable := context.consumer.availability.unavailable:
            item_ids = [each for each in item_ids if each not in unavailable]
        return self._score(parsed, context, item_ids, request.top_k)

    async def recommend(self, request: schemas.RecommendRequest) -> dict[str, Any]:
        limits = self._worker.limits
        at_most(request.exclude, limits.max_candidates, "exclude")
        if request.top_k > limits.max_candidates:
            raise schemas.HttpError(422, f"the limit is {limits.max_candidates:,}.", "top_k")
        excluded, parsed = set(identifiers(request.exclude, "exclude")), self._parse(request)
        context = await self._load_context(parsed)
        started = perf_counter()
        history = context.user.history.last(context.model.ranker.bundle.card.contract.history)
        excluded.update(history.item_ids if request.exclude_seen else ())
        count, availability = max(limits.recommend_candidates, request.top_k), context.consumer.availability
        item_ids = context.model.retriever.draw(
            history,
            count,
            availability.recommendable,
            lambda each: each not in excluded and each not in availability.unavailable,
            parsed.parser.now,
        )
        context.stages[prometheus.RETRIEVE] = perf_counter() - started
        return self._score(parsed, context, item_ids, request.top_k)

    def _parse(self, request: schemas._RankingRequest) -> ParsedRequest:
        limits = self._worker.limits
        at_most(request.events, limits.max_rows, "events")
        parser = RequestParser(self._worker.serving().features.consumer.rules, limits)
        user_id = identifier(request.user_id, "user_id")
        rows = []
        if request.events:
            parser.parse_times("events", (event.timestamp for event in request.events))
        for place, event in enumerate(request.events):
            if event.user_id is not None and identifier(event.user_id, "events") != user_id:
                raise schemas.HttpError(422, "is not the user of this request.", f"events[{place}].user_id")
            rows.append(parser.event(event, user_id, f"events[{place}]"))
        if request.timestamp is None:  # the client's clock may be slightly ahead of ours
            time = max([parser.now, *(row["timestamp"] + 1 for row in rows)])
        else:
            time = parser.time("impressions", request.timestamp, "timestamp")
        context = parser.fields("impressions", request.context, "context")
        attributes: dict[str, Mapping[str, Any]] = {
            row["item_id"]: stated for row in rows if (stated := attributes_of(row, "events"))
        }
        return ParsedRequest(
            user_id,
            time,
            context,
            list(map(UserEvent.of, rows)),
            attributes,
            {},
            request.explain,
            self._objective(request.objective),
            parser,
        )

    def _objective(self, asked: Blend) -> Mapping[str, float] | None:
        """Returns the weights that a request asks for.

        A name is accepted if the config or any loaded model has it. So a rollback to a version that lacks it,
        or a trial beside one, does not make requests fail.
        """
        if asked is None:
            return None
        try:
            weights = as_weights(asked)
        except InputError as error:
            raise schemas.HttpError(422, str(error), "objective") from None
        predicted = (name for model in self._worker.serving().models for name in model.objectives)
        known = dict.fromkeys([*predicted, *self._worker.objectives])
        if unknown := [name for name in weights if name not in known]:
            has = f"Objectives: {', '.join(known)}" if known else "The config has no objectives"
            raise schemas.HttpError(422, f'"{unknown[0]}" is not predicted. {has}.', "objective")
        return weights

    async def _load_context(self, parsed: ParsedRequest) -> RequestContext:
        """Picks the user's model and loads the user. If the store is down, uses the events in memory."""
        started = perf_counter()
        async with self._read_slots:
            dequeued, loaded = perf_counter(), self._worker.serving()
            model, consumer = loaded.model_for(parsed.user_id), loaded.features.consumer
            try:
                user, degraded = await self._load_user(parsed.user_id, model, loaded.features), False
            except StoreDown:
                user, degraded = UserFeatures().merged(consumer.pending.of_user(parsed.user_id)), True
                await asyncio.sleep(0)  # yields, so that waiting requests are counted and can be shed
        stages = {prometheus.QUEUE: dequeued - started, prometheus.STORE: perf_counter() - dequeued}
        known = bool(user.history.times) or any(each is not None for each in user.profile.values())
        with_inline_events = user.merged({"events": parsed.events})
        return RequestContext(
            model, consumer, with_inline_events, user.history.after(parsed.time), known, degraded, stages
        )

    async def _load_user(self, user_id: str, model: LoadedModel, features: LoadedFeatures) -> UserFeatures:
        """Returns the user's features, with every write that was acknowledged before the call.

        The consumer's pending events are copied before the store is read, to avoid a race: an event can be
        pushed to the store, and dropped from memory, just after the store has answered. Events that the
        consumer has not seen yet come from the journal, and are also applied to the consumer.
        """
        worker, consumer, journal = self._worker, features.consumer, features.journal
        offset, live, until = (
            consumer.offset,
            consumer.pending.of_user(user_id),
            perf_counter() + worker.deadline,
        )
        user, entries = await self._fetch(user_id, model.reader, features, offset)
        while True:
            consumer.apply(entries)
            consumer.pending.extend(live, user_id, entries)
            if journal is None or len(entries) < PAGE:
                return user.merged(live)
            if (left := until - perf_counter()) <= 0:
                raise StoreDown("the worker is behind the journal")
            entries = await worker.breaker.read(partial(journal.read, entries[-1].offset), left)

    async def _fetch(
        self, user_id: str, reader: UserReader, features: LoadedFeatures, after: int
    ) -> tuple[UserFeatures, list[JournalEntry]]:
        """Reads the stored user and then the journal's next page. On Redis that is one round trip."""
        breaker, seconds, journal = self._worker.breaker, self._worker.deadline, features.journal
        published_offset = features.consumer.published.journal_offset if journal else MAX_TIME
        if (redis := features.redis) is None:
            return await breaker.read(
                lambda: (reader.read(user_id, published_offset), journal.read(after) if journal else []),
                seconds,
            )

        async def ask() -> tuple[UserFeatures, list[JournalEntry]]:
            async with redis.pipeline() as pipeline:
                reader.queue_read(pipeline, user_id)
                if not isinstance(journal, RedisJournal):
                    return reader.parse((await pipeline.execute())[0], user_id, published_offset), []
                journal.queue_read(pipeline, after)
                stored, page = await pipeline.execute()
            return reader.parse(stored, user_id, published_offset), journal.parse(page)

        return await breaker.wait(ask, seconds)

    def _score(
        self, parsed: ParsedRequest, context: RequestContext, item_ids: list[str], top_k: int | None
    ) -> dict[str, Any]:
        """Scores and sorts the candidates, and returns the response."""
        items, ranking = list[dict[str, Any]](), None
        unpredicted = [name for name in parsed.objective or () if name not in context.model.objectives]
        if item_ids:
            started = perf_counter()
            ranking = context.model.ranker.rank(
                context.user,
                item_ids,
                parsed.context,
                context.time,
                parsed.attributes,
                parsed.item_context,
                None if unpredicted else parsed.objective,
            )
            context.stages[prometheus.MODEL] = perf_counter() - started
            order, scores = (-ranking.scores).argsort(kind="stable"), ranking.scores.tolist()
            order = order[: min(top_k or MAX_TIME, len(item_ids))]
            items = [{"item_id": item_ids[place], "score": scores[place]} for place in order.tolist()]
            if parsed.explain:
                _explain(items, ranking, order)
        answer = {
            "request_id": secrets.token_hex(16),
            "model_version": context.model.version,
            "degraded": context.degraded or bool(self._worker.loss_detector.loss),
            "items": items,
            **parsed.parser.warnings(),
        }
        if loss := self._worker.loss_detector.loss:
            answer["data_loss"] = loss.message
        if missing := _missing_context(context.model, parsed, item_ids):
            answer["missing_context"] = missing
        if unpredicted:
            answer["missing_objectives"] = unpredicted
        # On the event loop's next turn, by which time the response has been written.
        asyncio.get_running_loop().call_soon(self._record, parsed, context, ranking, answer)
        return answer

    def _record(
        self,
        parsed: ParsedRequest,
        context: RequestContext,
        ranking: ScoredRequest | None,
        answer: dict[str, Any],
    ) -> None:
        """Updates the metrics and the log of served rankings."""
        version = context.model.version
        for stage, seconds in context.stages.items():
            stage.observe(seconds)
        prometheus.RANKINGS[context.degraded].inc()
        prometheus.count_unknown_behaviors(parsed.parser.unknown_behaviors)
        for name in answer.get("missing_context", ()):
            prometheus.MISSING_CONTEXT.labels(name).inc()
        if not context.degraded:
            prometheus.USERS[context.known].inc()
        for name in answer.get("missing_objectives", ()):
            prometheus.MISSING_OBJECTIVES.labels(name).inc()
        if ranking and parsed.objective is None:  # other weights give scores on another scale
            prometheus.SCORE.labels(version).observe(
                ranking.scores.item(random.randrange(len(ranking.scores)))
            )
        if ranking:
            prometheus.ITEMS[False].inc(ranking.unknown_items)
            prometheus.ITEMS[True].inc(len(ranking.scores) - ranking.unknown_items)
        item_ids = [item["item_id"] for item in answer["items"][: self._worker.limits.served_positions]]
        self._worker.log_served(
            ServedRanking(answer["request_id"], parsed.parser.now, version, context.degraded, item_ids)
        )


def _missing_context(model: LoadedModel, parsed: ParsedRequest, item_ids: list[str]) -> list[str]:
    """Returns the context fields that the model reads and that some candidate lacks.

    A vector of the wrong length counts as missing.
    """
    contract, own = model.ranker.bundle.card.contract, parsed.item_context
    lengths = {field.name: field.length for field in contract.content_of("context") if field.kind == "vector"}

    def lacks(context: Mapping[str, Any], name: str) -> bool:
        return name not in context or (name in lengths and len(context[name]) != lengths[name])

    unshared = (name for name in contract.kinds_of("context") if lacks(parsed.context, name))
    return [name for name in unshared if any(lacks(own.get(item_id, {}), name) for item_id in item_ids)]


def _explain(items: list[dict[str, Any]], ranking: ScoredRequest, order: Array) -> None:
    """Adds to each item the history events with the largest attention weights."""
    events = _history_events(ranking.history)
    # DIN's attention has no softmax, so a weight's sign is arbitrary and only its size counts.
    heaviest = np.argsort(-np.abs(ranking.attention), axis=0, kind="stable")[:EXPLANATION_EVENTS]
    for item, place in zip(items, order, strict=True):
        item["explanation"] = [
            events[event] | {"weight": float(ranking.attention[event, place])} for event in heaviest[:, place]
        ]


def _history_events(history: UserHistory) -> list[dict[str, Any]]:
    return [
        {
            "item_id": None if item_id.startswith(SEPARATOR) else item_id,
            "timestamp": time,
            "behavior": behavior,
        }
        for item_id, time, behavior, _, _ in history.events()
    ]
