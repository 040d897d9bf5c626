"""Measures each of the service's hand-written optimisations against the plain way, on the simulated shop.

    python -m benchmarks.serving_fast_paths [--requests 1500] [--set KEY=VALUE]

- Interpreter tuning (service.py): the garbage collector's settings and the GIL's switch interval.
- The smoke test's server in a thread (deployment/ephemeral_server.py), against one in a subprocess.
"""

import argparse
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np

from benchmarks.serving import latencies, rank_bodies, train
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import require_published
from seqrank.release.registry import Registry
from seqrank.serving.deployment.ephemeral_server import ephemeral_service
from seqrank.serving.deployment.launch import running

# Python imports `sitecustomize` at start-up, so this leaves a worker with the interpreter's defaults.
UNTUNED = "import gc, sys\ngc.freeze = gc.set_threshold = sys.setswitchinterval = lambda *given: None\n"


@contextmanager
def reloading(workspace: Workspace) -> Iterator[None]:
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


def rank_figures(workdir: str, bodies: list[bytes], variables: dict[str, str]) -> dict[str, float]:
    started = time.perf_counter()
    with running(workdir, environment=variables) as url:
        figures = {"start-up, s": time.perf_counter() - started}
        latencies(url, bodies[:100])
        steady = latencies(url, bodies)
        with reloading(Workspace(workdir)):
            during = latencies(url, bodies)
    for phase, seconds in (("steady", steady), ("during reloads", during)):
        figures |= {f"/rank {phase}, p{at}, ms": np.percentile(seconds, at) * 1000 for at in (50, 99, 100)}
    return figures


def start_and_stop_seconds(service: AbstractContextManager[str]) -> float:
    started = time.perf_counter()
    with service:
        pass
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--requests", type=int, default=1500)
    parser.add_argument("--set", action="append", default=[], help="a config override for training")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BENTOML_HOME"], workdir = f"{scratch}/bentoml", f"{scratch}/workspace"
        train(workdir, "requests.max_training=2000", "serving.deadline_ms=10000", *options.set)
        Path(scratch, "sitecustomize.py").write_text(UNTUNED)
        untuned = {"PYTHONPATH": os.pathsep.join([scratch, os.environ.get("PYTHONPATH", "")])}
        ours, plain = (rank_figures(workdir, rank_bodies(options.requests), each) for each in ({}, untuned))
        rows = {f"interpreter tuning: {name}": (ours[name], plain[name]) for name in ours}
        registry = Registry(Workspace(workdir))
        in_thread = ephemeral_service(workdir, registry.fetch(registry.read().bundle_of(None)), 180)
        rows["the smoke test's server: start and stop, s"] = (
            start_and_stop_seconds(in_thread),
            start_and_stop_seconds(running(workdir)),
        )
    print("| figure | seqrank | plain | ratio |\n|---|---|---|---|")
    for name, (fast, slow) in rows.items():
        print(f"| {name} | {fast:.2f} | {slow:.2f} | {slow / fast:.2f}x |")


if __name__ == "__main__":
    main()
