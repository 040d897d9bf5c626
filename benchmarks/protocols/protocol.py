"""What the protocols share: reading a public set, then training and scoring through the command line."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from seqrank.core.config.data import DataConfig
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest
from seqrank.ingest.duckdb_session import Session, literal, session, view_log
from seqrank.ingest.log.staging import stage
from seqrank.scoring.gauc import group_aucs

# Reads the view `events`. Makes the tables `history`, `shown`, `later` and `requests`.
Split = Callable[[Session, int], None]


def main(description: str, split: Split, preset: str) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", required=True, help="the ratings or reviews, as published")
    parser.add_argument("--items", required=True, help="the movies or the metadata, as published")
    parser.add_argument(
        "--out", required=True, type=Path, help="a new folder for the files and the workspace"
    )
    parser.add_argument("--preset", default=preset, help="empty for files in seqrank's own columns")
    parser.add_argument("--model", default="din")
    parser.add_argument("--seed", default=0, type=int)
    parser.add_argument("--set", action="append", default=[], help="passed on to `seqrank run`")
    given = parser.parse_args()
    if given.out.exists():
        parser.error(f"{given.out} already exists")

    data = DataConfig.model_validate(
        {"preset": given.preset or None, "events": given.events, "items": given.items}
    )
    convert(data, split, given.seed, given.out)
    settings = [f"train.models=[{given.model}]", f"seed={given.seed}", *given.set]
    files = ["--events=history.parquet", "--impressions=shown.parquet", "--items=items.parquet"]
    _seqrank(given.out, "run", *files, *(f"--set={each}" for each in settings))
    files = ["--events=later.parquet", "--requests=requests.parquet", "--out=scores.csv"]
    _seqrank(given.out, "score", *files, f"--model={given.model}")
    print(f"{given.model}: GAUC {gauc(given.out):.4f} under the paper's protocol")


def convert(data: DataConfig, split: Split, seed: int, out: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, session() as db:
        workspace = Workspace(folder)
        view_log(db, stage(data, Manifest(), workspace, workspace), workspace)
        split(db, seed)
        out.mkdir(parents=True)
        for table in ("history", "shown", "items", "later", "requests"):
            db.run(f"COPY (FROM {table} ORDER BY ALL) TO {literal(out / f'{table}.parquet')}")


def gauc(out: Path) -> float | None:
    with session() as db:
        user, label, score = (
            db.run(f"""
            SELECT dense_rank() OVER (ORDER BY user_id), label, score
            FROM read_parquet({literal(out / "requests.parquet")})
            POSITIONAL JOIN (SELECT score FROM read_csv({literal(out / "scores.csv")}))""")
            .fetchnumpy()
            .values()
        )
    return group_aucs(user, label, score).gauc


def _seqrank(folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "seqrank", *arguments, "--workdir=workspace"]
    if code := subprocess.run(command, cwd=folder).returncode:
        sys.exit(code)
