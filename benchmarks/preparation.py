"""From a raw log to a dataset that is ready to train on, against building padded histories with pandas.

python -m benchmarks.preparation TASK

Each side runs in a process of its own, and is timed after its imports.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.ratios import Ratio, table

HISTORY = 50
LIKE_PANDAS = ("Ingest", "Sorting the log")


class Cost(NamedTuple):
    seconds: float
    processor: float
    peak_mb: float  # of the process, by the end of the step


def cost_of(side: str, *arguments: object) -> dict[str, Cost]:
    """Runs one side in a new process, and returns the cost of each of its steps."""
    command = [sys.executable, "-m", "benchmarks.preparation", side, *map(str, arguments)]
    return {name: Cost(*each) for name, each in json.loads(subprocess.check_output(command)).items()}


def total(steps: dict[str, Cost]) -> Cost:
    seconds, processor, peaks = zip(*steps.values(), strict=True)
    return Cost(sum(seconds), sum(processor), max(peaks))


def profile(steps: dict[str, Cost]) -> str:
    rows = [
        f"| {name} | {each.seconds:.1f} | {each.processor:.1f} | {each.peak_mb:,.0f} |"
        for name, each in steps.items()
    ]
    return "\n".join(["| step | seconds | processor seconds | peak MB so far |", "|---" * 4 + "|", *rows, ""])


def settings_of(task: Path) -> list[str]:
    files = {name: task / f"{name}.csv.gz" for name in ("events", "impressions", "items")}
    return [f"data.{name}.path={file}" for name, file in files.items() if file.exists()]


def warm_up() -> None:
    """Runs a tiny log first, so that Numba's one-time compilation is not timed."""
    with tempfile.TemporaryDirectory() as folder:
        cost_of("seqrank", folder, "data.simulate={users: 200, items: 50, days: 5, impressions: false}")


def measure(task: Path) -> list[Ratio]:
    warm_up()
    with tempfile.TemporaryDirectory() as folder:
        steps = cost_of("seqrank", folder, *settings_of(task))
    print(profile(steps), file=sys.stderr)
    theirs, whole = total(cost_of("pandas", task / "events.csv.gz")), total(steps)
    sorted_ = total({name: steps[name] for name in LIKE_PANDAS})
    against = "padded histories in pandas"
    return [
        Ratio("raw log to training-ready", whole.seconds, theirs.seconds, "s", against, 10, True),
        Ratio("the same, peak memory", whole.peak_mb, theirs.peak_mb, "MB", against, 5, True),
        Ratio("raw log to histories only", sorted_.seconds, theirs.seconds, "s", against, None, True),
    ]


Timer = Callable[[str], AbstractContextManager[None]]


def _seqrank(step: Timer, folder: str, *settings: str) -> None:
    from seqrank.components.features import features
    from seqrank.components.ingest import ingest
    from seqrank.components.validate import validate
    from seqrank.core import progress
    from seqrank.core.config import parse_config

    @contextmanager
    def display(name: str, total: float | None) -> Iterator[progress.Advance]:
        with step(name):
            yield lambda amount: None

    config, out = parse_config("", settings, {"workdir": f"{folder}/workspace"}), Path(folder)
    with step("Ingest"):
        ingest(config, out / "manifest")
    with step("Validate"):
        validate(config, out / "manifest", out / "checks")
    progress.show_with(display)
    features(config, out / "manifest", out / "dataset")


def _pandas(step: Timer, file: str) -> None:
    """Builds each event's last items, behaviours and time gaps with vectorised pandas, and no checks."""
    import numpy as np
    import pandas as pd

    with step("Padded histories"):
        events = pd.read_csv(file, dtype={"user_id": str, "item_id": str, "behavior": "category"})
        events = pd.DataFrame(
            {
                "user": events.user_id.factorize()[0].astype(np.int32),
                "item": events.item_id.factorize()[0].astype(np.int32) + 1,
                "behavior": events.behavior.cat.codes + 1,
                "timestamp": events.timestamp,
            }
        )
        events = events.drop_duplicates().sort_values(["user", "timestamp"], ignore_index=True)
        by_user = events.groupby("user")[["item", "behavior", "timestamp"]]
        items, behaviors, gaps = (
            np.empty((HISTORY, len(events)), kind) for kind in (np.int32, np.int8, np.float32)
        )
        for back in range(HISTORY):
            earlier = by_user.shift(back + 1, fill_value=0)
            items[back], behaviors[back] = earlier["item"], earlier.behavior
            gaps[back] = (events.timestamp - earlier.timestamp).where(earlier["item"] > 0, 0)


def _run_side(side: Callable[..., None], *arguments: str) -> None:
    costs: dict[str, Cost] = {}

    @contextmanager
    def step(name: str) -> Iterator[None]:
        start, used = time.monotonic(), time.process_time()
        yield
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        costs[name] = Cost(time.monotonic() - start, time.process_time() - used, peak)

    side(step, *arguments)
    print(json.dumps(costs))


if __name__ == "__main__":
    if side := {"seqrank": _seqrank, "pandas": _pandas}.get(sys.argv[1]):
        _run_side(side, *sys.argv[2:])
    else:
        print(table(measure(Path(sys.argv[1]))))
