"""Maps a function over partitions, in local threads or on Spark.

A task gets small arguments, and returns a small result or per-item state. Rows pass between tasks as files.
"""

import os
import sys
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from seqrank.core.config.engine import EngineConfig
from seqrank.core.errors import InputError
from seqrank.core.resources import cores
from seqrank.core.storage.folder import Folder, forget_downloads

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext


LOOPBACK = "127.0.0.1"
SPARK_DEFAULTS = {
    "spark.app.name": "seqrank",
    "spark.driver.host": LOOPBACK,
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    # Per-item state can pass the usual 1 GB. A driver that runs out of memory would otherwise hang.
    "spark.driver.memory": "4g",
    "spark.driver.maxResultSize": "0",
    "spark.driver.defaultJavaOptions": "-XX:+ExitOnOutOfMemoryError",
}
WAVE = 4  # tasks submitted at once for each of Spark's slots, which bounds the results in the driver


class TaskResources(NamedTuple):
    """What one task may use."""

    threads: int
    memory_gb: float


class Executor:
    """Runs tasks in threads. Their work is in DuckDB, Arrow and Numba, which release the GIL."""

    is_remote = False  # whether tasks run in other processes

    def __init__(self, config: EngineConfig | None = None) -> None:
        self.config = config or EngineConfig()

    @property
    def slots(self) -> int:
        return cores()

    def resources(self, tasks: int) -> TaskResources:
        """Returns the threads and memory for each of this many tasks."""
        threads = max(cores() // max(tasks, 1), 1)
        return TaskResources(threads, threads * self.config.memory_gb)

    def map[P, R](self, task: Callable[[P], R], parts: Sequence[P]) -> Iterator[R]:
        """Yields the tasks' results in order. At most one task a slot runs ahead of the caller."""
        if len(parts) < 2:
            yield from map(task, parts)
            return
        with ThreadPoolExecutor(self.slots) as pool:
            running: deque[Future[R]] = deque()
            for part in parts:
                running.append(pool.submit(task, part))
                if len(running) > self.slots:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def run[P](self, task: Callable[[P], object], parts: Sequence[P]) -> None:
        deque(self.map(task, parts), 0)

    def map_reduce[P, R](self, task: Callable[[P], R], parts: Sequence[P], combine: Callable[[R, R], R]) -> R:
        """Combines the tasks' results into one.

        `combine` must give exactly the same result in any order and grouping, which rules out sums of floats.
        """
        return reduce(combine, self.map(task, parts))

    @contextmanager
    def scratch(self) -> Iterator[Folder]:
        """Yields a temporary folder that every task can reach."""
        shared = self.config.storage if self.is_remote else None
        root = Folder(shared) / "scratch" if shared else Folder.temporary()
        name = uuid.uuid4().hex
        try:
            yield root / name
        finally:
            (root / name).forget()
            root.remove(name)


class SparkExecutor(Executor):
    """Runs tasks on Spark's executors."""

    is_remote = True

    def __init__(self, config: EngineConfig, context: SparkContext) -> None:
        super().__init__(config)
        self._context = context

    @property
    def slots(self) -> int:
        return self._context.defaultParallelism

    def resources(self, tasks: int) -> TaskResources:
        threads = int(self.config.spark.get("spark.task.cpus", 1))
        return TaskResources(threads, threads * self.config.memory_gb)

    def map[P, R](self, task: Callable[[P], R], parts: Sequence[P]) -> Iterator[R]:
        for start in range(0, len(parts), size := WAVE * self.slots):
            wave = parts[start : start + size]
            yield from self._mapped(task, wave, len(wave)).collect()

    def map_reduce[P, R](self, task: Callable[[P], R], parts: Sequence[P], combine: Callable[[R, R], R]) -> R:
        return self._mapped(task, parts, min(len(parts), self.slots)).treeReduce(combine)

    def _mapped[P, R](self, task: Callable[[P], R], parts: Sequence[P], slices: int) -> RDD[R]:
        return self._context.parallelize(list(parts), slices).map(partial(_on_executor, task))


@contextmanager
def open_executor(config: EngineConfig) -> Iterator[Executor]:
    if config.name == "duckdb":
        yield Executor(config)
        return
    try:
        from pyspark import SparkConf, SparkContext
    except ImportError as error:
        raise InputError('engine.name is spark, which needs the extra "spark" and Java 17.') from error
    properties = SPARK_DEFAULTS | config.spark
    if config.on_this_machine:
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if properties["spark.driver.host"] == LOOPBACK:
        os.environ["SPARK_LOCAL_IP"] = LOOPBACK
    with SparkContext(config.master, conf=SparkConf().setAll(list(properties.items()))) as context:
        yield SparkExecutor(config, context)


def _on_executor[R](task: Callable[[Any], R], part: object) -> R:
    """Runs a task and then removes its downloads, since Spark ends workers without their exit handlers."""
    try:
        return task(part)
    finally:
        forget_downloads()
