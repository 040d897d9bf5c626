"""One worker process: what it serves, and the background tasks that keep that current."""

import asyncio
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from seqrank.core import clock
from seqrank.core.config.serving import ServingConfig
from seqrank.core.journal.base import JournalEntry
from seqrank.core.progress import log
from seqrank.core.workspace.disk_reserve import disk_is_full
from seqrank.feature_repo.store.online_io import WHOLE, read_seal
from seqrank.serving.parent_watchdog import supervisor
from seqrank.serving.runtime.circuit_breaker import SOCKET_SECONDS, CircuitBreaker, StoreDown
from seqrank.serving.runtime.heartbeats import BEAT_SECONDS, Heartbeat
from seqrank.serving.runtime.loss_detection import CHECK_SECONDS, LossDetector
from seqrank.serving.runtime.model_loader import LoadedFeatures, LoadedModels, ModelLoader, describe
from seqrank.serving.runtime.prediction_log import ServedRanking, write_served
from seqrank.serving.runtime.prometheus import Gauges
from seqrank.serving.runtime.recent_writer import RecentWriter
from seqrank.serving.schemas import HttpError
from seqrank.serving.settings import ServiceSettings

FOLLOW_SECONDS = 0.2
SWEEP_SECONDS = 1
# Between two such lots of rows, the event loop answers requests.
ROWS_AT_ONCE, ENTRIES_AT_ONCE = 500, 20
FLUSH_SECONDS, FLUSH_RANKINGS = 30, 10_000


class Worker:
    def __init__(self, environment: ServiceSettings) -> None:
        self._environment, self.workspace = environment, environment.workspace()
        self._loader, self.link = ModelLoader(self.workspace, environment.scratch), CircuitBreaker()
        self._writer = RecentWriter(self.workspace, lambda: self.lineup.features if self.lineup else None)
        self.lineup: LoadedModels | None = None
        self.keeper = LossDetector(self.workspace)
        self.weakness: str | None = None  # why the journal is not durable
        self.failures: dict[str, str] = {}  # of the background tasks, by name
        self._tasks: list[asyncio.Task[None]] = []
        self._served: list[ServedRanking] = []
        self._beaten: Heartbeat | None = None
        self._folded, self._folded_at = 0, time.monotonic()
        self._flushed_at = time.monotonic()
        self._inspected: tuple[LoadedFeatures, int] | None = None
        self._stopping = asyncio.Event()

    @property
    def limits(self) -> ServingConfig:
        return self._loader.limits

    @property
    def deadline(self) -> float:
        return SOCKET_SECONDS if self._environment.scratch else self.limits.deadline_ms / 1000

    def serving(self) -> LoadedModels:
        if self.lineup is None:
            raise HttpError(503, "There is no champion to serve yet. GET /status says more.")
        return self.lineup

    def start(self) -> None:
        jobs = [(self._reload, 0.2 if self.workspace.root.is_local else 1.0), (self._follow, FOLLOW_SECONDS)]
        if not self._environment.scratch:
            jobs += [(self._beat, 0.2), (self._sweep, SWEEP_SECONDS), (self._flush, 1.0)]
            jobs += [(self._check, CHECK_SECONDS)]
            self._writer.start()
        self._tasks = [asyncio.create_task(self._repeat(job, seconds)) for job, seconds in jobs]

    async def stop(self) -> None:
        """Runs once the last request has been answered."""
        self._stopping.set()
        await asyncio.wait(self._tasks, timeout=2 * SOCKET_SECONDS)
        if not self._environment.scratch:
            await asyncio.to_thread(self._writer.stop)
            try:
                with suppress(Exception):  # as ever, the store may be down
                    await self._check()
                await self._flush(now=True)
            finally:
                self.workspace.replicas.remove(self.heartbeat().name)
        self.link.close()
        if self.lineup and self.lineup.features.line:
            await self.lineup.features.line.close()

    def log_served(self, served: ServedRanking) -> None:
        """If storage falls far behind, the log loses rankings rather than the worker its memory."""
        if served.item_ids and not self._environment.scratch and len(self._served) < 5 * FLUSH_RANKINGS:
            self._served.append(served)

    def heartbeat(self) -> Heartbeat:
        beat = Heartbeat(
            replica=f"{socket.gethostname()}-{supervisor()}",
            pid=os.getpid(),
            workers=self._environment.workers,
            at=clock.now(),
            refused=self._loader.refused,
            degraded=self.link.fault,
            writer=bool(writing := self._writer.writing),
        )
        if lineup := self.lineup:
            beat.version, beat.trial = (
                lineup.champion.version,
                lineup.trial[0].version if lineup.trial else None,
            )
            beat.erased = len((writing or lineup.features).follower.erasures.users)
            beat.store = (writing or lineup.features).follower.published.store
            beat.features = lineup.features.follower.published.fingerprint
        return beat

    def gauges(self) -> Gauges:
        lag = max(0.0, time.monotonic() - self._folded_at - SWEEP_SECONDS)
        refused, stuck = len(self._loader.refused), bool({"reload", "features"} & self.failures.keys())
        degraded, lost = bool(self.link.fault), bool(self.keeper.loss)
        return Gauges(self.lineup, refused, stuck, degraded, lost, lag, self.limits.max_backlog)

    async def keep_up(self) -> None:
        """Takes in what the journal has, unless the store is down."""
        if not self.link.fault:
            with suppress(StoreDown):
                await self._read_on(self.serving())

    async def _repeat(self, job: Callable[[], Awaitable[None]], seconds: float) -> None:
        name = job.__name__.lstrip("_")
        while not self._stopping.is_set():
            pause = seconds
            try:
                await job()
                self.failures.pop(name, None)
            except StoreDown:  # the link has reported it
                pass
            except Exception as error:  # what is being served stays, and the job runs again
                if self.failures.get(name) != (cause := describe(error)):
                    log.error("Could not %s: %s", name, cause)
                self.failures[name], pause = cause, max(seconds, 2)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause)

    async def _reload(self) -> None:
        lineup = await asyncio.to_thread(self._loader.next, self.lineup)
        self.failures.pop("features", None)
        if self._loader.fault:
            self.failures["features"] = self._loader.fault
        if lineup is None or lineup is self.lineup:
            return
        if self.lineup is None or lineup.features is not self.lineup.features:
            with suppress(Exception):  # the next round of following meets the same fault, and reports it
                await self._catch_up(lineup)
                await self._check(lineup)
        self.lineup = lineup
        if self._environment.scratch:
            return
        versions = " and ".join(model.version for model in lineup.models)
        log.info(
            "Serving %s on data up to %s",
            versions,
            clock.format_time(lineup.features.follower.published.watermark),
        )

    async def _follow(self) -> None:
        if self.lineup:
            await self._catch_up(self.lineup)

    async def _read_on(self, lineup: LoadedModels) -> None:
        follower, journal = lineup.features.follower, lineup.features.journal

        def read() -> list[JournalEntry]:
            return journal.read(follower.offset, ENTRIES_AT_ONCE) if journal else []

        more = True
        while more:
            entries = await self.link.probe(read, SOCKET_SECONDS)
            more, first, rows = len(entries) == ENTRIES_AT_ONCE, 0, 0
            for stop, entry in enumerate(entries, 1):
                if (rows := rows + len(entry.rows)) >= ROWS_AT_ONCE or stop == len(entries):
                    follower.apply(entries[first:stop])
                    for model in lineup.models:
                        model.ranker.follow()
                    first, rows = stop, 0
                    await asyncio.sleep(0)

    async def _catch_up(self, lineup: LoadedModels) -> None:
        """Also the probe that closes the breaker."""
        features, journal = lineup.features, lineup.features.journal

        def inspect() -> tuple[bool, str | None]:
            weakness = journal.weakness() if journal and self._loader.require_durable else None
            return read_seal(features.feast, WHOLE) is not None, weakness

        await self._read_on(lineup)
        if not self.link.fault and self._inspected == (features, int(time.monotonic())):
            return
        self._inspected = features, int(time.monotonic())  # once a second is enough while all is well
        filled, self.weakness = await self.link.probe(
            inspect, self.deadline if self.link.fault else SOCKET_SECONDS
        )
        self.link.report(None if filled else "the online store is empty; `seqrank run` fills it again")

    @property
    def unwritable(self) -> str | None:
        """Why writes are refused."""
        if self.weakness:
            advice = "Set that, or accept the risk with store.require_durable: false."
            return f"{self.weakness}, so it could lose what it acknowledged. {advice}"
        if (features := self.serving().features).borrowed:
            return "This workspace is a copy, and its Redis keys are the original's. A run gives it its own."
        if features.line is None and disk_is_full(self.workspace):
            return "The workspace's disk is full. Make room, and send it again."
        return None

    async def _check(self, lineup: LoadedModels | None = None) -> None:
        features = chosen.features if (chosen := lineup or self.lineup) else None
        if features and features.journal and not features.borrowed:
            await asyncio.to_thread(self.keeper.check, features.journal, features.follower.published)

    async def _sweep(self) -> None:
        if not self.lineup or not (journal := self.lineup.features.journal):
            self._folded_at = time.monotonic()
            return
        follower = self.lineup.features.follower
        folded = max(await self.link.probe(journal.folded, SOCKET_SECONDS), follower.published.journal_offset)
        follower.forget_folded(folded)
        if folded != self._folded or folded >= follower.offset:
            self._folded, self._folded_at = folded, time.monotonic()

    async def _beat(self) -> None:
        beat, last = self.heartbeat(), self._beaten
        unchanged = last and beat.model_copy(update={"at": last.at}) == last
        if not (last and unchanged and beat.at - last.at < BEAT_SECONDS * clock.SECOND):
            await asyncio.to_thread(self.workspace.replicas.write, beat.name, beat.dump())
            self._beaten = beat

    async def _flush(self, now: bool = False) -> None:
        due = (
            now or len(self._served) >= FLUSH_RANKINGS or time.monotonic() - self._flushed_at > FLUSH_SECONDS
        )
        if due and (count := len(self._served)):
            await asyncio.to_thread(write_served, self.workspace, self._served[:count])
            del self._served[:count]
            self._flushed_at = time.monotonic()
