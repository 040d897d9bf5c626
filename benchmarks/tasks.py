"""Reads a task folder, and runs seqrank on it."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from seqrank.components.features import features
from seqrank.components.ingest import ingest
from seqrank.core.config import Config, parse_config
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


def held_out_gauc(task: Path, workdir: Path, model: str, scores: Path) -> float | None:
    """Returns the GAUC on the task's held-out requests: per request with impressions, else per user."""
    later = ("--events", task / "later_events.csv.gz", "--requests", task / "requests.csv.gz")
    seqrank("score", "--workdir", workdir, "--model", model, *later, "--out", scores)
    requests = pd.read_csv(task / "requests.csv.gz")
    groups = requests["request_id" if "impressions" in sources(task) else "user_id"].factorize()[0]
    return group_aucs(groups, requests["label"].to_numpy(), pd.read_csv(scores)["score"].to_numpy()).gauc


def prepared(task: Path, folder: Path, *settings: str) -> tuple[Config, Dataset]:
    """Runs the ingest and features steps on the task's training files."""
    paths = {f"data.{table}.path": str(file) for table, file in sources(task).items()}
    config = parse_config("", settings, paths | {"workdir": str(folder / "workspace")})
    ingest(config, folder / "manifest")
    features(config, folder / "manifest", folder / "dataset")
    return config, Dataset.load(folder / "dataset")
