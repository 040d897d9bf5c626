"""Handles /events, /impressions, /items and /identify. Rows are in the journal before the answer."""

from collections.abc import Iterable, Sized
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

from seqrank.core.journal.base import Journal, Kind, Row
from seqrank.core.workspace.feature_pointer import FeaturePointer
from seqrank.serving import schemas
from seqrank.serving.api.request_parsing import RequestParser, at_most
from seqrank.serving.runtime import prometheus
from seqrank.serving.runtime.circuit_breaker import StoreDown
from seqrank.serving.runtime.worker import Worker
from seqrank.serving.schemas import HttpError

# The worker applies a write this large before answering, so that its sender waits and rankings do not.
BULK_ROWS = 50


class EventHandlers:
    """The write endpoints. One invalid row rejects the whole request."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    async def events(self, request: schemas.EventsRequest) -> dict[str, Any]:
        parser = self._parser(request.events, "events")
        parser.parse_times("events", _times(request.events))
        rows = [
            parser.event(event, user_id, f"events[{place}]")
            for place, event in enumerate(request.events)
            if (user_id := parser.visitor("events", event, f"events[{place}]"))
        ]
        await self._append("events", rows)
        prometheus.count_unknown_behaviors(parser.unknown_behaviors)
        return _accepted(rows, parser)

    async def impressions(self, request: schemas.ImpressionsRequest) -> dict[str, Any]:
        parser = self._parser(request.impressions, "impressions")
        parser.parse_times("impressions", _times(request.impressions))
        rows = [
            parser.impression(each, user_id, f"impressions[{place}]")
            for place, each in enumerate(request.impressions)
            if (user_id := parser.visitor("impressions", each, f"impressions[{place}]"))
        ]
        await self._append("impressions", rows)
        return _accepted(rows, parser)

    async def items(self, request: schemas.ItemsRequest) -> dict[str, Any]:
        parser = self._parser(request.items, "items")
        parser.parse_times("items", (each.valid_from for each in request.items))
        versions: list[Row] = []
        marks: list[Row] = []
        for place, item in enumerate(request.items):
            where = f"items[{place}]"
            item_id = parser.item_id("items", item.item_id, where)
            # Just before now, since a request sees only what is strictly earlier.
            since = (
                parser.now - 1
                if item.valid_from is None
                else parser.time("items", item.valid_from, f"{where}.valid_from")
            )
            attributes = parser.fields("items", item.model_extra, where, item.model_fields_set)
            if attributes or item.available is None:  # an id alone adds the item to the catalogue
                versions.append({"item_id": item_id, "valid_from": since, **attributes})
            if item.available is not None:
                marks.append({"item_id": item_id, "available": item.available})
        await self._append("items", versions)
        await self._append("availability", marks)
        return _accepted(request.items, parser)

    async def identify(self, request: schemas.IdentifyRequest) -> dict[str, Any]:
        worker = self._worker
        login = RequestParser(worker.serving().features.consumer.rules, worker.limits).login(request)
        await worker.consume_journal()
        consumer = worker.serving().features.consumer
        if consumer.erasures.named_in(login):
            return {"linked": False, "reason": "erased"}
        # The earliest login gets the link. A wrong clock or timestamp must not take it from another user.
        if (known := consumer.links.get(login["visitor_id"])) and known.user_id != login["user_id"]:
            login["valid_from"] = max(login["valid_from"], known.since + 1)
        await self._append("links", [login])
        await worker.consume_journal()  # another worker may have linked the visitor meanwhile
        link = worker.serving().features.consumer.links.after(login)
        return {"linked": False, "reason": "shared"} if link.is_shared else {"linked": True}

    def _parser(self, rows: Sized, where: str) -> RequestParser:
        at_most(rows, self._worker.limits.max_rows, where)
        return RequestParser(self._worker.serving().features.consumer.rules, self._worker.limits)

    async def _append(self, kind: Kind, rows: list[Row]) -> None:
        """Appends rows to the journal, leaving out those of erased users."""
        worker, started = self._worker, perf_counter()
        features = worker.serving().features
        if not (rows := features.consumer.without_erased(rows)):
            return
        if features.journal is None:
            raise HttpError(403, "A smoke-test service takes no writes.")
        if worker.write_error:
            raise HttpError(503, worker.write_error)
        # Taking an item off sale cannot wait for a run.
        if kind != "availability" and features.consumer.backlog >= worker.limits.max_backlog:
            raise HttpError(
                503, "The journal is full (serving.max_backlog). The next `seqrank run` empties it."
            )
        try:
            await worker.breaker.write(
                partial(self._store, features.journal, features.consumer.published, kind, rows)
            )
        except StoreDown as down:
            cause = f"The journal did not confirm the write: {down}. Send it again: a repeat counts once."
            raise HttpError(503, cause) from down
        if worker.serving().features.journal is not features.journal:  # the workspace has just changed stores
            return await self._append(kind, rows)
        prometheus.JOURNAL.observe(perf_counter() - started)
        prometheus.ROWS.labels(kind).inc(len(rows))
        if len(rows) >= BULK_ROWS:
            await worker.consume_journal()

    def _store(self, journal: Journal, published: FeaturePointer, kind: Kind, rows: list[Row]) -> None:
        """Writes one journal entry and records it for loss detection. It blocks, so it runs in a thread."""
        loss_detector, offset = self._worker.loss_detector, journal.append(kind, rows)
        if kind == "availability":
            loss_detector.backup.keep_marks(offset, rows)
        elif loss_detector.acknowledged(published, offset):
            with suppress(OSError):  # the row is stored all the same, and the next check reports the failure
                loss_detector.note(published.store, offset)


def _times(rows: Iterable[schemas.Event | schemas.Impression]) -> list[object]:
    return [time for row in rows for time in (row.timestamp, row.received_at or None)]


def _accepted(rows: Sized, parser: RequestParser) -> dict[str, Any]:
    skipped = {"without_user": parser.without_user} if parser.without_user else {}
    return {"accepted": len(rows), **skipped, **parser.warnings()}
