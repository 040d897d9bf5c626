"""The compiled pipeline, executed step by step on real S3-compatible storage and Redis."""

import json
import os
import threading
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import pytest
import torch

from seqrank.components import deploy
from seqrank.components.kubeflow import entrypoint
from seqrank.components.kubeflow.cache_keys import open_snapshot, save_snapshot
from seqrank.components.kubeflow.pod_environment import adopt_storage_keys
from seqrank.components.steps import BY_NAME, STEPS, ancestors
from seqrank.core.config import parse_config
from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest
from seqrank.models.training.train_step import TrainStep
from seqrank.pipelines.kubeflow import graph
from seqrank.release.registry import Registry
from seqrank.scoring.model_card import ModelCard
from tests.cluster.runner import execute, in_process
from tests.cluster.servers import free_ports, shipped_redis, using_storage
from tests.source_servers import insert
from tests.workspaces import HOUR, START, clubs_log, judged

SEED = 2**53 + 1
CONFIG = f"""
seed: {SEED}
features: {{history: 12, snapshots: 2, similarity: {{rank: 8, neighbours: 16}}}}
train: {{models: [din, rib], epochs: 1, batch: 64, precision: fp32}}
models: {{din: {{head: [48, 17]}}}}
cluster: {{pods: {{train: {{gpu: false}}}}}}
"""
UNCACHED = ["configure", "ingest", "publish", "standing"]


@dataclass
class Project:
    folder: Path
    secrets: dict
    package: Path

    def __post_init__(self):
        self.bucket = Folder(f"s3://seqrank/{uuid.uuid4().hex}")
        self.registry = Registry(Workspace(f"{self.bucket}/workspace"))
        self.sources = {table: f"{self.bucket}/{table}.csv" for table in ("events", "impressions")}

    def deliver(self, day, **options):
        """Each day's files replace the last, at the same paths."""
        for table, frame in clubs_log(day, start=START + day * 48 * HOUR, **options).items():
            self.bucket.write(f"{table}.csv", frame.to_csv(index=False).encode())

    def run(self, config=CONFIG, start=in_process):
        parameters = {"config": config, "workdir": f"{self.bucket}/workspace", **self.sources}
        return execute(self.package, self.folder / "artifacts", self.secrets, parameters, start)


@pytest.fixture(scope="module")
def secrets(s3_server, tmp_path_factory):
    with using_storage(s3_server), shipped_redis(tmp_path_factory.mktemp("redis")) as redis:
        yield {"seqrank-storage": s3_server, "seqrank-redis": redis}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    graph.compile_pipeline(parse_config(CONFIG), out := tmp_path_factory.mktemp("kfp") / "pipeline.yaml")
    return out


@pytest.fixture(scope="module")
def week(secrets, package, tmp_path_factory):
    """Each run of one project's week, with the registry as it left it."""
    project, runs = Project(tmp_path_factory.mktemp("week"), secrets, package), {}

    def run(name):
        runs[name] = project.run(), project.registry.read()
        assert runs[name][0].succeeded

    project.deliver(0)
    run("first")
    paths = {f"data.{table}.path": path for table, path in project.sources.items()}
    local = parse_config(CONFIG, values=paths | {"workdir": str(project.folder / "local")})
    runs["local"] = local, judged(local, project.folder / "local-run")
    run("again")
    project.deliver(1, coin_flips=True)
    run("worse day")
    project.registry.override("v2", "to have a champion to roll back from")
    project.deliver(2, coin_flips=True)
    run("third day")
    project.registry.rollback()
    run("after the rollback")
    return project, runs


def test_a_first_run_promotes(week):
    run, registry_state = week[1]["first"]
    assert sorted(run.steps) == sorted(["configure", "train", *(step.name for step in STEPS)])  # two models
    assert run.task("deploy").folder.name == "deploy"
    assert (registry_state.champion_name, registry_state.champion.outcome) == ("v1", "promoted")


def test_the_verdict_is_the_local_one(week):
    on_kfp, local = week[1]["first"][1].champion.verdict, week[1]["local"][1]
    timed = {"checks"}
    assert on_kfp.model_dump(exclude=timed) == local.model_dump(exclude=timed)


def test_a_large_seed_and_layer_sizes_arrive_unchanged(week):
    project, runs = week
    (run, registry_state), (local, _) = runs["first"], runs["local"]
    resolved = parse_config(run.task("train").argument("config"))
    assert resolved == local.model_copy(update={"workdir": resolved.workdir})
    card = (project.registry.bundles / registry_state.champion.verdict.candidates["din"]).load(ModelCard)
    assert (card.seed, json.dumps(card.architecture["head"])) == (SEED, "[48, 17]")


def test_kfp_gets_the_metrics_and_the_report(week):
    run, registry_state = week[1]["first"]
    outputs, verdict = run.task("gate").outputs, registry_state.champion.verdict
    assert outputs["metrics"].metadata["rib_gauc"] == verdict.figures["rib"].gauc
    assert outputs["metrics"].metadata["promote"] == 1
    for name, title in (("first", "v1 was promoted"), ("worse day", "v2 was turned down")):
        assert f"<h1>{title}</h1>" in Path(week[1][name][0].task("report").outputs["page"].path).read_text()


def test_without_new_data_nothing_trains_or_changes(week):
    run, registry_state = week[1]["again"]
    assert run.steps == [*UNCACHED, "deploy", "report"]
    assert registry_state == week[1]["first"][1]


def test_new_data_at_the_same_path_runs_every_step(week):
    assert sorted(week[1]["worse day"][0].steps) == sorted(week[1]["first"][0].steps)


def test_a_rejection_is_recorded_and_not_deployed(week):
    run, registry_state = week[1]["worse day"]
    assert run.task("deploy").folder.name == "record-verdict"
    assert [version.outcome for version in registry_state.versions] == ["promoted", "turned down"]
    assert (registry_state.champion_history, registry_state.moves) == (["v1"], week[1]["first"][1].moves)


def test_a_changed_champion_is_judged_again_without_training(week):
    run, registry_state = week[1]["after the rollback"]
    judging = [step.name for step in STEPS if BY_NAME["standing"] in ancestors(step)]
    assert {"evaluate", "gate", "deploy", "report"} <= set(judging)
    assert sorted(run.steps) == sorted([*UNCACHED, *judging])
    assert [version.verdict.against for version in registry_state.versions[-2:]] == ["v2", "v1"]


def test_a_rollback_stays(week):
    registry_state = week[1]["after the rollback"][1]
    assert (registry_state.champion_name, registry_state.pinned) == ("v1", True)


def test_no_secret_is_an_argument_or_in_an_artifact(week, secrets):
    project, runs = week
    hidden = [
        secrets["seqrank-storage"]["AWS_SECRET_ACCESS_KEY"],
        secrets["seqrank-redis"]["SEQRANK_REDIS_PASSWORD"],
    ]
    written = [file.read_bytes() for file in project.folder.rglob("*") if file.is_file()]
    written += [" ".join(task.command).encode() for task in runs["first"][0].tasks]
    assert not [secret for secret in hidden for content in written if secret.encode() in content]


def test_without_cuda_the_committed_pipeline_fails_before_training(secrets, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    project = Project(tmp_path, secrets, Path(__file__).parents[3] / "pipelines/pipeline.yaml")
    project.deliver(0)
    run = project.run("features: {history: 12, snapshots: 2, similarity: {rank: 8, neighbours: 16}}")

    assert {task.exit_code for task in run.tasks if task.step == "train"} == {2}
    assert "PyTorch finds no GPU" in capsys.readouterr().err
    assert "evaluate" not in run.steps
    assert project.registry.read().versions == []


def test_bad_data_stops_the_run_before_anything_is_published(secrets, package, tmp_path):
    project = Project(tmp_path, secrets, package)
    project.deliver(0)
    rule = "{type: expect_column_values_to_be_in_set, kwargs: {column: item_id, value_set: [none]}}"
    run = project.run(f"{CONFIG}checks: {{expectations: [{rule}]}}")

    assert [(task.step, task.exit_code) for task in run.tasks] == [
        ("configure", 0),
        ("ingest", 0),
        ("validate", 2),
    ]
    assert (project.bucket / "workspace/log").names() == []


def test_only_the_ingest_pod_gets_the_databases_password(secrets, package, postgres_server, tmp_path):
    password = postgres_server.password
    project = Project(tmp_path, secrets | {"seqrank-sources": {"SEQRANK_SQL_PASSWORD": password}}, package)
    rule = "{type: expect_table_row_count_to_equal, kwargs: {value: 0}}"  # ends the run early
    with postgres_server.database() as (connection, url):
        connection.execute("CREATE TABLE log (user_id int, item_id int, timestamp bigint)")
        insert(connection, "log", clubs_log()["events"])
        project.sources = {"events": url}
        data = "data: {events: {query: SELECT * FROM log WHERE user_id < 100}}"
        run = project.run(f"{CONFIG}{data}\nchecks: {{expectations: [{rule}]}}")

    assert [(task.step, task.exit_code) for task in run.tasks[:2]] == [("configure", 0), ("ingest", 0)]
    assert [password in task.environment.values() for task in run.tasks] == [False, True, False]
    [manifest] = (tmp_path / "artifacts").rglob(Manifest.FILE)
    assert sum(part.rows for part in Manifest.load(manifest.parent).partitions("events")) == 1000
    assert password not in str([task.command for task in run.tasks])


@pytest.fixture(scope="module")
def retrying(tmp_path_factory):
    out = tmp_path_factory.mktemp("kfp") / "pipeline.yaml"
    graph.compile_pipeline(parse_config(CONFIG, ["train.models=[din]"]), out, retry_evicted=True)
    return out


ONE_MODEL = CONFIG.replace("[din, rib]", "[din], checkpoint_seconds: 0")


def test_evicted_training_resumes_and_a_failed_deployment_leaves_its_report(
    secrets, retrying, tmp_path, monkeypatch
):
    project, learn, steps = Project(tmp_path, secrets, retrying), TrainStep.learn, []

    def learn_until_evicted(train_step, *arguments):
        steps.append(train_step.steps)
        if len(steps) == 6:
            raise SystemExit(143)
        return learn(train_step, *arguments)

    monkeypatch.setattr(TrainStep, "learn", learn_until_evicted)
    monkeypatch.setattr(
        deploy, "smoke_test_version", mock.Mock(side_effect=SeqrankError("It does not start."))
    )
    project.deliver(0)
    run = project.run(ONE_MODEL)

    assert [task.exit_code for task in run.tasks if task.step == "train"] == [143, 0]
    assert steps[:8] == [0, 1, 2, 3, 4, 5, 5, 6]
    assert (run.succeeded, run.steps[-1], project.registry.read().champion) == (False, "deploy", None)
    assert b"It does not start." in project.bucket.read("workspace/reports/v1.html")


def test_a_backend_that_retries_failures_does_not_read_bad_input_again(
    secrets, retrying, tmp_path, monkeypatch, capsys
):
    project = Project(tmp_path, secrets, retrying)
    project.deliver(0)
    project.bucket.write("events.csv", b"user_id,item_id\n1,2\n")
    monkeypatch.setattr(entrypoint, "run_step", ran := mock.Mock(wraps=entrypoint.run_step))
    for runs in (1, 2):  # another run is not held to this one's failure
        assert [task.exit_code for task in project.run(ONE_MODEL).tasks] == [0, 2, 2, 2]
        assert ran.call_count == runs
        assert capsys.readouterr().err.count("timestamp") >= 3


def test_a_session_token_reaches_storage_and_never_mixes_with_the_launchers():
    seen = []

    class Storage(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(
                (self.headers["Authorization"].split("=")[1][:3], self.headers["X-Amz-Security-Token"])
            )
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Storage) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        own = {"ACCESS_KEY_ID": "own", "SECRET_ACCESS_KEY": "s"}
        own["ENDPOINT_URL"] = f"http://127.0.0.1:{server.server_port}"
        launchers = {"AWS_ACCESS_KEY_ID": "kfp", "AWS_SECRET_ACCESS_KEY": "s", "AWS_SESSION_TOKEN": "theirs"}
        for keys in (own, own | {"SESSION_TOKEN": "ours"}):
            given = launchers | {f"SEQRANK_AWS_{name}": value for name, value in keys.items()}
            with mock.patch.dict(os.environ), using_storage(given):
                adopt_storage_keys()
                assert Folder("s3://bucket/folder").read("file") is None
        server.shutdown()
    assert list(dict.fromkeys(seen)) == [("own", None), ("own", "ours")]


@pytest.mark.parametrize(
    ("fault", "attempts"),
    [(OSError("storage failed"), 3), (InputError("bad row"), 1), (SeqrankError("deploying failed"), 1)],
)
def test_only_transient_errors_are_retried(fault, attempts, monkeypatch):
    tried = []

    def failing(*arguments):
        tried.append(arguments)
        raise fault

    monkeypatch.setattr(entrypoint, "run_step", failing)
    monkeypatch.setattr(entrypoint, "FIRST_PAUSE", 0)
    with pytest.raises(type(fault)):
        entrypoint.run_pod("features", {"config": ""})
    assert len(tried) == attempts


def test_a_redis_that_is_down_is_tried_again_and_then_stops_the_first_step(
    secrets, package, tmp_path, monkeypatch, capsys
):
    pauses, url = [], f"redis://127.0.0.1:{free_ports(1)[0]}/0"
    monkeypatch.setattr(entrypoint, "time", mock.Mock(sleep=pauses.append))
    run = Project(tmp_path, secrets | {"seqrank-redis": {"SEQRANK_REDIS_URL": url}}, package).run()

    assert ([(task.step, task.exit_code) for task in run.tasks], pauses) == ([("configure", 1)], [15, 30])
    assert f"Redis at {url} failed" in capsys.readouterr().err


def test_a_snapshot_is_named_by_its_content_and_expires(tmp_path):
    workspace, output = Workspace(tmp_path / "workspace"), Folder(tmp_path / "output")

    def keep(content):
        output.write("standing.json", content)
        return save_snapshot(workspace, output.local())

    old = keep(b"v1")
    assert keep(b"v1") == old != keep(b"v2")
    assert (open_snapshot(old, tmp_path / "copy") / "standing.json").read_bytes() == b"v1"
    os.utime(old, (0, 0))
    keep(b"v2")
    with pytest.raises(InputError, match="is gone"):
        open_snapshot(old, tmp_path / "copy")
