"""`seqrank forget`: the id is nowhere afterwards, and nothing brings it back."""

import shutil
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from seqrank.cli.main import app
from seqrank.components import forget as component
from seqrank.core.errors import ConflictError, InputError
from seqrank.core.journal.factory import journal_of
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.erased_users import read_erasures, record_erasures
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.core.workspace.run_folders import runs_folder
from seqrank.feature_repo.publishing import publisher
from seqrank.feature_repo.publishing.push_recent import push_events
from seqrank.release.registry import Registry
from seqrank.serving.deployment.launch import call, running
from seqrank.serving.runtime.heartbeats import await_replicas
from tests.cluster.servers import eventually
from tests.feature_repo.logs import START, Log, random_events
from tests.feature_repo.publishing.test_push_recent import event
from tests.servers import redis_server  # noqa: F401
from tests.workspaces import HOUR, clubs_log, log_config, run_in_process

GONE, KEPT = "erased-5f0c91d2", "kept-77ab03e4"


def holding(folder, user_id):
    """The files with the id in their bytes, or in Parquet once decoded."""

    def content(file):
        decoded = str(pq.read_table(file).to_pydict()).encode() if file.suffix == ".parquet" else b""
        return str(file).encode() + file.read_bytes() + decoded

    return [file for file in folder.rglob("*") if file.is_file() and user_id.encode() in content(file)]


def test_an_erased_user_is_nowhere_and_stays_out_through_retries_a_run_and_a_rollback(tmp_path):
    tables = clubs_log()
    last = tables["impressions"].sort_values("timestamp").user_id.iloc[-1]
    tables["users"] = pd.DataFrame({"user_id": range(400), "age": 30.0})
    for rows in tables.values():
        rows["user_id"] = rows.user_id.astype(str).replace({str(last): GONE, str((last + 1) % 400): KEPT})
    config = log_config(tmp_path, "train.models=[din]", "serving.deadline_ms=60000", **tables)
    workspace, now = Workspace(config.workdir), START + 49 * HOUR
    assert run_in_process(config).outcome == "promoted"
    folder, registry = workspace.root.local(), Registry(workspace)
    rows = [{"user_id": each, "item_id": "1", "timestamp": now} for each in (GONE, KEPT)]

    with running(config.workdir) as url, journal_of(workspace, read_published(workspace).store) as journal:

        def post():
            assert [call(f"{url}/{table}", {table: rows}) for table in ("events", "impressions")] == [
                {"accepted": 2}
            ] * 2
            eventually(lambda: journal.pushed_offset() == journal.head())

        def ranked(user_id):
            ask = {"user_id": user_id, "item_ids": ["1", "2"], "timestamp": now + 1, "explain": True}
            return call(f"{url}/rank", ask)["items"]

        def assert_gone():
            assert ranked(GONE) == ranked("stranger") != ranked(KEPT)
            # In another process: closing any file of SQLite's here would drop this one's locks on it.
            assert holding(snapshot(folder, tmp_path), GONE) == []

        post()
        assert ranked(GONE) != ranked("stranger")
        found = {file.parts[len(tmp_path.parts) + 1] for file in holding(snapshot(folder, tmp_path), GONE)}
        assert found >= {"log", "runs", "features", "feast", "journal"}

        said = CliRunner().invoke(app, ["forget", GONE, "--workdir", config.workdir]).stdout
        assert "events: 10, " in said
        assert "the journal: 2" in said
        assert "the weights of v1" in said
        assert_gone()
        assert [row["user_id"] for entry in journal.entries(0) for row in entry.rows] == [KEPT] * 2

        post()
        assert_gone()
        if run_in_process(config).outcome != "promoted":
            registry.override("v2", "a test")
        await_replicas(config, "v2", at_least=1)
        registry.rollback()
        await_replicas(config, "v1", at_least=1)
        eventually(lambda: call(f"{url}/status")["features"] == read_published(workspace).fingerprint)
        assert_gone()


def snapshot(folder, scratch):
    shutil.rmtree(scratch / "snapshot", ignore_errors=True)
    copy = "import shutil as s, sys; s.copytree(*sys.argv[1:], ignore=s.ignore_patterns('replicas', '.*'))"
    subprocess.run([sys.executable, "-c", copy, folder, scratch / "snapshot"], check=True)
    return scratch / "snapshot"


@pytest.fixture
def log(tmp_path, redis_server):  # noqa: F811
    """Moved from SQLite to Redis, with live events of both users in each."""
    rows = [event(each, "1", START) for each in (GONE, KEPT)]
    log = Log(tmp_path).add(events=random_events(0))
    log.add(events=pa.Table.from_pylist(rows).drop_columns("key"))
    for url in (None, redis_server.url):
        log.store_config = log.store_config.model_copy(update={"url": url})
        published = log.publish()
        with journal_of(log.workspace, published.store) as journal:
            journal.append("events", [event(each, "2", START + 1) for each in (GONE, KEPT)])
            push_events(log.feast, published, list(journal.entries(0)))
    return log


def test_a_forget_that_is_cut_short_anywhere_finishes_in_both_stores(log, redis_server, monkeypatch):  # noqa: F811
    def killed(*arguments):
        raise KeyboardInterrupt

    redis_server.client.config_set("rdbcompression", "no")
    parts = [(component, name) for name in ("scrub_registry", "erase", "await_erasures")]
    parts += [
        (component.online, f"erase_{name}") for name in ("from_bootstrap", "online", "from_row_indexes")
    ]
    for module, part in parts:
        with monkeypatch.context() as patch:
            patch.setattr(module, part, killed)
            with pytest.raises(KeyboardInterrupt):
                component.forget(log.workspace, [GONE])
    assert holding(redis_server.folder, KEPT)
    component.forget(log.workspace, [f" {GONE}"])
    assert (log.user(GONE).history.events(), len(log.user(KEPT).history.events())) == ([], 2)
    assert holding(log.workspace.root.local(), GONE) == []

    # A stream keeps the bytes of a deleted entry until a run trims it.
    eventually(lambda: not redis_server.client.info()["aof_rewrite_in_progress"])
    log.add().publish()
    eventually(lambda: not holding(redis_server.folder, GONE))
    assert holding(redis_server.folder, KEPT)


def test_it_gives_way_to_a_local_run_and_stops_one_elsewhere(tmp_path, monkeypatch):
    log = Log(tmp_path).add(events=random_events(0))
    with runs_folder(log.workspace), pytest.raises(ConflictError, match="Another run"):
        component.forget(log.workspace, ["3"])
    with pytest.raises(InputError, match="cannot be empty"):
        component.forget(log.workspace, ["3", " "])
    with pytest.raises(InputError, match="holds no log"):
        component.forget(Workspace(tmp_path / "log"), ["3"])
    assert not read_erasures(log.workspace).users

    monkeypatch.setattr(publisher, "_load", lambda *arguments: record_erasures(log.workspace, ["3"]))
    with pytest.raises(ConflictError, match="erased during this run"):
        log.publish()
    assert read_published(log.workspace) is None
