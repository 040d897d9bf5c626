"""The fast paths of ingest, on a simulated shop."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks.fast_paths import plain
from benchmarks.fast_paths.comparison import Comparison, everywhere
from benchmarks.ratios import Ratio
from seqrank.components.ingest import ingest
from seqrank.core.config import parse_config
from seqrank.core.config.data import ShopConfig, Source
from seqrank.core.workspace import Workspace
from seqrank.features.data import arrays
from seqrank.features.data.tables import Events, GlobalTables
from seqrank.ingest.duckdb_session import Session, literal, session
from seqrank.ingest.log import append, time_span
from seqrank.ingest.log.cleaning import FileReadOptions
from seqrank.ingest.log.commit import commit
from seqrank.ingest.log.transaction import LogTransaction
from seqrank.ingest.parsing import posted_values
from seqrank.ingest.parsing.cells import values
from seqrank.ingest.reading import reader
from seqrank.ingest.simulation.shop import simulate
from seqrank.ingest.sorting import user_shards
from seqrank.ingest.sorting.sort_log import sort_log

DAYS = 30
_read_in_parallel = append._read_in_parallel


def _read_one_by_one(transaction: LogTransaction, inputs: Sequence[FileReadOptions]) -> Iterator[Any]:
    state = inputs[0].state
    for options in inputs:
        (result,) = _read_in_parallel(transaction, [replace(options, state=state)])
        state = state.after(result[1])
        yield result


def _events_sorted_by_duckdb(
    db: Session, users: pa.Table, tables: GlobalTables, late: bool, linked: bool
) -> tuple[Events, Any]:
    assert not (late or linked), "the simulated shop has no late rows and no links"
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
    columns = (by_user[name] for name in ("item", "time", "kind", "dwell", "value", "key"))
    return Events(offsets, *columns), by_time


def ingest_step(comparison: Comparison) -> list[Ratio]:
    (folder := comparison.folder / "ingest").mkdir()
    shop = ShopConfig(users=comparison.users, items=2000, days=DAYS, impressions=False)
    parquet = simulate(shop, folder)["events"]
    (days := folder / "days").mkdir()
    with session() as db:
        db.make("events", f"SELECT *, timestamp // 86400000 AS day FROM {literal(parquet)}")
        db.run(f"COPY (SELECT * EXCLUDE (day) FROM events) TO {literal(folder / 'events.csv')}")
        db.run(f"COPY events TO {literal(days)} (FORMAT csv, PARTITION_BY day)")
        print(f"{db.value('SELECT count(*) FROM events'):,} simulated events", file=sys.stderr)
    last_day = shutil.move(max(days.iterdir()), folder / "last")

    def stage(path: Path, workdir: str = "empty") -> Any:
        config = parse_config("", [f"data.events.path={path}"], {"workdir": str(folder / workdir)})
        return ingest(config, folder / "manifest")

    commit(log := Workspace(folder / "log"), manifest := stage(days, "log"))
    sorts = [*everywhere(arrays.grouped, plain.grouped), *everywhere(arrays.ordered, plain.ordered)]
    times, source = ["2024-01-31T12:00:00Z"], Source()

    def parse_times() -> None:
        for _ in range(100):
            posted_values.usual_time(times[0], source) or posted_values.other_times(times, source, "events")

    return [
        *comparison.compare_times(
            "ingest of a CSV file",
            partial(stage, folder / "events.csv"),
            {
                "clean columns": (
                    "cleaning every column",
                    [(reader, "_mark_clean_columns", lambda db, raw: raw)],
                )
            },
        ),
        *comparison.compare_times(
            "ingest of a Parquet file",
            partial(stage, parquet),
            {"typed numbers": ("parsing them as text", [(values, "_needs_no_parsing", lambda *_: False)])},
        ),
        *comparison.compare_times(
            f"ingest of {DAYS - 1} daily files",
            partial(stage, days),
            {"parallel files": ("one at a time", [(append, "_read_in_parallel", _read_one_by_one)])},
        ),
        *comparison.compare_times(
            "ingest of one more day",
            partial(stage, last_day, "log"),
            {"span from the log's ends": ("reading every row", [(time_span, "EDGE_ROWS", 2**62)])},
        ),
        *comparison.compare_times(
            "sorting the log",
            partial(sort_log, log, manifest),
            {
                "sorting kernels": ("np.argsort and np.lexsort", sorts),
                "sorting in arrays": (
                    "DuckDB's ORDER BY",
                    [(user_shards, "_events", _events_sorted_by_duckdb)],
                ),
            },
        ),
        *comparison.compare_times(
            "parsing the times of 100 requests",
            parse_times,
            {"usual times in Python": ("DuckDB", [(posted_values, "usual_time", lambda *_: None)])},
        ),
    ]
