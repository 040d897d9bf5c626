"""The data steps on a long simulated log, and on Spark.

python -m benchmarks.scale TASK [EVENTS]                30M simulated events, against the task
python -m benchmarks.scale spark TASK [KEY=VALUE ...]   whether two executors write the same files as DuckDB
"""

import sys
import tempfile
from pathlib import Path

import pyarrow as pa

from benchmarks.preparation import Cost, cost_of, profile, settings_of, total, warm_up
from benchmarks.ratios import Ratio, table
from seqrank.core.config.data import ShopConfig
from seqrank.core.workspace.manifest import Manifest
from seqrank.ingest.simulation.shop import simulate

EVENTS, DAYS, ITEMS = 30_000_000, 30, 60_000
EVENTS_A_DAY = 2.25  # of a user of the simulated shop, roughly
MOST_SLOWER, MOST_MB = 1.5, 6000
STORED = {
    "log": "workspace/staging",
    "shards": "dataset/shards",
    "time partitions": "dataset/activity*",
    "windows and parts": "dataset/[wp]*",
    "snapshots and checkpoints": "dataset/kept",
}


def measure(task: Path, events: int = EVENTS) -> list[Ratio]:
    warm_up()
    with tempfile.TemporaryDirectory() as folder:
        theirs, their_rows = _prepared(task.name, Path(folder), settings_of(task))
    with tempfile.TemporaryDirectory() as folder:
        shop = ShopConfig(
            users=round(events / DAYS / EVENTS_A_DAY), items=ITEMS, days=DAYS, impressions=False
        )
        files = [f"data.{name}.path={path}" for name, path in simulate(shop, Path(folder, "shop")).items()]
        ours, rows = _prepared("the simulated shop", Path(folder), files)
    what, each = (
        f"{rows / 1e6:.0f}M simulated events",
        (1e6 * ours.seconds / rows, 1e6 * theirs.seconds / their_rows),
    )
    return [
        Ratio(f"{what}, time per event", *each, "µs", task.name, 1 / MOST_SLOWER, True),
        Ratio(f"{what}, peak memory", ours.peak_mb, MOST_MB, "MB", "the limit", 1, True),
    ]


def _prepared(name: str, folder: Path, settings: list[str]) -> tuple[Cost, int]:
    steps = cost_of("seqrank", folder, *settings)
    rows = sum(part.rows for part in Manifest.load(folder / "manifest").partitions("events"))
    sizes = (
        f"{what} {sum(file.stat().st_size for file in folder.glob(f'{where}/**/*.*')) / 1e6:,.0f}"
        for what, where in STORED.items()
    )
    print(f"{name}, {rows:,} events. MB stored: {', '.join(sizes)}.\n\n{profile(steps)}", file=sys.stderr)
    return total(steps), rows


def on_spark(task: Path, *settings: str) -> str:
    """Compares the local engine with Spark, both with several shards."""
    engines = {"duckdb": [], "spark": ["engine.name=spark", "engine.master=local-cluster[2,1,1024]"]}
    common = [*settings_of(task), *settings]
    with tempfile.TemporaryDirectory() as scratch:
        found = []
        for name, executor in engines.items():
            folder = Path(scratch, name)
            cost_of("seqrank", folder, "engine.shard_rows=25000", *common, *executor)
            files = (file for part in ("manifest", "dataset") for file in (folder / part).rglob("*.*"))
            found.append({file.relative_to(folder): _content(file) for file in files})
    here, there = found
    if differing := sorted(
        str(name) for name in here.keys() | there.keys() if here.get(name) != there.get(name)
    ):
        sys.exit(f"{task.name}: Spark and DuckDB differ in {', '.join(differing)}.")
    shards = {name.parts[2] for name in here if name.parts[1] == "shards"}
    return f"{task.name}: Spark and DuckDB wrote the same {len(here):,} files, in {len(shards)} shards."


def _content(file: Path) -> object:
    """Arrow files that hold the same table can differ in their batches."""
    return pa.ipc.open_file(file.read_bytes()).read_all() if file.suffix == ".arrow" else file.read_bytes()


if __name__ == "__main__":
    if sys.argv[1] == "spark":
        print(on_spark(Path(sys.argv[2]), *sys.argv[3:]))
    else:
        print(table(measure(Path(sys.argv[1]), *map(int, sys.argv[2:]))))
