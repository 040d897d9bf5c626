"""Times each hand-written fast path of ingest against the plain way, on a simulated shop.

python -m benchmarks.ingest_fast_paths [--users 30000] [NAME ...]
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow as pa

from seqrank.components.ingest import ingest
from seqrank.core.config import parse_config
from seqrank.core.config.data import ShopConfig, Source
from seqrank.core.workspace import Workspace
from seqrank.features.data.tables import Events, GlobalTables
from seqrank.ingest.duckdb_session import Session, literal, session
from seqrank.ingest.log import append, time_span
from seqrank.ingest.log.cleaning import FileReadOptions
from seqrank.ingest.log.commit import commit
from seqrank.ingest.log.transaction import LogTransaction
from seqrank.ingest.parsing import posted_values, values
from seqrank.ingest.reading import reader
from seqrank.ingest.simulation.shop import simulate
from seqrank.ingest.sorting import user_shards
from seqrank.ingest.sorting.sort_log import sort_log

DAYS, REPEATS = 30, 2
Plain = AbstractContextManager[Any]
_read_in_parallel = append._read_in_parallel


def _read_one_by_one(transaction: LogTransaction, inputs: Sequence[FileReadOptions]) -> Iterator[Any]:
    state = inputs[0].state
    for options in inputs:
        (result,) = _read_in_parallel(transaction, [replace(options, state=state)])
        state = state.after(result[1])
        yield result


def _events_sorted_by_duckdb(db: Session, users: pa.Table, tables: GlobalTables) -> tuple[Events, Any]:
    names = tables.behaviors[0]
    db.connection.register("kinds", pa.table({"name": names, "kind": pa.array(range(len(names)), "int32")}))
    rows = """
        SELECT i.number AS item, epoch_ms(timestamp) AS time, kind, key, u.number AS user,
            coalesce(dwell, 'nan'::FLOAT) AS dwell, coalesce(value, 'nan')::FLOAT AS value
        FROM events JOIN user_numbers u ON u.id = user_id JOIN item_numbers i ON i.id = item_id
            JOIN kinds ON name = behavior"""
    db.make("numbered", rows)
    by_user, by_time = (
        {name: table[name].to_numpy() for name in table.column_names}
        for table in (db.table(f"FROM numbered ORDER BY {each}time, key") for each in ('"user", ', ""))
    )
    offsets = by_user["user"].searchsorted(range(users.num_rows + 1))
    return Events(
        offsets, *(by_user[name] for name in ("item", "time", "kind", "dwell", "value", "key"))
    ), by_time


def _cases(folder: Path, users: int) -> dict[str, tuple[str, Callable[[], object], Plain]]:
    """Returns, by name, what is timed, the function that does it, and the patch for the plain way."""
    parquet = simulate(ShopConfig(users=users, items=2000, days=DAYS, impressions=False), folder)["events"]
    (days := folder / "days").mkdir()
    with session() as db:
        db.make("events", f"SELECT *, timestamp // 86400000 AS day FROM {literal(parquet)}")
        db.run(f"COPY (SELECT * EXCLUDE (day) FROM events) TO {literal(folder / 'events.csv')}")
        db.run(f"COPY events TO {literal(days)} (FORMAT csv, PARTITION_BY day)")
        print(f"{db.value('SELECT count(*) FROM events'):,} simulated events")
    last_day = shutil.move(max(days.iterdir()), folder / "last")

    def stage(path: Path, workdir: str = "empty") -> Any:
        config = parse_config("", [f"data.events.path={path}"], {"workdir": str(folder / workdir)})
        return ingest(config, folder / "manifest")

    commit(log := Workspace(folder / "log"), manifest := stage(days, "log"))
    times, source = ["2024-01-31T12:00:00Z"], Source()

    def parse_times() -> None:
        for _ in range(100):
            posted_values.usual_time(times[0], source) or posted_values.other_times(times, source, "events")

    return {
        "clean_columns": (
            "ingest of a CSV file",
            lambda: stage(folder / "events.csv"),
            patch.object(reader, "_mark_clean_columns", lambda db, raw: raw),
        ),
        "typed_numbers": (
            "ingest of a Parquet file",
            lambda: stage(parquet),
            patch.object(values, "_needs_no_parsing", lambda column, source: False),
        ),
        "parallel_files": (
            f"ingest of {DAYS - 1} daily files",
            lambda: stage(days),
            patch.object(append, "_read_in_parallel", _read_one_by_one),
        ),
        "span_from_edges": (
            "ingest of one more day",
            lambda: stage(last_day, "log"),
            patch.object(time_span, "EDGE_ROWS", 2**62),
        ),
        "counting_sort": (
            "sorting the log",
            lambda: sort_log(log, manifest),
            patch.object(user_shards, "_events", _events_sorted_by_duckdb),
        ),
        "posted_times": (
            "the times of 100 requests",
            parse_times,
            patch.object(posted_values, "usual_time", lambda spelled, source: None),
        ),
    }


def _best_time(work: Callable[[], object], way: Plain) -> float:
    seconds = []
    with way:
        for _ in range(REPEATS):
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the fast paths to time; all by default")
    parser.add_argument("--users", type=int, default=30_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cases = _cases(Path(folder), arguments.users)
        print("| fast path | figure | seconds | plain | saved |\n|---|---|---|---|---|")
        for name in arguments.names or cases:
            figure, work, plain_way = cases[name]
            fast, plain = _best_time(work, nullcontext()), _best_time(work, plain_way)
            print(f"| {name} | {figure} | {fast:.4f} | {plain:.4f} | {1 - fast / plain:.0%} |")


if __name__ == "__main__":
    main()
