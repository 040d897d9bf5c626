"""/rank over HTTP on Redis, with 200 candidates, against the obvious glue. The data is the simulated shop.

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
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from seqrank.core.config import parse_config
from seqrank.pipelines.local import run_pipeline
from seqrank.serving.launch import LOOPBACK, running
from tests.cluster.servers import eventually, free_ports
from tests.servers import redis_running

USERS, ITEMS, CANDIDATES, CONNECTIONS, TARGET = 2000, 3000, 200, 4, 5
# Long enough for most histories to be full.
SETTINGS = f"""
data: {{simulate: {{users: {USERS}, items: {ITEMS}, days: 40}}}}
features: {{snapshots: 2}}
requests: {{max_training: 20000}}
train: {{models: [din], epochs: 1}}
"""


def latencies(url: str, bodies: list[bytes]) -> list[float]:
    """One after another, on one connection."""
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


def measure(url: str, bodies: list[bytes]) -> np.ndarray:
    """p50 and p99 in ms, and requests a second."""
    latencies(url, bodies[: len(bodies) // 10])
    p50, p99 = np.percentile(latencies(url, bodies), [50, 99]) * 1000
    started = time.perf_counter()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(lambda first: latencies(url, bodies[first::CONNECTIONS]), range(CONNECTIONS)))
    return np.array([p50, p99, len(bodies) / (time.perf_counter() - started)])


@contextmanager
def glue(workdir: str, packages: Path) -> Iterator[str]:
    (port,) = free_ports(1)
    command = [
        "-m",
        "bentoml",
        "serve",
        "benchmarks.serving_glue:Glue",
        "--host",
        LOOPBACK,
        "--port",
        str(port),
    ]
    variables = {"SEQRANK_WORKDIR": workdir, "PEER_PACKAGES": str(packages), "OMP_NUM_THREADS": "1"}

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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--check", action="store_true", help=f"exit 1 if a ratio is below {TARGET}")
    options = parser.parse_args()
    if not (peer := next(options.peers.absolute().glob("lib/*/site-packages/deepctr_torch"), None)):
        parser.error(f"{options.peers} is no virtual environment with deepctr-torch in it.")
    random = np.random.default_rng(0)
    asks = (
        {"user_id": f"u{user}", "item_ids": [f"i{each}" for each in random.choice(ITEMS, CANDIDATES, False)]}
        for user in random.integers(USERS, size=options.requests)
    )
    bodies = [json.dumps(ask).encode() for ask in asks]
    with tempfile.TemporaryDirectory() as scratch, redis_running(scratch) as redis:
        os.environ |= {"BENTOML_HOME": f"{scratch}/bentoml", "SEQRANK_REDIS_URL": redis.url}
        run_pipeline(config := parse_config(SETTINGS, values={"workdir": f"{scratch}/workspace"}))
        with running(config.workdir) as url:
            ours = measure(url, bodies)
        with glue(config.workdir, peer.parent) as url:
            theirs = measure(url, bodies)
    ratios = (theirs / ours) ** [1, 1, -1]
    print(f"| simulated shop, fp32 | p50 ms | p99 ms | requests/s, {CONNECTIONS} connections |")
    print("|---|---|---|---|")
    for name, figures in (("seqrank", ours), ("glue", theirs), ("ratio", ratios)):
        print(f"| {name} |", " | ".join(f"{figure:.1f}" for figure in figures), "|")
    return int(options.check and ratios.min() < TARGET)


if __name__ == "__main__":
    sys.exit(main())
