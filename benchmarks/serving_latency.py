"""Compares the latency of /rank between checkouts of seqrank: Redis, 200 candidates, the simulated shop.

    python -m benchmarks.serving_latency CHECKOUT [CHECKOUT ...] [--requests 2000] [--set KEY=VALUE]

Each checkout trains and serves with its own code. They take turns, so that a slow spell affects all alike.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.serving import TURNS, latencies, rank_bodies, server, train
from tests.servers import redis_running


@contextmanager
def trained_and_served(checkout: Path, overrides: list[str]) -> Iterator[str]:
    variables = {"PYTHONPATH": str(checkout.absolute() / "src")}
    with tempfile.TemporaryDirectory() as scratch, redis_running(Path(scratch) / "redis") as redis:
        train(workdir := f"{scratch}/workspace", f"store.url={redis.url}", *overrides, variables=variables)
        with server(["-m", "seqrank", "serve", "--workdir", workdir], variables) as url:
            yield url


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkouts", type=Path, nargs="+")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--set", action="append", default=[], help="a config override for training")
    options = parser.parse_args()
    if missing := [each for each in options.checkouts if not (each / "src/seqrank").is_dir()]:
        sys.exit(f"{missing[0]} is not a checkout of seqrank.")
    bodies, overrides = rank_bodies(options.requests), ["requests.max_training=2000", *options.set]
    with ExitStack() as stack:
        urls = [stack.enter_context(trained_and_served(each, overrides)) for each in options.checkouts]
        seconds: dict[str, list[float]] = {url: [] for url in urls}
        for url in urls:
            latencies(url, bodies[:100])
        for turn, url in product(range(TURNS), urls):
            seconds[url] += latencies(url, bodies[turn::TURNS])
    print("| checkout | p50, ms | p99, ms |\n|---|---|---|")
    for checkout, url in zip(options.checkouts, urls, strict=True):
        p50, p99 = np.percentile(seconds[url], [50, 99]) * 1000
        print(f"| {checkout} | {p50:.2f} | {p99:.2f} |")


if __name__ == "__main__":
    main()
