"""One worker process: its loaded models, and the background tasks that keep them current."""

import asyncio
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from seqrank.core import clock
from seqrank.core.config.serving import ServingConfig
from seqrank.core.journal.base import JournalEntry
from seqrank.core.progress import log
from seqrank.core.workspace.disk_reserve import disk_is_full
from seqrank.feature_repo.store.online_io import WHOLE_STORE, read_sync_marker
from seqrank.serving.parent_watchdog import supervisor_pid
from seqrank.serving.runtime.circuit_breaker import SOCKET_SECONDS, CircuitBreaker, StoreDown
from seqrank.serving.runtime.heartbeats import HEARTBEAT_SECONDS, Heartbeat
from seqrank.serving.runtime.loss_detection import CHECK_SECONDS, LossDetector
from seqrank.serving.runtime.model_loader import LoadedFeatures, LoadedModels, ModelLoader, describe
from seqrank.serving.runtime.prediction_log import ServedRanking, write_served
from seqrank.serving.runtime.prometheus import REQUESTS, Gauges
from seqrank.serving.runtime.recent_writer import RecentWriter
from seqrank.serving.schemas import HttpError
from seqrank.serving.settings import ServiceSettings

CONSUME_SECONDS = 0.2
SWEEP_SECONDS = 1
# The size of a batch of journal rows. The event loop answers requests between batches.
ROWS_AT_ONCE, ENTRIES_AT_ONCE = 500, 20
FLUSH_SECONDS, FLUSH_RANKINGS = 30, 10_000


class Worker:
    """Holds what the request handlers share, and runs the periodic tasks on the event loop."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings, self.workspace = settings, settings.workspace()
        self._loader, self.breaker = ModelLoader(self.workspace, settings.smoke_test_bundle), CircuitBreaker()
        self._writer = RecentWriter(self.workspace, lambda: self.loaded.features if self.loaded else None)
        self.loaded: LoadedModels | None = None
        self.loss_detector = LossDetector(self.workspace)
        self.durability_warning: str | None = None  # why the journal is not durable
        self.failures: dict[str, str] = {}  # of the background tasks, by name
        self._tasks: list[asyncio.Task[None]] = []
        self._served: list[ServedRanking] = []
        self._last_heartbeat: Heartbeat | None = None
        self._pushed, self._pushed_at = 0, time.monotonic()
        self._flushed_at = time.monotonic()
        self._inspected: tuple[LoadedFeatures, int] | None = None
        self._stopping = asyncio.Event()

    @property
    def limits(self) -> ServingConfig:
        return self._loader.limits

    @property
    def objectives(self) -> list[str]:
        """Those in the config of the last run. A loaded model may have others."""
        return self._loader.objectives

    @property
    def deadline(self) -> float:
        """The seconds that a request may wait for the online store."""
        return SOCKET_SECONDS if self._settings.smoke_test_bundle else self.limits.deadline_ms / 1000

    def serving(self) -> LoadedModels:
        """Returns the loaded models, or raises a 503 if there are none yet."""
        if self.loaded is None:
            raise HttpError(503, "There is no champion to serve yet. GET /status says more.")
        return self.loaded

    def start(self) -> None:
        jobs = [(self._reload, 0.2 if self.workspace.root.is_local else 1.0), (self._follow, CONSUME_SECONDS)]
        if not self._settings.smoke_test_bundle:
            jobs += [(self._beat, 0.2), (self._sweep, SWEEP_SECONDS), (self._flush, 1.0)]
            jobs += [(self._check, CHECK_SECONDS)]
            self._writer.start()
        self._tasks = [asyncio.create_task(self._repeat(job, seconds)) for job, seconds in jobs]

    async def stop(self) -> None:
        """Stops the tasks and flushes the logs. It runs after the last request has been answered."""
        self._stopping.set()
        await asyncio.wait(self._tasks, timeout=2 * SOCKET_SECONDS)
        if not self._settings.smoke_test_bundle:
            await asyncio.to_thread(self._writer.stop)
            try:
                with suppress(Exception):  # the store may be down
                    await self._check()
                await self._flush(now=True)
            finally:
                self.workspace.replicas.remove(self.heartbeat().name)
        self.breaker.close()
        if self.loaded and self.loaded.features.redis:
            await self.loaded.features.redis.close()

    def log_served(self, served: ServedRanking) -> None:
        """Buffers a ranking for the log. If storage is far behind, drops it to bound the memory used."""
        if (
            served.item_ids
            and not self._settings.smoke_test_bundle
            and len(self._served) < 5 * FLUSH_RANKINGS
        ):
            self._served.append(served)

    def heartbeat(self) -> Heartbeat:
        beat = Heartbeat(
            replica=f"{socket.gethostname()}-{supervisor_pid()}",
            pid=os.getpid(),
            workers=self._settings.workers,
            at=clock.now(),
            refused=self._loader.refused,
            degraded=self.breaker.fault,
            writer=bool(writing := self._writer.writing),
        )
        if loaded := self.loaded:
            beat.version, beat.trial = (
                loaded.champion.version,
                loaded.trial[0].version if loaded.trial else None,
            )
            beat.erased = len((writing or loaded.features).consumer.erasures.users)
            beat.store = (writing or loaded.features).consumer.published.store
            beat.features = loaded.features.consumer.published.fingerprint
        return beat

    def status(self) -> dict[str, Any]:
        """Returns the body of `GET /status`."""
        loss = self.loss_detector.loss
        return self.heartbeat().model_dump() | {
            "failures": self.failures,
            "not_durable": self.durability_warning,
            "limits": self.limits,
            "data_loss": loss and loss.message,
        }

    def record_request(self, endpoint: str, status: int, seconds: float) -> None:
        REQUESTS.labels(endpoint, status).observe(seconds)

    def gauges(self) -> Gauges:
        lag = max(0.0, time.monotonic() - self._pushed_at - SWEEP_SECONDS)
        refused, stuck = len(self._loader.refused), bool({"reload", "features"} & self.failures.keys())
        degraded, lost = bool(self.breaker.fault), bool(self.loss_detector.loss)
        return Gauges(self.loaded, refused, stuck, degraded, lost, lag, self.limits.max_backlog)

    async def consume_journal(self) -> None:
        """Applies the journal's new entries now, unless the store is down."""
        if not self.breaker.fault:
            with suppress(StoreDown):
                await self._consume_journal(self.serving())

    async def _repeat(self, job: Callable[[], Awaitable[None]], seconds: float) -> None:
        """Runs a task periodically until shutdown. Its errors are logged once and shown in /status."""
        name = job.__name__.lstrip("_")
        while not self._stopping.is_set():
            pause = seconds
            try:
                await job()
                self.failures.pop(name, None)
            except StoreDown:  # the circuit breaker has reported it
                pass
            except Exception as error:  # keeps serving, and tries again later
                if self.failures.get(name) != (cause := describe(error)):
                    log.error("Could not %s: %s", name, cause)
                self.failures[name], pause = cause, max(seconds, 2)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause)

    async def _reload(self) -> None:
        """Switches to new models or features. New features first catch up with the journal."""
        loaded = await asyncio.to_thread(self._loader.next, self.loaded)
        self.failures.pop("features", None)
        if self._loader.fault:
            self.failures["features"] = self._loader.fault
        if loaded is None or loaded is self.loaded:
            return
        if self.loaded is None or loaded.features is not self.loaded.features:
            with suppress(Exception):  # `_follow` will hit the same error, and report it
                await self._catch_up(loaded)
                await self._check(loaded)
        self.loaded = loaded
        if self._settings.smoke_test_bundle:
            return
        versions = " and ".join(model.version for model in loaded.models)
        log.info(
            "Serving %s on data up to %s",
            versions,
            clock.format_time(loaded.features.consumer.published.watermark),
        )

    async def _follow(self) -> None:
        """Keeps the live features up to date with the journal."""
        if self.loaded:
            await self._catch_up(self.loaded)

    async def _consume_journal(self, loaded: LoadedModels) -> None:
        """Applies the journal's new entries in small batches, and lets requests run in between."""
        consumer, journal = loaded.features.consumer, loaded.features.journal

        def read() -> list[JournalEntry]:
            return journal.read(consumer.offset, ENTRIES_AT_ONCE) if journal else []

        more = True
        while more:
            entries = await self.breaker.probe(read, SOCKET_SECONDS)
            more, first, rows = len(entries) == ENTRIES_AT_ONCE, 0, 0
            for stop, entry in enumerate(entries, 1):
                if (rows := rows + len(entry.rows)) >= ROWS_AT_ONCE or stop == len(entries):
                    consumer.apply(entries[first:stop])
                    for model in loaded.models:
                        model.ranker.follow()
                    first, rows = stop, 0
                    await asyncio.sleep(0)

    async def _catch_up(self, loaded: LoadedModels) -> None:
        """Applies new journal entries and checks the store's health. Success closes the circuit breaker."""
        features, journal = loaded.features, loaded.features.journal

        def inspect() -> tuple[bool, str | None]:
            durability_warning = (
                journal.durability_warning() if journal and self._loader.require_durable else None
            )
            return read_sync_marker(features.feast, WHOLE_STORE) is not None, durability_warning

        await self._consume_journal(loaded)
        if not self.breaker.fault and self._inspected == (features, int(time.monotonic())):
            return
        self._inspected = features, int(time.monotonic())  # once a second is enough while all is well
        filled, self.durability_warning = await self.breaker.probe(
            inspect, self.deadline if self.breaker.fault else SOCKET_SECONDS
        )
        self.breaker.report(None if filled else "the online store is empty; `seqrank run` fills it again")

    @property
    def write_error(self) -> str | None:
        """Why writes are rejected, or None if they are accepted."""
        if self.durability_warning:
            advice = "Set that, or accept the risk with store.require_durable: false."
            return f"{self.durability_warning}, so it could lose what it acknowledged. {advice}"
        if (features := self.serving().features).store_is_borrowed:
            return "This workspace is a copy, and its Redis keys are the original's. A run gives it its own."
        if features.redis is None and disk_is_full(self.workspace):
            return "The workspace's disk is full. Make room, and send it again."
        return None

    async def _check(self, loaded: LoadedModels | None = None) -> None:
        """Checks that the journal still has every acknowledged row."""
        features = chosen.features if (chosen := loaded or self.loaded) else None
        if features and features.journal and not features.store_is_borrowed:
            await asyncio.to_thread(self.loss_detector.check, features.journal, features.consumer.published)

    async def _sweep(self) -> None:
        """Drops from memory the events that the writer has pushed to the online store."""
        if not self.loaded or not (journal := self.loaded.features.journal):
            self._pushed_at = time.monotonic()
            return
        consumer = self.loaded.features.consumer
        pushed = max(
            await self.breaker.probe(journal.pushed_offset, SOCKET_SECONDS), consumer.published.journal_offset
        )
        consumer.pending.drop_pushed(pushed)
        if pushed != self._pushed or pushed >= consumer.offset:
            self._pushed, self._pushed_at = pushed, time.monotonic()

    async def _beat(self) -> None:
        """Writes a heartbeat when the worker's state has changed, or the last one is old."""
        beat, last = self.heartbeat(), self._last_heartbeat
        unchanged = last and beat.model_copy(update={"at": last.at}) == last
        if not (last and unchanged and beat.at - last.at < HEARTBEAT_SECONDS * clock.SECOND):
            await asyncio.to_thread(self.workspace.replicas.write, beat.name, beat.dump())
            self._last_heartbeat = beat

    async def _flush(self, now: bool = False) -> None:
        """Writes the buffered rankings to the log, when enough are waiting or enough time has passed."""
        due = (
            now or len(self._served) >= FLUSH_RANKINGS or time.monotonic() - self._flushed_at > FLUSH_SECONDS
        )
        if due and (count := len(self._served)):
            await asyncio.to_thread(write_served, self.workspace, self._served[:count])
            del self._served[:count]
            self._flushed_at = time.monotonic()
