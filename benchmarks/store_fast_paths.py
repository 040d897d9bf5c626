"""The hand-written fast paths of the feature store and core, each against the plain way.

python -m benchmarks.store_fast_paths publish [USERS]   publishing to SQLite
python -m benchmarks.store_fast_paths read [READS]      what /rank reads from Redis
python -m benchmarks.store_fast_paths gc [RUNS]         the start-up of a step, with raised gc thresholds
python -m benchmarks.store_fast_paths malloc [USERS]    training, with glibc keeping freed memory
python -m benchmarks.store_fast_paths spark [TASKS]     Spark's overhead for a task, with gc.freeze

All data is simulated. A fast path should gain a fifth.
"""

import importlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
import uvloop

from benchmarks.ratios import Ratio, table
from seqrank.core import executor
from seqrank.core.config.engine import EngineConfig
from seqrank.core.config.models import TrainConfig
from seqrank.core.gc_tuning import collect_less_often
from seqrank.core.journal.factory import journal_of
from seqrank.core.storage.redis_address import RedisAddress
from seqrank.core.storage.redis_client import AsyncRedisReader
from seqrank.feature_repo.publishing import materialize
from seqrank.feature_repo.publishing.publisher import row_index_folder
from seqrank.feature_repo.store.online_io import UserReader
from seqrank.feature_repo.views import TIMESTAMP, HistoryView, UserViews
from seqrank.serving.runtime.circuit_breaker import CircuitBreaker
from tests.feature_repo.logs import Log, random_events
from tests.servers import redis_running

TARGET = 1.25  # a fifth less time
VIEWS = UserViews(history=HistoryView(length=50), profile=None)
EVENTS_A_USER = 25


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def write_data_frame(feast: Any, view: Any, ids: Any, rows: Any) -> None:
    frame = rows.append_column(view.ENTITY, ids).to_pandas()
    frame[TIMESTAMP] = pd.to_datetime(frame[TIMESTAMP], unit="ms", utc=True)
    feast.write_to_online_store(view.name, frame)


def publish(folder: Path, users: int = 20_000) -> Iterator[Ratio]:
    """Each time includes sorting the log, and the checks against Feast."""

    def first_load(name: str, users: int) -> tuple[Log, float]:
        log = Log(folder / name).add(events=random_events(0, users * EVENTS_A_USER, users))
        return log, seconds(partial(log.publish, [VIEWS]))

    first_load("warm-up", 100)
    log, ours = first_load("ours", users)
    for name, against, plain in (
        ("_write", "`write_to_online_store`", write_data_frame),
        ("_to_lists", "`to_pylist`", lambda column: column.to_pylist()),
        ("_in_key_order", "rows in any order", lambda rows, positions: positions),
    ):
        with patch.object(materialize, name, plain):
            yield Ratio("first publishing", ours, first_load(name, users)[1], "s", against, TARGET, True)
    log.add(events=random_events(1, users // 10, users, day=1))
    changed = seconds(partial(log.publish, [VIEWS]))
    row_index_folder(log.workspace).remove(VIEWS.history.name)
    whole = seconds(partial(log.publish, [VIEWS]))
    yield Ratio("publishing a day, a tenth of users active", changed, whole, "s", "every row", TARGET, True)


def read(folder: Path, reads: int = 2000) -> Iterator[Ratio]:
    """The store's part of a request. Hold the difference against the whole time of /rank."""

    async def median_ms(call: Callable[[str], Awaitable[object]]) -> float:
        times = []
        for number in range(reads):
            started = time.perf_counter()
            await call(str(number % 100))
            times.append(time.perf_counter() - started)
        return 1000 * statistics.median(times)

    async def pipelined(user_id: str) -> object:
        async with client.pipeline() as pipeline:
            reader.queue_read(pipeline, user_id)
            journal.queue_read(pipeline, 0)
            stored, page = await pipeline.execute()
        return reader.parse(stored, 0), journal.parse(page)

    async def both() -> tuple[float, float]:
        ours = await median_ms(lambda user: breaker.wait(partial(pipelined, user), 5))
        plain = await median_ms(lambda user: breaker.read(lambda: (reader.read(user, 0), journal.read(0)), 5))
        await client.close()
        return ours, plain

    with redis_running(folder / "redis") as server:
        log = Log(folder / "workspace", server.url).add(events=random_events(0, 100 * EVENTS_A_USER))
        with journal_of(log.workspace, log.publish([VIEWS]).store) as journal:
            reader, breaker = UserReader(log.feast, VIEWS), CircuitBreaker()
            client = AsyncRedisReader(RedisAddress.resolve(server.url))
            against = "`get_online_features` in a thread"
            yield Ratio("reading a user and the journal", *uvloop.run(both()), "ms", against, TARGET, True)


def gc(folder: Path, runs: int = 3) -> Iterator[Ratio]:
    def start_up(first: str) -> float:
        command = [sys.executable, "-c", f"{first}\nimport seqrank.components.publish"]
        return min(seconds(partial(subprocess.run, command, check=True)) for _ in range(runs))

    tuned = start_up("from seqrank.core.gc_tuning import collect_less_often; collect_less_often()")
    yield Ratio("starting the publish step", tuned, start_up(""), "s", "Python's thresholds", TARGET, True)


def malloc(folder: Path, users: int = 40_000) -> Iterator[Ratio]:
    from benchmarks.training import our_rate
    from benchmarks.workloads import Workload, simulated

    dataset = simulated(Workload(users, 5, requests=users), folder)
    rate = partial(our_rate, "din", dataset, TrainConfig(device="cpu"), 2048)
    # The plain way comes first, because the setting cannot be undone.
    with patch("seqrank.models.training.device.keep_freed_memory"):
        plain = rate()
    yield Ratio("training DIN", rate(), plain, "rows/s", "glibc's defaults", TARGET)


def spark(folder: Path, tasks: int = 60) -> Iterator[Ratio]:
    """The tasks do nothing. Hold the difference against the time of a real task."""

    def task(number: int) -> None:
        importlib.import_module("seqrank.features.offline.build")

    def task_ms(freeze: bool) -> float:
        plain = patch.object(executor, "_on_executor", lambda task, part: task(part))
        config = EngineConfig(name="spark", master="local[1]")
        with nullcontext() if freeze else plain, executor.open_executor(config) as pool:
            pool.run(task, range(4))
            return 1000 * seconds(partial(pool.run, task, range(tasks))) / tasks

    yield Ratio("an empty Spark task", task_ms(True), task_ms(False), "ms", "no gc.freeze", TARGET, True)


if __name__ == "__main__":
    collect_less_often()
    measure = {each.__name__: each for each in (publish, read, gc, malloc, spark)}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch:
        print(table(list(measure(Path(scratch), *map(int, sys.argv[2:])))))
