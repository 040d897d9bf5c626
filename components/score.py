"""Scores a file of requests: `seqrank score`. Each request sees only the events before its own time."""

import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqrank.core import progress
from seqrank.core.clock import MAX_TIME, MIN_TIME
from seqrank.core.config import Config
from seqrank.core.config.data import DataConfig
from seqrank.core.errors import InputError
from seqrank.core.executor import Executor
from seqrank.core.schema import TABLES, Table
from seqrank.core.spreadsheet import escape_formulas
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import require_published
from seqrank.core.workspace.manifest import Manifest
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Requests, Timeline
from seqrank.features.offline.replay import Replay, SnapshotIndex
from seqrank.features.offline.sorted_log import STREAMS, SortedLog
from seqrank.features.online.item_snapshot import load_state
from seqrank.features.online.stream_bootstrap import load_bootstrap
from seqrank.ingest.log.staging import stage
from seqrank.ingest.parsing.score_requests import read_requests
from seqrank.ingest.sorting.sort_log import sort_log
from seqrank.release.registry import Registry
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.objectives import Blend, weights_for

MAX_CANDIDATES = 2000  # in one request to the model
# When similarity snapshots are taken for requests inside the log: these fractions of its span before its end.
SNAPSHOT_FRACTIONS = (7 / 8, 3 / 4, 1 / 2, 1 / 4, 1 / 8, 1 / 32, 1 / 128)


@dataclass(frozen=True)
class ScoreJob:
    bundle: Bundle
    replay: Replay
    rows: pa.Table  # as the file has them
    requests: Requests
    order: Array  # the row of each of the requests' candidates


def score(
    config: Config,
    requests: Path,
    out: Path,
    later: dict[Table, str],
    model: str | None = None,
    objective: Blend = None,
) -> int:
    """Writes a score for each row of `requests`, in its order, and returns how many."""
    if not out.parent.is_dir() or out.is_dir() or out.resolve() == requests.resolve():
        raise InputError(f"--out {out} must be a file in an existing folder, and not the requests file.")
    job = prepare(config, requests, later, model, objective)
    scores, done = np.empty(len(job.order)), 0
    with progress.task("Scoring", len(job.requests)) as advance:
        for batch in job.replay.batches(job.requests):
            scores[job.order[done : (done := done + int(batch.sizes.sum()))]] = job.bundle.score(
                batch, objective
            )
            advance(len(batch))
    ids = {name: job.rows[name] for name in ("request_id", "item_id")}
    if out.suffix.lower() == ".parquet":
        pq.write_table(pa.table(ids | {"score": scores}), out)
    else:
        texts = {name: escape_formulas(column) for name, column in ids.items()}
        duckdb.from_arrow(pa.table(texts | {"score": scores})).write_csv(str(out))
    return len(scores)


def prepare(
    config: Config, requests: Path, later: dict[Table, str], model: str | None, objective: Blend = None
) -> ScoreJob:
    """Loads the bundle and these requests' features. `later` files are staged outside the workspace."""
    workspace = Workspace(config.workdir)
    bundle = Bundle(Registry(workspace).fetch(Registry(workspace).read().bundle_of(model)))
    contract, manifest = bundle.card.contract, workspace.log.load(Manifest) or Manifest()
    if objective is not None:
        weights_for(contract, objective)  # refuses an unknown one before the log is read
    state = load_state(workspace, contract.state)
    rows = read_requests(requests, config.data, manifest)
    with tempfile.TemporaryDirectory(prefix="seqrank-") as folder, progress.task("Reading the log"):
        scratch = Workspace(folder)
        if later:
            manifest = stage(_only(config.data, later), manifest, workspace, scratch)
        log = sort_log(workspace, manifest, scratch, state.items.ids, executor := Executor(config.engine))
        log = _on_the_published_clock(log, workspace)
        since = int(rows["timestamp"].to_numpy().min(initial=MAX_TIME))
        timeline = log.timeline_of(rows["user_id"], since, contract)

    # A request inside the log must not read the served snapshot, which includes events after the request.
    # The cuts depend only on the published log, so neither `later` nor other requests change a score.
    served, start, spec = state.similarity, int(state.activity.first[0]), contract.state.similarity
    cuts = np.unique(
        [
            MIN_TIME,
            *(served.cut - int((served.cut - start) * back) for back in SNAPSHOT_FRACTIONS),
            served.cut,
        ]
    )
    snapshot_index = SnapshotIndex(
        cuts, cache(lambda cut: served if cut == served.cut else log.similarity(cut, spec))
    )
    if needed := sorted(
        {*np.unique(snapshot_index.at(rows["timestamp"].to_numpy())).tolist()} - {served.cut}
    ):
        with progress.task("Similarity snapshots", len(needed)) as advance:
            for _ in log.keep_snapshots(executor, needed, spec):
                advance(1)
    replay = Replay(log, timeline, contract, bundle.vocabulary, snapshot_index)
    return ScoreJob(bundle, replay, rows, *_grouped(rows, timeline))


def _on_the_published_clock(log: SortedLog, workspace: Workspace) -> SortedLog:
    """Starts the log's clocks from the published ones, so later rows advance them as in the service."""
    published = require_published(workspace)
    bootstrap = load_bootstrap((workspace.features / published.bootstrap).local(), published.watermark)[1]
    tails = dict(zip(STREAMS, (bootstrap.activity, bootstrap.exposures), strict=True))
    clocks, quorums = (
        {name: getattr(tail, key) for name, tail in tails.items()} for key in ("clock", "quorum")
    )
    return replace(log, extent=log.extent.model_copy(update={"clocks": clocks, "quorums": quorums}))


def _only(data: DataConfig, paths: dict[Table, str]) -> DataConfig:
    """Returns the data config with these files as its only sources."""
    sources: dict[str, object] = {
        table: getattr(data, table).model_copy(update={"path": paths.get(table)}) for table in TABLES
    }
    return data.model_copy(update={**sources, "simulate": None})


def _grouped(rows: pa.Table, timeline: Timeline) -> tuple[Requests, Array]:
    """Groups rows of the same user and time into requests. Also returns each candidate's row number."""
    user, item = timeline.users.numbers(rows["user_id"]), timeline.items.numbers(rows["item_id"])
    time = rows["timestamp"].to_numpy()
    order = np.lexsort((user, time))
    user, time = user[order], time[order]
    # Very long lists are split, since memory grows with candidates times history.
    boundary = np.arange(len(user)) % MAX_CANDIDATES == 0
    boundary[1:] |= (user[1:] != user[:-1]) | (time[1:] != time[:-1])
    starts = np.flatnonzero(boundary)
    context = rows.drop_columns(["request_id", "user_id", "item_id", "timestamp"]).take(order)
    sizes = np.diff(starts, append=len(order))
    return Requests.unlabelled(user[starts], time[starts], sizes, item[order], context), order
