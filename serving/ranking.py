"""Answering /rank and /recommend."""

import asyncio
import random
import secrets
from collections.abc import Mapping
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from seqrank.core.clock import NEVER
from seqrank.core.journal import PAGE, Entry
from seqrank.core.schema import SEPARATOR
from seqrank.features.arrays import Array
from seqrank.features.user import Event, History, User
from seqrank.scoring.ranker import Ranking
from seqrank.serving import metrics, wire
from seqrank.serving.follower import Follower, attributes_of, events_of
from seqrank.serving.lineup import Features, Model
from seqrank.serving.link import READERS, StoreDown
from seqrank.serving.reading import Reading, at_most, identifier, identifiers
from seqrank.serving.served import Served
from seqrank.serving.worker import Worker

CAUSES = 3  # events in an explanation


class _Question(NamedTuple):
    user_id: str
    time: int
    context: Mapping[str, Any]
    events: list[Event]
    attributes: dict[str, Mapping[str, Any]]
    explain: bool
    reading: Reading


class _Scene(NamedTuple):
    """One model and the features that go with it, held for a whole request."""

    model: Model
    follower: Follower
    user: User
    degraded: bool


class Rankings:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._turn = worker, asyncio.Semaphore(READERS)

    async def rank(self, request: wire.RankRequest) -> dict[str, Any]:
        limit = self._worker.limits.max_candidates
        at_most(request.item_ids, limit, "item_ids")
        at_most(request.item_attributes, limit, "item_attributes")
        item_ids, question = identifiers(request.item_ids, "item_ids"), self._question(request)
        for item_id, given in request.item_attributes.items():
            question.attributes[item_id.strip()] = question.reading.fields(
                "items", given, f"item_attributes.{item_id}"
            )
        scene = await self._scene(question)
        if unavailable := scene.follower.unavailable:
            item_ids = [each for each in item_ids if each not in unavailable]
        return self._answer(question, scene, item_ids, request.top_k)

    async def recommend(self, request: wire.RecommendRequest) -> dict[str, Any]:
        limits = self._worker.limits
        at_most(request.exclude, limits.max_candidates, "exclude")
        if request.top_k > limits.max_candidates:
            raise wire.Refusal(422, f"the limit is {limits.max_candidates:,}.", "top_k")
        excluded, question = set(identifiers(request.exclude, "exclude")), self._question(request)
        scene = await self._scene(question)
        started = perf_counter()
        history = scene.user.history.last(scene.model.ranker.bundle.card.contract.history)
        excluded.update(history.item_ids if request.exclude_seen else ())
        count, unavailable = max(limits.recommend_candidates, request.top_k), scene.follower.unavailable
        item_ids = scene.model.retriever.draw(
            history,
            count,
            lambda each: each not in excluded and each not in unavailable,
            question.reading.now,
        )
        metrics.RETRIEVE.observe(perf_counter() - started)
        return self._answer(question, scene, item_ids, request.top_k)

    def _question(self, request: wire.Asking) -> _Question:
        limits = self._worker.limits
        at_most(request.events, limits.max_rows, "events")
        reading = Reading(self._worker.serving().features.follower.terms, limits)
        user_id = identifier(request.user_id, "user_id")
        rows = []
        for place, event in enumerate(request.events):
            if event.user_id is not None and str(event.user_id).strip() != user_id:
                raise wire.Refusal(422, "is not the user of this request.", f"events[{place}].user_id")
            rows.append(reading.event(event, user_id, f"events[{place}]"))
        if request.timestamp is None:  # now, by a clock that may be a little behind the client's
            time = max([reading.now, *(row["timestamp"] + 1 for row in rows)])
        else:
            time = reading.time(request.timestamp, "timestamp")
        context = reading.fields("impressions", request.context, "context")
        attributes: dict[str, Mapping[str, Any]] = {
            row["item_id"]: stated for row in rows if (stated := attributes_of(row, "events"))
        }
        return _Question(
            user_id, time, context, list(map(Event.of, rows)), attributes, request.explain, reading
        )

    async def _scene(self, question: _Question) -> _Scene:
        worker, started = self._worker, perf_counter()
        async with self._turn:
            metrics.QUEUE.observe((turned := perf_counter()) - started)
            lineup = worker.serving()
            model, follower = lineup.model_for(question.user_id), lineup.features.follower
            try:
                user, degraded = await self._user(question.user_id, model, lineup.features), False
            except StoreDown:
                user, degraded = User(History().merged(follower.unfolded(question.user_id))), True
                await asyncio.sleep(0)  # lets waiting requests be counted, so that overload is still shed
            metrics.STORE.observe(perf_counter() - turned)
        if not degraded:
            metrics.USERS[
                bool(user.history.times) or any(each is not None for each in user.profile.values())
            ].inc()
        return _Scene(model, follower, User(user.history.merged(question.events), user.profile), degraded)

    async def _user(self, user_id: str, model: Model, features: Features) -> User:
        """With every write that was acknowledged before the call, which the follower then has too.

        What the follower has let go of by now is in the store, and what it has yet to see is in the journal.
        It is not asked again: an event may be folded, and let go of, just after the store has answered.
        """
        worker, follower, journal = self._worker, features.follower, features.journal
        offset, live, until = follower.offset, follower.unfolded(user_id), perf_counter() + worker.deadline
        if journal is None:
            return await worker.link.read(partial(model.reader.read, user_id, NEVER), worker.deadline)

        def read() -> tuple[User, list[Entry]]:
            return model.reader.read(user_id, follower.published.journal_offset), journal.read(offset)

        user, entries = await worker.link.read(read, worker.deadline)
        while True:
            follower.apply(entries)
            live += events_of(user_id, entries)
            if len(entries) < PAGE:
                return User(user.history.merged(live), user.profile)
            if (left := until - perf_counter()) <= 0:
                raise StoreDown("the worker is behind the journal")
            entries = await worker.link.read(partial(journal.read, entries[-1].offset), left)

    def _answer(
        self, question: _Question, scene: _Scene, item_ids: list[str], top_k: int | None
    ) -> dict[str, Any]:
        version, items = scene.model.version, list[dict[str, Any]]()
        if item_ids:
            started = perf_counter()
            ranking = scene.model.ranker.rank(
                scene.user, item_ids, question.context, question.time, question.attributes
            )
            metrics.MODEL.observe(perf_counter() - started)
            order, scores = (
                np.argsort(-ranking.scores, kind="stable")[: min(top_k or NEVER, len(item_ids))],
                ranking.scores.tolist(),
            )
            items = [{"item_id": item_ids[place], "score": scores[place]} for place in order.tolist()]
            if question.explain:
                _explain(items, ranking, order)
            metrics.SCORE.labels(version).observe(random.choice(scores))
            metrics.ITEMS[False].inc(ranking.strangers)
            metrics.ITEMS[True].inc(len(item_ids) - ranking.strangers)
        metrics.RANKINGS[scene.degraded].inc()
        request_id = secrets.token_hex(16)
        logged = [item["item_id"] for item in items[: self._worker.limits.served_positions]]
        self._worker.log_served(Served(request_id, question.reading.now, version, scene.degraded, logged))
        answer = {
            "request_id": request_id,
            "model_version": version,
            "degraded": scene.degraded,
            "items": items,
        }
        return answer | {"ignored": question.reading.ignored} if question.reading.ignored else answer


def _explain(items: list[dict[str, Any]], ranking: Ranking, order: Array) -> None:
    causes = _causes(ranking.history)
    heaviest = np.argsort(-ranking.attention, axis=0, kind="stable")[:CAUSES]
    for item, place in zip(items, order, strict=True):
        item["explanation"] = [
            causes[event] | {"weight": float(ranking.attention[event, place])} for event in heaviest[:, place]
        ]


def _causes(history: History) -> list[dict[str, Any]]:
    return [
        {
            "item_id": None if item_id.startswith(SEPARATOR) else item_id,
            "timestamp": time,
            "behavior": behavior,
        }
        for item_id, time, behavior, _, _ in history.events()
    ]
