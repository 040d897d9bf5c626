"""The fast paths of the online store: publishing simulated logs to SQLite, and reading from Redis."""

import gc
import shutil
import statistics
import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import uvloop

from benchmarks.fast_paths.comparison import TARGET, Comparison, Paths
from benchmarks.ratios import Ratio
from seqrank.core.gc_tuning import collect_less_often
from seqrank.core.journal.factory import journal_of
from seqrank.core.storage.redis_address import RedisAddress
from seqrank.core.storage.redis_client import AsyncRedisReader
from seqrank.feature_repo.publishing import materialize, publisher
from seqrank.feature_repo.store.online_io import UserReader
from seqrank.feature_repo.views import TIMESTAMP, HistoryView, UserViews
from seqrank.serving.runtime.circuit_breaker import CircuitBreaker
from tests.feature_repo.logs import Log, random_events
from tests.servers import redis_running

VIEWS = UserViews(history=HistoryView(length=50), profile=None)
EVENTS_A_USER, READS = 25, 2000
PYTHONS_THRESHOLDS = gc.get_threshold()  # the command raises them after its imports


def _write_data_frame(feast: Any, view: Any, ids: Any, rows: Any) -> None:
    frame = rows.append_column(view.ENTITY, ids).to_pandas()
    frame[TIMESTAMP] = pd.to_datetime(frame[TIMESTAMP], unit="ms", utc=True)
    feast.write_to_online_store(view.name, frame)


def _write_every_row(feast: Any, indexes: Any, view: Any, rows: Any) -> None:
    for positions in rows.chunks(np.arange(len(rows.ids)), materialize.WRITE_WEIGHT):
        materialize._write(feast, view, rows.ids.take(positions), rows.build(positions))


def _with_pythons_thresholds(*given: Any) -> None:
    gc.set_threshold(*PYTHONS_THRESHOLDS)
    materialize.materialize(*given)
    collect_less_often()


def publishing(comparison: Comparison) -> list[Ratio]:
    """Times the loading of the online store, without the sorting and the checks that come before it."""
    users, days = comparison.users, count(1)
    log = Log(comparison.folder / "published").add(events=random_events(0, users * EVENTS_A_USER, users))
    unpublished = shutil.copytree(comparison.folder / "published", comparison.folder / "unpublished")

    def loading_seconds(log: Log) -> float:
        load, seconds = publisher._load, []
        with patch.object(
            publisher, "_load", lambda *given: seconds.append(comparison.seconds(partial(load, *given)))
        ):
            log.publish([VIEWS])
        return sum(seconds)

    def first_load() -> float:
        with tempfile.TemporaryDirectory(dir=comparison.folder) as scratch:
            return loading_seconds(Log(shutil.copytree(unpublished, Path(scratch, "copy"))))

    def daily_load() -> float:
        day = next(days)
        return loading_seconds(log.add(events=random_events(day, users // 10, users, day)))

    log.publish([VIEWS])
    first: Paths = {
        "protobuf writes": ("`write_to_online_store`", [(materialize, "_write", _write_data_frame)]),
        "raised gc thresholds": ("Python's", [(publisher, "materialize", _with_pythons_thresholds)]),
    }
    daily: Paths = {"changed rows only": ("every row", [(publisher, "materialize", _write_every_row)])}
    return [
        *comparison.compare("first load of the store", "s", first_load, first),
        *comparison.compare("daily load, a tenth of users active", "s", daily_load, daily),
    ]


def reading(comparison: Comparison) -> list[Ratio]:
    """Times the reads of a user and of the journal, which are the `store` stage of /rank."""

    async def median_ms(call: Callable[[str], Awaitable[object]]) -> float:
        times = []
        for number in range(READS):
            started = comparison.now()
            await call(str(number % 100))
            times.append(comparison.now() - started)
        return 1000 * statistics.median(times)

    async def pipelined(user_id: str) -> object:
        async with client.pipeline() as pipeline:
            reader.queue_read(pipeline, user_id)
            journal.queue_read(pipeline, 0)
            stored, page = await pipeline.execute()
        return reader.parse(stored, user_id, 0), journal.parse(page)

    async def both() -> tuple[float, float]:
        ours = await median_ms(lambda user: breaker.wait(partial(pipelined, user), 5))
        plain = await median_ms(lambda user: breaker.read(lambda: (reader.read(user, 0), journal.read(0)), 5))
        await client.close()
        return ours, plain

    with redis_running(comparison.folder / "redis") as server:
        log = Log(comparison.folder / "read", server.url).add(events=random_events(0, 100 * EVENTS_A_USER))
        with journal_of(log.workspace, log.publish([VIEWS]).store) as journal:
            reader, breaker = UserReader(log.feast, VIEWS), CircuitBreaker()
            client = AsyncRedisReader(RedisAddress.resolve(server.url))
            what, against = "one Redis pipeline: reading a user", "`get_online_features` in a thread"
            return [Ratio(what, *uvloop.run(both()), "ms", against, TARGET, True)]
