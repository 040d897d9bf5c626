"""Reads a task folder, and runs seqrank on it."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from seqrank.components.features import features
from seqrank.components.ingest import ingest
from seqrank.core.config import Config, parse_config
from seqrank.core.schema import Table
from seqrank.features.data.arrays import Array
from seqrank.features.offline.dataset import Dataset
from seqrank.scoring.gauc import group_aucs

SEQRANK = (sys.executable, "-m", "seqrank")


def sources(task: Path) -> dict[str, Path]:
    files = {table: task / f"{table}.csv.gz" for table in ("events", "impressions", "items")}
    return {table: file for table, file in files.items() if file.exists()}


def seqrank(*arguments: object) -> str:
    done = subprocess.run([*SEQRANK, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def timed(*arguments: object) -> tuple[float, float]:
    """Returns the wall-clock and processor seconds of a command, its child processes included."""
    start = time.monotonic()
    with subprocess.Popen(
        [*SEQRANK, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        said = process.stderr.read() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(said)
    print(said, file=sys.stderr)
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime


@dataclass(frozen=True)
class Case:
    """One way to score and judge a task's held-out requests."""

    task: Path
    live_impressions: bool = False  # whether earlier held-out requests count as logged impressions
    objective: str | None = None  # a column of outcomes.csv.gz, judged in place of the click

    @property
    def name(self) -> str:
        return self.task.name + (", live impressions" * self.live_impressions) + _suffix(self.objective)

    @property
    def requests(self) -> Path:
        return self.task / "requests.csv.gz"

    @property
    def later(self) -> dict[Table, str]:
        events = self.task / "later_events.csv.gz"
        files: dict[Table, str] = {"events": str(events)} if events.exists() else {}
        return files | ({"impressions": str(self.requests)} if self.live_impressions else {})

    def gauc(self, scores: Array) -> float | None:
        """Returns the GAUC: per request for real slates, and otherwise per user."""
        requests = pd.read_csv(self.requests)
        labels = (
            pd.read_csv(self.task / "outcomes.csv.gz")[self.objective] if self.objective else requests.label
        )
        slates = "impressions" in sources(self.task) and len(requests) > 2 * requests.request_id.nunique()
        groups = requests["request_id" if slates else "user_id"].factorize()[0]
        return group_aucs(groups, labels.to_numpy(), scores).gauc


def _suffix(objective: str | None) -> str:
    return f", {objective}" if objective else ""


def held_out_gauc(case: Case, workdir: Path, model: str, scores: Path) -> float | None:
    options = [f"--{table}={file}" for table, file in case.later.items()]
    options += [f"--objective={case.objective}"] if case.objective else []
    seqrank(
        "score",
        "--workdir",
        workdir,
        "--model",
        model,
        "--requests",
        case.requests,
        *options,
        "--out",
        scores,
    )
    return case.gauc(pd.read_csv(scores)["score"].to_numpy())


def prepared(task: Path, folder: Path, *settings: str) -> tuple[Config, Dataset]:
    """Runs the ingest and features steps on the task's training files."""
    paths = {f"data.{table}.path": str(file) for table, file in sources(task).items()}
    config = parse_config("", settings, paths | {"workdir": str(folder / "workspace")})
    ingest(config, folder / "manifest")
    features(config, folder / "manifest", folder / "dataset")
    return config, Dataset.load(folder / "dataset")
