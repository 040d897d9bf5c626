"""Writes recommendations for many users to a file: `seqrank recommend`."""

import uuid
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from seqrank.core import clock, progress
from seqrank.core.config import Config
from seqrank.core.errors import ConflictError, InputError, SeqrankError
from seqrank.core.executor import open_executor
from seqrank.core.gc_tuning import collect_less_often
from seqrank.core.resources import cores
from seqrank.core.schema import OF_USERS, SESSION_PREFIX
from seqrank.core.spreadsheet import escape_formulas
from seqrank.core.storage.folder import atomic_file
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest
from seqrank.ingest.duckdb_session import literal, session, view_log
from seqrank.ingest.parsing.score_requests import read_user_ids
from seqrank.ingest.visitor_links import logged_logins
from seqrank.serving.in_process import LoadedChampion, PreparedRequest

PART_USERS = 250  # are read from the online store in one call
USERS_PER_WORKER = 4000  # a process is started only for this many, since it has to load the model
ROW_GROUP = 200_000
SCHEMA = pa.schema(
    {
        "user_id": pa.string(),
        "rank": pa.int32(),
        "item_id": pa.string(),
        "score": pa.float64(),
        "explored": pa.bool_(),
    }
)
_NOT_FOR_ALL = ("user_id", "session_id", "events", "explain")


class Job(NamedTuple):
    """Tells another process what to load. The id keeps it from reusing what an earlier job loaded."""

    id: str
    workdir: str
    version: str


def recommend(
    config: Config, users: Path | None, request: Mapping[str, Any], out: Path, workers: int | None = None
) -> int:
    """Writes the page that /recommend gives each user for this request, and returns the number of users.

    `users` is a file of ids, or None for every user. The output appears only once it is complete.
    """
    if not out.parent.is_dir() or out.is_dir() or (users and out.resolve() == users.resolve()):
        raise InputError(f"--out {out} must be a file in an existing folder, and not the file of users.")
    if wrong := [name for name in _NOT_FOR_ALL if name in request]:
        raise InputError(f"--request cannot have {wrong[0]}, since it is for all the users.")
    listed = read_user_ids(users, config.data) if users else None
    with progress.task("Loading the champion"):
        champion = LoadedChampion(workspace := Workspace(config.workdir))
        champion.catch_up()
    # The user is a placeholder: each page is made for its own.
    body = {"timestamp": clock.now(), **request, "user_id": "all"}
    prepared = champion.prepare(body)
    user_ids = all_users(workspace, champion) if listed is None else listed
    # Copied, since a slice would take the whole column with it to another process.
    parts = [
        pa.concat_arrays(user_ids[at : at + PART_USERS].chunks) for at in range(0, len(user_ids), PART_USERS)
    ]
    workers = min(workers or cores(), len(user_ids) // USERS_PER_WORKER)
    if config.engine.name == "duckdb" and workers < 2:
        tables = (pages(champion, prepared, part) for part in parts)
    else:
        job = Job(uuid.uuid4().hex, config.workdir, champion.model.version)
        tables = _in_parallel(config, partial(_task, job, body), parts, workers)
    columns = SCHEMA.names if prepared.selection.explore else SCHEMA.names[:-1]
    with closing(tables), progress.task("Recommending", len(user_ids)) as advance, atomic_file(out) as draft:
        schema, waiting = SCHEMA.empty_table().select(columns).schema, list[pa.Table]()
        is_parquet = out.suffix.lower() == ".parquet"
        with (pq.ParquetWriter if is_parquet else _csv_writer)(draft, schema) as writer:
            for number, (part, table) in enumerate(zip(parts, tables, strict=True), 1):
                waiting.append((table if is_parquet else _escaped(table)).select(columns))
                if number == len(parts) or sum(map(len, waiting)) >= ROW_GROUP:
                    writer.write_table(pa.concat_tables(waiting))
                    waiting.clear()
                advance(len(part))
    return len(user_ids)


def all_users(workspace: Workspace, champion: LoadedChampion) -> pa.ChunkedArray:
    """Returns the users in the log or with a live event or link, in order of id. Visitors are left out."""
    with session() as db:
        view_log(db, manifest := workspace.log.load(Manifest) or Manifest(), workspace)
        live = [*champion.live_users, *champion.consumer.links.live_users]
        db.connection.register("live", pa.table({"user_id": pa.array(live, pa.string())}))
        tables = (*OF_USERS, logged_logins(manifest, workspace), "live")
        named = " UNION ALL ".join(f"SELECT user_id FROM {table}" for table in tables)
        return db.table(f"""
            SELECT DISTINCT user_id FROM ({named})
            WHERE NOT starts_with(user_id, {literal(SESSION_PREFIX)}) ORDER BY 1""")[0]


def pages(champion: LoadedChampion, request: PreparedRequest, users: pa.Array) -> pa.Table:
    """Returns a row for each item on these users' pages."""
    user_ids = users.to_pylist()
    rows = [
        (user_id, rank, page.candidates[place], page.scores[place], place in page.explored)
        for user_id, page in zip(user_ids, champion.recommend(request, user_ids), strict=True)
        for rank, place in enumerate(page.chosen, 1)
    ]
    return pa.table([[row[column] for row in rows] for column in range(len(SCHEMA))], schema=SCHEMA)


def _in_parallel(
    config: Config, task: partial[pa.Table], parts: Sequence[pa.Array], workers: int
) -> Generator[pa.Table]:
    """Runs the tasks on Spark or in local processes. Threads would wait for each other's Python code."""
    if config.engine.name == "spark":
        with open_executor(config.engine) as executor:
            yield from executor.map(task, parts)
    else:
        with ProcessPoolExecutor(workers, initializer=collect_less_often) as pool:
            try:
                yield from pool.map(task, parts, buffersize=2 * workers)
            except BrokenExecutor:
                raise SeqrankError("A process was killed, perhaps for memory. Try fewer --workers.") from None


def _task(job: Job, body: Mapping[str, Any], users: pa.Array) -> pa.Table:
    champion = _load(job)
    return pages(champion, champion.prepare(body), users)


@lru_cache(1)
def _load(job: Job) -> LoadedChampion:
    champion = LoadedChampion(Workspace(job.workdir))
    if champion.model.version != job.version:
        raise ConflictError(f"The champion changed from {job.version} meanwhile. Run the command again.")
    return champion


def _csv_writer(path: Path, schema: pa.Schema) -> pyarrow.csv.CSVWriter:
    return pyarrow.csv.CSVWriter(path, schema, write_options=pyarrow.csv.WriteOptions(quoting_header="none"))


def _escaped(table: pa.Table) -> pa.Table:
    for name in ("user_id", "item_id"):
        table = table.set_column(SCHEMA.names.index(name), name, escape_formulas(table[name]))
    return table
