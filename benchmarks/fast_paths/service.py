"""The fast paths of the service and of its smoke test, on the simulated shop."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from benchmarks.fast_paths.comparison import TARGET, Comparison, Paths
from benchmarks.ratios import Ratio
from benchmarks.serving import latencies, rank_bodies, train
from seqrank.core.config import parse_config
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import require_published
from seqrank.release.registry import Registry
from seqrank.serving.deployment import smoke_test
from seqrank.serving.deployment.launch import running

REQUESTS = 600
# Python imports `sitecustomize` at start-up, so this leaves a worker with the interpreter's defaults.
UNTUNED = "import gc, sys\ngc.freeze = gc.set_threshold = sys.setswitchinterval = lambda *given: None\n"


@contextmanager
def _reloading(workspace: Workspace) -> Iterator[None]:
    """Publishes the features again twice a second, so that the worker keeps reloading."""
    published, stop = require_published(workspace), threading.Event()

    def publish() -> None:
        while not stop.wait(0.5):
            workspace.features.save(published.model_copy(update={"definitions": str(time.time())}))

    (thread := threading.Thread(target=publish)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        workspace.features.save(published)


def _p99_during_reloads(workdir: str, variables: dict[str, str]) -> float:
    bodies = rank_bodies(REQUESTS)
    with running(workdir, environment=variables) as url:
        latencies(url, bodies[:100])
        with _reloading(Workspace(workdir)):
            return 1000 * float(np.percentile(latencies(url, bodies), 99))


def service(comparison: Comparison) -> list[Ratio]:
    (folder := comparison.folder / "service").mkdir()
    train(workdir := str(folder / "workspace"), "requests.max_training=2000", "serving.deadline_ms=10000")
    (folder / "sitecustomize.py").write_text(UNTUNED)
    untuned = {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}
    ours, plain = (_p99_during_reloads(workdir, each) for each in ({}, untuned))
    tuning = Ratio(
        "interpreter tuning: /rank's p99 during reloads", ours, plain, "ms", "Python's defaults", TARGET, True
    )

    registry, config = Registry(Workspace(workdir)), parse_config("", [], {"workdir": workdir})
    test = partial(smoke_test.run_smoke_test, config, registry.fetch(registry.read().bundle_of(None)))
    in_subprocess = [(smoke_test, "ephemeral_service", lambda workdir, *_: running(workdir))]
    paths: Paths = {"service in a thread": ("`seqrank serve` in a subprocess", in_subprocess)}
    return [tuning, *comparison.compare_times("smoke test", test, paths)]
