"""Replays a task's later events and requests through a running service, against `seqrank score`.

    python -m benchmarks.serving_replay TASK WORKDIR [--requests 2000] [--workers 2]

TASK holds requests.csv.gz and later_events.csv.gz. WORKDIR is a local workspace trained on the task. Its
journal takes the events, so use one made for the purpose. Exits 1 if a score differs by more than 1e-5.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from seqrank.components.score import score
from seqrank.core.workspace import Workspace
from seqrank.serving.deployment.launch import call, running

TOLERANCE = 1e-5
FIXED = ["request_id", "user_id", "item_id", "timestamp", "label"]


def read(path: Path) -> pd.DataFrame:
    """As text, with `moment` to order it by."""
    rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    numbers = pd.to_numeric(rows.timestamp, errors="coerce")
    moment = numbers if numbers.notna().all() else pd.to_datetime(rows.timestamp, format="ISO8601", utc=True)
    return rows.assign(moment=moment).sort_values("moment", kind="stable", ignore_index=True)


def replay(url: str, requests: pd.DataFrame, events: pd.DataFrame) -> np.ndarray:
    """Each call opens a connection of its own, so that they spread over the workers."""
    scores, sent = np.full(len(requests), np.nan), 0
    context = [name for name in requests.columns if name not in (*FIXED, "moment")]
    for (moment, *_), rows in requests.groupby(["moment", "user_id", *context]):
        while sent < (earlier := events.moment.searchsorted(moment)):
            batch = (
                events[sent : (sent := min(earlier, sent + 500))].drop(columns="moment").to_dict("records")
            )
            stated = [{name: value for name, value in row.items() if value} for row in batch]
            dwelt = [row | {"dwell": float(row["dwell"])} if "dwell" in row else row for row in stated]
            call(f"{url}/events", {"events": dwelt})
        first = rows.iloc[0]
        ask = {"user_id": first.user_id, "timestamp": first.timestamp, "context": first[context].to_dict()}
        answer = call(f"{url}/rank", ask | {"item_ids": list(rows.item_id)})
        if not answer["degraded"]:
            scores[rows.index] = rows.item_id.map(
                {item["item_id"]: item["score"] for item in answer["items"]}
            )
    print(f"{requests.request_id.nunique():,} requests, {len(requests):,} scores, {sent:,} live events")
    return scores


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", type=Path)
    parser.add_argument("workdir")
    parser.add_argument("--requests", type=int, default=2000, help="how many of the earliest to replay")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    later, requests = options.task / "later_events.csv.gz", read(options.task / "requests.csv.gz")
    requests = requests[requests.request_id.isin(requests.request_id.unique()[: options.requests])]
    requests = requests.reset_index(drop=True)
    with tempfile.TemporaryDirectory() as scratch:
        asked, out = Path(scratch, "requests.csv"), Path(scratch, "scores.csv")
        requests.drop(columns="moment").to_csv(asked, index=False)
        score(Workspace(options.workdir).config(), asked, out, {"events": str(later)})
        offline = pd.read_csv(out).score.to_numpy()
    with running(options.workdir, options.workers) as url:
        gaps = np.abs(replay(url, requests, read(later)) - offline)
    print(f"largest difference {np.nanmax(gaps):.2g}; {np.isnan(gaps).sum()} scores were degraded")
    return int(not gaps.max() <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
