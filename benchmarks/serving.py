"""Times /rank against plain BentoML and Feast glue code: Redis, 200 candidates, the simulated shop.

    python -m benchmarks.serving PEERS [--requests 2000] [--check]

PEERS is a virtual environment that has deepctr-torch. Each side gets one worker, and the same requests.
"""

import argparse
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.ratios import Ratio, table
from seqrank.core.storage.redis_address import URL_VARIABLE
from seqrank.serving.deployment.launch import LOOPBACK, running
from tests.cluster.servers import eventually, free_ports
from tests.servers import redis_running

USERS, ITEMS, CANDIDATES, CONNECTIONS, TURNS, TARGET = 2000, 3000, 200, 4, 10, 5
os.environ.pop(URL_VARIABLE, None)  # it would override the benchmark's own Redis
# Long enough for most histories to be full.
SETTINGS = f"""
data: {{simulate: {{users: {USERS}, items: {ITEMS}, days: 40}}}}
features: {{snapshots: 2}}
requests: {{max_training: 20000}}
train: {{models: [din], epochs: 1}}
"""


def latencies(url: str, bodies: list[bytes]) -> list[float]:
    """Sends the requests one at a time on one connection, and returns the seconds that each took."""
    seconds = []
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        for body in bodies:
            started = time.perf_counter()
            connection.request("POST", "/rank", body, {"Content-Type": "application/json"})
            answer = connection.getresponse().read()
            seconds.append(time.perf_counter() - started)
            if answer.count(b'"score"') != CANDIDATES or b'"degraded":true' in answer:
                raise RuntimeError(f"Not a full ranking: {answer[:200]!r}")
    return seconds


def busy_seconds(url: str, bodies: list[bytes]) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(lambda first: latencies(url, bodies[first::CONNECTIONS]), range(CONNECTIONS)))
    return time.perf_counter() - started


def rank_bodies(count: int) -> list[bytes]:
    """Returns seeded /rank requests for random users and candidates."""
    random, bodies = np.random.default_rng(0), []
    for user in random.integers(USERS, size=count):
        item_ids = [f"i{each}" for each in random.choice(ITEMS, CANDIDATES, replace=False)]
        bodies.append(json.dumps({"user_id": f"u{user}", "item_ids": item_ids}).encode())
    return bodies


def glue(workdir: str, packages: Path) -> AbstractContextManager[str]:
    variables = {
        "SEQRANK_WORKDIR": workdir,
        "PEER_PACKAGES": str(packages),
        "OMP_NUM_THREADS": "1",
        "BENTOML_HOME": f"{workdir}-bentoml",
    }
    return server(["-m", "bentoml", "serve", "benchmarks.serving_glue:Glue"], variables)


@contextmanager
def server(arguments: list[str], variables: dict[str, str]) -> Iterator[str]:
    """Runs Python with these arguments, `--host` and `--port`. Yields the URL once /readyz answers."""
    (port,) = free_ports(1)
    command = [*arguments, "--host", LOOPBACK, "--port", str(port)]

    def ready() -> bool:
        with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=60)) as connection:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200

    with subprocess.Popen(
        [sys.executable, *command], env=os.environ | variables, stdout=sys.stderr
    ) as process:
        try:
            eventually(ready, process)
            yield f"http://{LOOPBACK}:{port}"
        finally:
            process.terminate()


def compare(workdir: str, peers: Path, requests: int) -> list[Ratio]:
    """Times seqrank and the glue in turns, so that a slow spell of the machine affects both."""
    bodies = rank_bodies(requests)
    with running(workdir) as ours, glue(workdir, peers) as theirs:
        alone, busy = {ours: [], theirs: []}, {ours: 0.0, theirs: 0.0}
        for url in alone:
            latencies(url, bodies[:100])
        for turn, url in product(range(TURNS), alone):
            alone[url] += latencies(url, bodies[turn::TURNS])
            busy[url] += busy_seconds(url, bodies[turn::TURNS])
    what, against = f"/rank, {CANDIDATES} candidates, Redis, fp32", "BentoML, Feast and DeepCTR-Torch"
    ratios = [
        Ratio(
            f"{what}: p{at}",
            *(float(np.percentile(alone[url], at)) * 1000 for url in alone),
            "ms",
            against,
            TARGET,
            True,
        )
        for at in (50, 99)
    ]
    rates = (requests / seconds for seconds in busy.values())
    return [*ratios, Ratio(f"{what}: {CONNECTIONS} connections", *rates, "requests/s", against, TARGET)]


def measure(peers: Path, requests: int = 2000) -> list[Ratio]:
    if not (peer := next(peers.absolute().glob("lib/*/site-packages/deepctr_torch"), None)):
        raise SystemExit(f"{peers} is no virtual environment with deepctr-torch in it.")
    with tempfile.TemporaryDirectory() as scratch, redis_running(Path(scratch) / "redis") as redis:
        train(workdir := f"{scratch}/workspace", f"store.url={redis.url}")
        return compare(workdir, peer.parent, requests)


def train(workdir: str, *overrides: str, variables: dict[str, str] | None = None) -> None:
    """Runs the whole pipeline, with a BentoML store of its own."""
    (params := Path(f"{workdir}.yaml")).write_text(SETTINGS)
    command = [sys.executable, "-m", "seqrank", "run", "--config", params, "--workdir", workdir]
    variables = os.environ | {"BENTOML_HOME": f"{workdir}-bentoml"} | (variables or {})
    subprocess.run(
        [*command, *(f"--set={each}" for each in overrides)], env=variables, stdout=sys.stderr, check=True
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--check", action="store_true", help=f"exit 1 if a ratio is below {TARGET}")
    options = parser.parse_args()
    print(table(ratios := measure(options.peers, options.requests)))
    return int(options.check and any(each.missed for each in ratios))


if __name__ == "__main__":
    sys.exit(main())
