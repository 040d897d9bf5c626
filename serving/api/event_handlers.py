"""Answering /events, /impressions and /items: each is in the journal before its answer leaves."""

from collections.abc import Sized
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

from seqrank.core.journal.base import Journal, Kind, Row
from seqrank.core.workspace.feature_pointer import FeaturePointer
from seqrank.serving import schemas
from seqrank.serving.api.request_parsing import RequestParser, at_most, identifier
from seqrank.serving.runtime import prometheus
from seqrank.serving.runtime.circuit_breaker import StoreDown
from seqrank.serving.runtime.worker import Worker
from seqrank.serving.schemas import HttpError

# A write this large is followed before it is answered. So its sender waits for that work, and no ranking.
BULK_ROWS = 50


class EventHandlers:
    """A request is taken whole or not at all."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    async def events(self, request: schemas.EventsRequest) -> dict[str, Any]:
        reading = self._reading(request.events, "events")
        reading.learn_times("events", (each.timestamp for each in request.events))
        rows = [
            reading.event(event, identifier(event.user_id, f"events[{place}].user_id"), f"events[{place}]")
            for place, event in enumerate(request.events)
        ]
        await self._append("events", rows)
        prometheus.count_unknown_behaviors(reading.unknown_behaviors)
        return _accepted(rows, reading)

    async def impressions(self, request: schemas.ImpressionsRequest) -> dict[str, Any]:
        reading = self._reading(request.impressions, "impressions")
        reading.learn_times("impressions", (each.timestamp for each in request.impressions))
        rows = [
            reading.impression(each, f"impressions[{place}]")
            for place, each in enumerate(request.impressions)
        ]
        await self._append("impressions", rows)
        return _accepted(rows, reading)

    async def items(self, request: schemas.ItemsRequest) -> dict[str, Any]:
        reading = self._reading(request.items, "items")
        reading.learn_times("items", (each.valid_from for each in request.items))
        versions: list[Row] = []
        marks: list[Row] = []
        for place, item in enumerate(request.items):
            where = f"items[{place}]"
            item_id = identifier(item.item_id, f"{where}.item_id")
            # Just before now, since a request sees only what is strictly earlier.
            since = (
                reading.now - 1
                if item.valid_from is None
                else reading.time("items", item.valid_from, f"{where}.valid_from")
            )
            stated = reading.fields("items", item.model_extra, where, item.model_fields_set)
            if stated or item.available is None:  # an id alone lists the item
                versions.append({"item_id": item_id, "valid_from": since, **stated})
            if item.available is not None:
                marks.append({"item_id": item_id, "available": item.available})
        await self._append("items", versions)
        await self._append("availability", marks)
        return _accepted(request.items, reading)

    def _reading(self, rows: Sized, where: str) -> RequestParser:
        at_most(rows, self._worker.limits.max_rows, where)
        return RequestParser(self._worker.serving().features.follower.terms, self._worker.limits)

    async def _append(self, kind: Kind, rows: list[Row]) -> None:
        worker, started = self._worker, perf_counter()
        features = worker.serving().features
        if not (rows := features.follower.admitted(rows)):
            return
        if features.journal is None:
            raise HttpError(403, "A scratch service takes no writes.")
        if worker.unwritable:
            raise HttpError(503, worker.unwritable)
        # Taking an item off sale cannot wait for a run.
        if kind != "availability" and features.follower.backlog >= worker.limits.max_backlog:
            raise HttpError(
                503, "The journal is full (serving.max_backlog). The next `seqrank run` empties it."
            )
        try:
            await worker.link.write(
                partial(self._store, features.journal, features.follower.published, kind, rows)
            )
        except StoreDown as down:
            cause = f"The journal did not confirm the write: {down}. Send it again: a repeat counts once."
            raise HttpError(503, cause) from down
        if worker.serving().features.journal is not features.journal:  # the workspace has just changed stores
            return await self._append(kind, rows)
        prometheus.JOURNAL.observe(perf_counter() - started)
        prometheus.ROWS.labels(kind).inc(len(rows))
        if len(rows) >= BULK_ROWS:
            await worker.keep_up()

    def _store(self, journal: Journal, published: FeaturePointer, kind: Kind, rows: list[Row]) -> None:
        keeper, offset = self._worker.keeper, journal.append(kind, rows)
        if kind == "availability":
            keeper.backup.keep_marks(offset, rows)
        elif keeper.acknowledged(published, offset):
            with suppress(OSError):  # the row is stored all the same, and the next check reports the failure
                keeper.note(published.store, offset)


def _accepted(rows: Sized, reading: RequestParser) -> dict[str, Any]:
    return {"accepted": len(rows), **reading.remarks()}
