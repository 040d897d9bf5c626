"""Feeds a task's log to seqrank one day at a time.

python -m benchmarks.daily replay TASK [KEY=VALUE ...] ten days, with a bad day, a repeated file and a kill
python -m benchmarks.daily cost TASK [KEY=VALUE ...] a full run on all but the last day, then that day
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from feast import FeatureStore

from benchmarks.tasks import SEQRANK, Case, held_out_gauc, seqrank, sources, timed
from seqrank.core.clock import DAY
from seqrank.core.schema import event_key

DAYS, BAD, REPEATED, KILLED = 10, 4, 6, 8


def read_events(task: Path) -> pd.DataFrame:
    return pd.read_csv(task / "events.csv.gz", dtype={"user_id": str, "item_id": str})


def command(task: Path, folder: Path, events: Path, settings: list[str]) -> list[str]:
    (folder / "params.yaml").touch()
    files = sources(task) | {
        "events": events,
        "config": folder / "params.yaml",
        "workdir": folder / "workspace",
    }
    return [
        "run",
        *(f"--{name}={path}" for name, path in files.items()),
        *(f"--set={each}" for each in settings),
    ]


def listing(folder: Path) -> dict:
    return json.loads(seqrank("models", "--json", "--workdir", folder / "workspace"))


def replay(task: Path, folder: Path, settings: list[str]) -> None:
    events, file = read_events(task), folder / "today.csv"
    day = np.maximum(events.timestamp // DAY - events.timestamp.max() // DAY + DAYS, 1)
    run = [*SEQRANK, *command(task, folder, file, settings)]

    def deliver(what: str, rows: pd.DataFrame, code: int = 0, versions: int = 1) -> None:
        before = listing(folder) if (folder / "workspace").exists() else {"versions": [], "champion": None}
        rows.to_csv(file, index=False)
        done, after = subprocess.run(run, capture_output=True, text=True), listing(folder)
        assert done.returncode == code, done.stderr
        assert len(after["versions"]) == len(before["versions"]) + versions
        last = after["versions"][-1]
        if versions:
            assert last["against"] == before["champion"]
        assert after["champion"] == (last["version"] if versions and last["promote"] else before["champion"])
        said = (
            last["reason"]
            if versions
            else done.stderr[done.stderr.find("Error") :][:150]
            if code
            else "no change"
        )
        print(f"{what}: exit {code}, champion {after['champion']}. {said}", flush=True)

    for number in range(1, DAYS + 1):
        today = events[day == number]
        if number == BAD:
            deliver("a tenth of the next day", today.sample(frac=0.1, random_state=0), code=2, versions=0)
        if number == KILLED:
            today.to_csv(file, index=False)
            with subprocess.Popen(run, stderr=subprocess.PIPE, text=True) as doomed:
                said = next(line for line in doomed.stderr or () if "Publishing" in line)
                doomed.kill()
            print(f"killed after {said.strip()!r}")
        deliver(f"day {number}", today)
        if number == REPEATED:
            deliver("the same file again", today, versions=0)
    check_store(events, folder / "workspace")


def check_store(events: pd.DataFrame, workspace: Path) -> None:
    """Compares every user's history in Feast with one that is computed here from the task's file."""
    events = events.drop_duplicates(["user_id", "item_id", "behavior", "timestamp"])
    keys = map(event_key, events.user_id, events.item_id, events.behavior, events.timestamp, strict=False)
    newest = events.assign(key=list(keys)).sort_values(["timestamp", "key"]).groupby("user_id").tail(50)
    expected = newest.groupby("user_id").item_id.agg(list)
    store = FeatureStore(str(workspace / "feast"))
    view = next(view.name for view in store.list_feature_views() if view.name.startswith("history"))
    found = store.get_online_features([f"{view}:item_ids"], [{"user_id": user} for user in expected.index])
    assert found.to_dict()["item_ids"] == expected.tolist()
    print(f"The store holds the right history for all {len(expected):,} users.")


def cost(task: Path, folder: Path, settings: list[str]) -> None:
    events = read_events(task)
    last_day = events.timestamp > events.timestamp.max() - DAY
    events[~last_day].to_csv(folder / "before.csv", index=False)
    events[last_day].to_csv(folder / "day.csv", index=False)
    print("| run | events read | seconds | processor seconds | challenger | GAUC |\n" + "|---" * 6 + "|")
    for name, file, rows in (
        ("all but the last day", folder / "before.csv", (~last_day).sum()),
        ("adding the last day", folder / "day.csv", last_day.sum()),
    ):
        seconds, used = timed(*command(task, folder, file, settings))
        model = json.loads(seqrank("status", "--json", "--workdir", folder / "workspace"))["last_verdict"][
            "model"
        ]
        gauc = (
            ""
            if file.stem == "before"
            else f"{held_out_gauc(Case(task), folder / 'workspace', model, folder / 'scores.csv'):.4f}"
        )
        print(f"| {name} | {rows:,} | {seconds:.0f} | {used:.0f} | {model} | {gauc} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"replay": replay, "cost": cost}[sys.argv[1]](Path(sys.argv[2]), Path(scratch), sys.argv[3:])
