"""A copy of the trained workspace with a service on it, and the simulated days that follow its log."""

import http.client
import json
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from seqrank.components.publish import publish
from seqrank.components.score import score
from seqrank.core.clock import DAY, from_datetime
from seqrank.core.workspace import SavedConfig, Workspace
from seqrank.ingest.simulation.shop import simulate
from seqrank.release.registry import Registry
from seqrank.serving.runtime.heartbeats import running_workers
from seqrank.serving.runtime.worker import Worker
from seqrank.serving.settings import ServiceSettings
from tests.cluster.servers import eventually
from tests.workspaces import make_dataset, tiny_config

ITEMS = [f"i{number}" for number in range(0, 120, 6)]


class Answer(NamedTuple):
    status: int
    body: dict | str
    headers: dict

    @property
    def scores(self):
        assert self.status == 200, self.body
        return {item["item_id"]: item["score"] for item in self.body["items"]}


def send(url, path, body=None, headers=None, method=None):
    """Sends a request on a new connection, so that requests spread over the workers."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        answer = connection.getresponse()
        text = answer.read().decode()
    is_json = answer.headers["content-type"] == "application/json"
    return Answer(answer.status, json.loads(text) if is_json else text, dict(answer.headers))


class Site:
    """v1 is the champion. v2 is another model of the same run, and v3 is a third whose bundle is corrupt."""

    def __init__(self, trained, folder, *overrides, redis=None):
        self.folder, self.redis, self.url = folder, redis, None
        self.overrides = [
            "serving.deadline_ms=60000",
            *([f"store.url={redis.url}"] if redis else []),
            *overrides,
        ]
        shutil.copytree(trained.workdir, folder / "workspace")
        self.workspace = Workspace(folder / "workspace")
        self.registry, self.shop = Registry(self.workspace), trained.data.simulate
        self.days, self.now = (
            self.shop.days,
            from_datetime(pd.Timestamp(self.shop.start)) + self.shop.days * DAY,
        )
        self.acknowledged = {"events": [], "impressions": [], "items": []}
        (run,) = self.workspace.runs.local().glob("[!.]*")
        publish(self.config, run / "manifest", run / "dataset", folder / "published")
        self.registry.update(_add_other_models)
        corrupt = self.registry.fetch(self.registry.read().version("v3").bundle) / "model.onnx"
        corrupt.write_bytes(corrupt.read_bytes()[:-1])

    @property
    def config(self):
        return tiny_config(self.workspace, f"data.simulate.days={self.days}", *self.overrides)

    def worker(self):
        """Returns a worker in this process, without starting its tasks."""
        return Worker(ServiceSettings(str(self.workspace)))

    def tick(self):
        """Advances the simulated clock, and returns the new time."""
        self.now += 1000
        return self.now

    def next_day(self):
        """Its events, impressions and new items as pairs of a table and a row, in time order."""
        start = self.now - self.now % DAY + (DAY if self.now % DAY else 0)
        self.days, self.now = (start - from_datetime(pd.Timestamp(self.shop.start))) // DAY + 1, start + DAY
        paths, rows = simulate(self.shop.model_copy(update={"days": self.days}), self.folder / "shop"), []
        for table, column in (("items", "valid_from"), ("impressions", "timestamp"), ("events", "timestamp")):
            read = pq.read_table(paths[table])
            read = read.set_column(read.column_names.index(column), column, read[column].cast(pa.int64()))
            rows += [(row[column], table, row) for row in read.to_pylist() if (row[column] or 0) >= start]
        return [row[1:] for row in sorted(rows, key=lambda row: row[0])]

    def nightly_load(self):
        """Ingests the shop's files so far and the journal, and publishes features, without training."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        make_dataset(self.config, folder)
        publish(self.config, folder / "manifest", folder / "dataset", folder / "published")

    def post(self, path, body):
        return send(self.url, path, body)

    def record(self, table, *rows):
        """Sends until it is acknowledged, as a client should."""
        eventually(lambda: self.post(f"/{table}", {table: rows}).status == 200)
        self.acknowledged[table] += [row for row in rows if "available" not in row]

    def rank(self, user_id="u7", item_ids=ITEMS, **more):
        return self.post(
            "/rank", {"user_id": user_id, "item_ids": item_ids, "timestamp": self.now + 1, **more}
        )

    def on_every_worker(self, path, body=None):
        """Returns one answer from each worker. The others are paused while a worker takes its connection."""
        workers, answers = eventually(self._processes), []
        for chosen in workers:
            with closing(http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=120)) as line:
                with ExitStack() as paused:
                    for other in set(workers) - {chosen}:
                        other.suspend()
                        paused.callback(other.resume)
                        while other.status() != psutil.STATUS_STOPPED:
                            time.sleep(0.001)
                    line.request("GET", "/status")
                    assert json.load(line.getresponse())["pid"] == chosen.pid
                line.request("POST" if body else "GET", path, body and json.dumps(body))
                answers.append(json.load(line.getresponse()))
        return answers

    def _processes(self):
        beats = self.workers()
        return len(beats) == beats[0].workers and [psutil.Process(beat.pid) for beat in beats]

    def offline(self, requests):
        """What `seqrank score` gives each request, knowing all that was acknowledged."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        rows = [
            {"request_id": number, "item_id": item_id, **ask.get("context", {})}
            | {name: ask[name] for name in ("user_id", "timestamp")}
            for number, ask in enumerate(requests)
            for item_id in ask["item_ids"]
        ]
        tables = {name: rows for name, rows in {"requests": rows, **self.acknowledged}.items() if rows}
        for name, content in tables.items():
            pq.write_table(pa.Table.from_struct_array(pa.array(content)), folder / f"{name}.parquet")
        later = {name: str(folder / f"{name}.parquet") for name in tables if name != "requests"}
        score(self.config, folder / "requests.parquet", folder / "scores.csv", later)
        scores = pd.read_csv(folder / "scores.csv", dtype={"item_id": str})
        return [dict(zip(each.item_id, each.score, strict=True)) for _, each in scores.groupby("request_id")]

    @contextmanager
    def limited(self, *overrides):
        """Changes the running service's limits for a while, as a run would."""
        self._configure(tiny_config(self.workspace, *self.overrides, *overrides))
        try:
            yield
        finally:
            self._configure(self.config)

    def _configure(self, config):
        self.workspace.root.save(SavedConfig(config=config))
        self.await_status(lambda status: status["limits"] == config.serving.model_dump())

    def await_status(self, holds):
        """Waits until `holds` is true of every worker's /status."""
        eventually(lambda: all(map(holds, self.on_every_worker("/status"))))

    def workers(self):
        return running_workers(self.workspace)

    def metric(self, prefix):
        lines = send(self.url, "/metrics").body.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(prefix))


@contextmanager
def under_load(ask, threads=2):
    """Yields a list that keeps growing with what `ask` returns. An error in it fails the test."""
    answers, stop = [], threading.Event()

    def keep_asking():
        while not stop.wait(0.01) and len(answers) < 20_000:
            answers.append(ask())

    with ThreadPoolExecutor(threads) as pool:
        askers = [pool.submit(keep_asking) for _ in range(threads)]
        try:
            yield answers
        finally:
            stop.set()
        for asker in askers:
            asker.result()


def _add_other_models(registry_state):
    champion = registry_state.champion
    for number, model in enumerate(sorted(champion.verdict.candidates.keys() - {champion.model}), 2):
        verdict = champion.verdict.model_copy(update={"challenger": model, "promote": False})
        registry_state.versions.append(champion.model_copy(update={"name": f"v{number}", "verdict": verdict}))
