"""Times publishing, the smoke test, `score` and each endpoint, and weighs a worker, on two simulated shops.

    python -m benchmarks.serving_endpoints [--users 150000] [--items 200000] [--keep FOLDER]

The store is SQLite. Endpoints get one connection, and their figure is the median. `score` is the command,
with its start-up; publishing and the smoke test are the steps, with their libraries loaded.
"""

import argparse
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.serving import train
from seqrank.components.publish import publish
from seqrank.core.clock import DAY
from seqrank.core.config import Config, parse_config
from seqrank.core.gc_tuning import collect_less_often
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import require_published
from seqrank.features.online.item_snapshot import load_state
from seqrank.release.registry import Registry
from seqrank.scoring.model_card import ModelCard
from seqrank.serving.deployment.launch import call, running
from seqrank.serving.deployment.smoke_test import run_smoke_test
from tests.workspaces import make_dataset

DAYS = 5
Figures = Iterator[tuple[str, float]]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def steps(config: Config, bundle: Path, folder: Path) -> Figures:
    workspace = Workspace(config.workdir)
    run = next(workspace.runs.local().glob("[!.]*"))
    for name in ("feast", "features"):
        workspace.root.remove(name)
    yield "first publishing, s", seconds(partial(publish, config, run / "manifest", run / "dataset", folder))
    longer = parse_config(config.model_dump_json(), [f"data.simulate.days={DAYS + 1}"])
    make_dataset(longer, folder)
    yield (
        "publishing a day, s",
        seconds(partial(publish, longer, folder / "manifest", folder / "dataset", folder)),
    )
    yield "the smoke test, s", seconds(partial(run_smoke_test, config, bundle))


def scores(config: Config, folder: Path) -> Figures:
    shop, end = config.data.simulate, require_published(Workspace(config.workdir)).watermark
    random, asked = np.random.default_rng(0), folder / "requests.csv"
    command = [sys.executable, "-m", "seqrank", "score", "--workdir", config.workdir, "--requests", asked]
    for requests, place, start in (
        (10, "after", end),
        (10_000, "after", end),
        (10_000, "across", end - DAYS * DAY),
    ):
        rows = pd.DataFrame({"user_id": random.integers(shop.users, size=requests)}).map("u{}".format)
        rows = rows.assign(timestamp=start + 1 + random.integers(DAYS * DAY, size=requests)).loc[
            rows.index.repeat(10)
        ]
        rows["item_id"] = [f"i{each}" for each in random.integers(shop.items, size=len(rows))]
        rows.to_csv(asked, index_label="request_id")
        run = partial(
            subprocess.run, [*command, "--out", folder / "scores.csv"], stdout=sys.stderr, check=True
        )
        yield f"`score`, {requests:,} requests of 10 {place} the log, s", seconds(run)


def endpoints(config: Config) -> Figures:
    shop, random = config.data.simulate, np.random.default_rng(0)
    clock = count(require_published(Workspace(config.workdir)).watermark + 1)

    def row() -> dict:
        user, item = random.integers([shop.users, shop.items])
        return {"user_id": f"u{user}", "item_id": f"i{item}", "timestamp": next(clock)}

    def body(path: str, size: int) -> dict:
        rows = [row() for _ in range(size)]
        asked = {"user_id": rows[0]["user_id"], "timestamp": next(clock)}
        if path == "rank":
            return asked | {"item_ids": [each["item_id"] for each in rows]}
        if path == "items":
            rows = [{"item_id": f"new{each['timestamp']}", "price": 9.5, "brand": "b1"} for each in rows]
        return asked | {"top_k": size} if path == "recommend" else {path: rows}

    def post(path: str, data: str) -> None:
        line.request("POST", f"/{path}", data)
        if b'"error"' in (answer := line.getresponse().read()) or b'"degraded":true' in answer:
            raise RuntimeError(answer[:200])

    started = time.perf_counter()
    with running(config.workdir) as url, closing(http.client.HTTPConnection(url[7:], timeout=60)) as line:
        yield "starting the service, s", time.perf_counter() - started
        worker = psutil.Process(call(f"{url}/status")["pid"])
        for path in ("rank", "recommend", "events", "impressions", "items"):
            for size, repeats in ((10, 100), (1000, 5)):
                times, following = [], []
                for _ in range(repeats):
                    times.append(seconds(partial(post, path, json.dumps(body(path, size)))))
                    following.append(seconds(partial(post, "rank", json.dumps(body("rank", 10)))))
                yield f"`/{path}`, {size:,} rows, ms", np.median(times) * 1000
                if size > 10 and path not in ("rank", "recommend"):
                    yield f"the `/rank` that takes in those {path}, ms", np.median(following) * 1000
            if path in ("recommend", "items"):
                own = worker.memory_info().rss - worker.memory_info().shared
                yield (
                    f"a worker's own memory, after the {'writes' if path == 'items' else 'reads'}, MB",
                    own / 1e6,
                )


def figures(users: int, items: int, folder: Path) -> Figures:
    shop = json.dumps({"users": users, "items": items, "days": DAYS, "impressions": False})
    folder.mkdir(parents=True)
    train(str(folder / "workspace"), f"data.simulate={shop}", "serving.deadline_ms=10000")
    workspace = Workspace(folder / "workspace")
    config, registry = workspace.config(), Registry(workspace)
    bundle = registry.fetch(registry.read().bundle_of(None))
    contract = ModelCard.load(bundle).contract
    yield from steps(config, bundle, folder)
    state = load_state(workspace, contract.state)
    yield from [
        ("events", state.activity.counts[0].max()),
        ("items", len(state.items)),
        ("items with an embedding", contract.items),
    ]
    yield from scores(config, folder)
    yield from endpoints(config)
    mapped = workspace.features.local().glob("state-*/*")
    yield "item state, mapped once for all workers, MB", sum(each.stat().st_size for each in mapped) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--users", type=int, default=150_000)
    parser.add_argument("--items", type=int, default=200_000)
    parser.add_argument("--keep", type=Path, help="a new folder to leave the workspaces in")
    options = parser.parse_args()
    collect_less_often()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BENTOML_HOME"], folder = scratch, options.keep or Path(scratch)
        small = dict(figures(2000, 3000, folder / "small"))
        large = dict(figures(options.users, options.items, folder / "large"))
    print("| simulated shop | small | large |\n|---|---|---|")
    for name in small:
        print(
            f"| {name} |",
            " | ".join(f"{each[name]:,.{int(each[name] < 100)}f}" for each in (small, large)),
            "|",
        )
    for name in (name for name in small if name.endswith("MB")):
        slope = (large[name] - small[name]) / (large["items"] - small["items"]) * 1e6
        print(f"| {name}: for each million items more, extrapolated | | {slope:,.0f} |")


if __name__ == "__main__":
    main()
