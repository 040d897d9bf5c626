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
from seqrank.features.online.user_features import UserFeatures, UserHistory
from seqrank.scoring.objectives import Blend, as_weights
from seqrank.scoring.ranker import ScoredRequest
from seqrank.scoring.recommender import Page, Query
from seqrank.serving import schemas
from seqrank.serving.api.ranking_requests import ParsedRequest, parse_request, parse_selection
from seqrank.serving.api.request_parsing import at_most, identifiers
from seqrank.serving.runtime import prometheus
from seqrank.serving.runtime.circuit_breaker import READERS, StoreDown
from seqrank.serving.runtime.journal_consumer import JournalConsumer
from seqrank.serving.runtime.model_loader import LoadedFeatures, LoadedModel
from seqrank.serving.runtime.prediction_log import ServedRanking
from seqrank.serving.runtime.worker import Worker

EXPLANATION_EVENTS = 3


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
        objective, context = self._objective(request.objective), await self._load_context(parsed)
        query, unpredicted = _query(parsed, context, objective)
        page = context.model.recommender.rank(query, item_ids, parsed.rules, request.top_k)
        return self._answer(parsed, context, page, objective, unpredicted)

    async def recommend(self, request: schemas.RecommendRequest) -> dict[str, Any]:
        limits, parsed = self._worker.limits, self._parse(request)
        objective, context = self._objective(request.objective), await self._load_context(parsed)
        # After the journal was read, so that a behaviour which was first posted a moment ago is known.
        selection = parse_selection(request, parsed, context.consumer, limits)
        started, (query, unpredicted) = perf_counter(), _query(parsed, context, objective)
        user_ids = context.consumer.ids_of(parsed.user_id)
        page = context.model.recommender.recommend(query, user_ids, parsed.rules, selection, limits)
        context.stages[prometheus.RETRIEVE] = perf_counter() - started - page.model_seconds
        return self._answer(parsed, context, page, objective, unpredicted)

    def _parse(self, request: schemas.RankRequest | schemas.RecommendRequest) -> ParsedRequest:
        return parse_request(request, self._worker.serving().features.consumer.rules, self._worker.limits)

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
                for link in consumer.links.live(parsed.user_id):
                    user = link.merge(user, await self._load_user(link.visitor_id, model, loaded.features))
            except StoreDown:
                user, degraded = UserFeatures().merged(consumer.pending.of_user(parsed.user_id)), True
                for link in consumer.links.live(parsed.user_id):
                    user = link.merge(user, UserFeatures().merged(consumer.pending.of_user(link.visitor_id)))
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

    def _answer(
        self,
        parsed: ParsedRequest,
        context: RequestContext,
        page: Page,
        objective: Blend,
        unpredicted: list[str],
    ) -> dict[str, Any]:
        items: list[dict[str, Any]] = [
            {"item_id": item_id, "score": score} for item_id, score in page.items()
        ]
        for place in page.explored:
            items[page.chosen.index(place)]["explored"] = True
        if ranking := page.scored:
            context.stages[prometheus.MODEL] = page.model_seconds
            if parsed.explain:
                _explain(items, ranking, np.array(page.chosen))
        answer = {
            "request_id": secrets.token_hex(16),
            "model_version": context.model.version,
            "degraded": context.degraded or bool(self._worker.loss_detector.loss),
            "items": items,
            **parsed.parser.warnings(),
        }
        if loss := self._worker.loss_detector.loss:
            answer["data_loss"] = loss.message
        if missing := _missing_context(context.model, parsed, page.candidates):
            answer["missing_context"] = missing
        if unpredicted:
            answer["missing_objectives"] = unpredicted
        # On the event loop's next turn, by which time the response has been written.
        asyncio.get_running_loop().call_soon(self._record, parsed, context, ranking, objective, answer)
        return answer

    def _record(
        self,
        parsed: ParsedRequest,
        context: RequestContext,
        ranking: ScoredRequest | None,
        objective: Blend,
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
        if parsed.user_id and not context.degraded:
            prometheus.USERS[context.known].inc()
        for name in answer.get("missing_objectives", ()):
            prometheus.MISSING_OBJECTIVES.labels(name).inc()
        if ranking and objective is None:  # other weights give scores on another scale
            prometheus.SCORE.labels(version).observe(
                ranking.scores.item(random.randrange(len(ranking.scores)))
            )
        if ranking:
            prometheus.ITEMS[False].inc(ranking.unknown_items)
            prometheus.ITEMS[True].inc(len(ranking.scores) - ranking.unknown_items)
        kept = answer["items"][: self._worker.limits.served_positions]
        item_ids = [item["item_id"] for item in kept]
        explored = [position for position, item in enumerate(kept) if "explored" in item]
        self._worker.log_served(
            ServedRanking(
                answer["request_id"], parsed.parser.now, version, context.degraded, item_ids, explored
            )
        )


def _query(
    parsed: ParsedRequest, context: RequestContext, objective: Mapping[str, float] | None
) -> tuple[Query, list[str]]:
    """Also returns the objectives that the model lacks. With any, it ranks by its own blend."""
    unpredicted = [name for name in objective or () if name not in context.model.objectives]
    inputs = parsed.context, parsed.attributes, parsed.item_context
    return Query(context.user, context.time, *inputs, None if unpredicted else objective), unpredicted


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
