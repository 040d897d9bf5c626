"""The train step through Kubeflow Trainer, on a real API server, storage and torchrun."""

import signal
import uuid
from datetime import timedelta
from unittest import mock

import pytest
from typer.testing import CliRunner

from seqrank.cli.main import app
from seqrank.components.kubeflow import entrypoint, train_job
from seqrank.components.kubeflow.configure import config_text
from seqrank.components.kubeflow.pod_environment import POD_NAME, POD_UID
from seqrank.components.runner import job_lease
from seqrank.components.runner.remote_artifacts import expire
from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.scoring.model_card import verified_card
from tests.cluster import trainer as stand_in
from tests.cluster.control_plane import control_plane
from tests.cluster.servers import eventually, using_storage
from tests.workspaces import tiny_config

PODS = """cluster.pods={retries: 0, pull_secrets: [registry], train: {
    nodes: 2, gpu: false, node_selector: {pool: big}, tolerations: [{key: spot}]}}"""


@pytest.fixture(scope="module")
def cluster(s3_server, tmp_path_factory):
    with (
        control_plane(tmp_path_factory.mktemp("kubernetes"), "garbagecollector") as plane,
        using_storage(s3_server),
        pytest.MonkeyPatch.context() as patch,
    ):
        stand_in.install(plane)
        namespace, token = plane.namespace({})
        plane.kubectl(namespace, "apply", "-k", stand_in.MANIFESTS)
        patch.setenv("KUBECONFIG", str(plane.kubeconfig(namespace, token)))
        yield plane, namespace, token


@pytest.fixture
def trainer(cluster):
    trainer = stand_in.Trainer(*cluster[:2])
    yield trainer
    trainer.api.delete(f"{trainer.root}/trainjobs")
    trainer.api.delete(trainer.pods)


@pytest.fixture
def workspace():
    return Workspace(f"s3://seqrank/{uuid.uuid4().hex}/$(HOME)")


@pytest.fixture
def step(cluster, workspace, shop_dataset, tmp_path):
    def run(*meanwhile, overrides=()):
        """Runs the step, and calls the next of `meanwhile` in place of each of its sleeps."""
        config = tiny_config(str(workspace), PODS, "cluster.service.context=test", *overrides)
        given = {"config": config_text(config), "model": "din", "image": "seqrank-pipeline:7"}
        given |= {"dataset": str(shop_dataset.folder), "out": str(tmp_path / "model")}
        events = iter(meanwhile)
        with mock.patch.object(train_job, "time", mock.Mock(sleep=lambda _: next(events)())):
            entrypoint.run_pod("train_job", given)

    return run


def left_in(workspace):
    found = workspace.root.fs.find(workspace.root.path, detail=True)
    return {path.rpartition("/")[2] for path, details in found.items() if details["type"] == "file"}


def lose_the_pod():
    raise ConnectionError("the step's own pod is gone")


def test_two_nodes_train_a_bundle_that_a_retried_step_collects(step, trainer, workspace, tmp_path):
    with pytest.raises(ConnectionError):
        step(lose_the_pod)
    [job] = trainer.jobs()

    def train():
        assert trainer.jobs() == [job]
        trainer.run()

    step(train)
    assert verified_card(tmp_path / "model" / "bundle").validation_gauc > 0.55
    assert sorted(each.name for each in (tmp_path / "model").iterdir()) == ["bundle", "curve.csv"]
    assert (trainer.jobs(), left_in(workspace)) == ([], set())


def test_a_failed_job_fails_the_step_with_what_became_of_its_pods(step, trainer):
    def run_out_of_memory():
        pods = trainer.schedule()
        spec = pods[1]["spec"]
        assert spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "4"
        assert {"spot", "nvidia.com/gpu"} <= {each["key"] for each in spec["tolerations"]}
        assert (spec["nodeSelector"], spec["imagePullSecrets"]) == ({"pool": "big"}, [{"name": "registry"}])
        trainer.terminate(pods[1], "OOMKilled")

    def give_up():
        trainer.api.delete(trainer.pods)
        trainer.conclude("Failed", "ReachedMaxRestarts", "no restart is left")

    gpus = ["cluster.pods.train.gpu=true", "cluster.pods.train.processes=4"]
    with pytest.raises(
        SeqrankError, match=r"ReachedMaxRestarts: no restart is left\n.*node-0-1-\w+: OOMKilled"
    ):
        step(run_out_of_memory, give_up, overrides=gpus)
    assert trainer.jobs() == []


def test_a_ranks_own_error_ends_the_job_without_waiting_for_its_restarts(step, trainer, workspace):
    def start_a_rank():
        arguments = [each.replace("$$", "$") for each in trainer.jobs()[0]["spec"]["trainer"]["args"]]
        with mock.patch("torch.cuda.is_available", return_value=False):
            assert isinstance(CliRunner().invoke(app, arguments).exception, InputError)

    with pytest.raises(InputError, match="PyTorch finds no GPU"):
        step(start_a_rank, overrides=["train.device=cuda"])
    assert (trainer.jobs(), left_in(workspace)) == ([], {"params.yaml", "0.json"})
    for hours, left in ((1, 2), (-1, 0), (-1, 0)):
        expire(workspace.jobs, timedelta(hours=hours))
        assert len(left_in(workspace)) == left


def test_a_cancelled_step_frees_the_nodes_and_keeps_the_checkpoints(step, trainer, workspace):
    def cancel():
        (workspace.jobs / trainer.jobs()[0]["metadata"]["name"]).write("checkpoints/last", b"")
        signal.raise_signal(signal.SIGTERM)

    def resume():
        assert (workspace.jobs / trainer.jobs()[0]["metadata"]["name"]).exists("checkpoints/last")
        trainer.api.delete(f"{trainer.root}/trainjobs")

    with pytest.raises(SystemExit):
        step(cancel)
    assert trainer.jobs() == []
    with pytest.raises(SeqrankError, match="was deleted before it finished"):
        step(resume)


def test_ranks_end_when_their_step_was_killed_and_a_retry_starts_anew(step, trainer, monkeypatch, capfd):
    monkeypatch.setattr(job_lease, "LEASE_SECONDS", 0)
    with pytest.raises(ConnectionError):
        step(lose_the_pod)
    [abandoned] = trainer.jobs()
    trainer.run()
    assert "No step is waiting" in capfd.readouterr().err
    assert trainer.jobs()[0]["status"]["conditions"][0]["type"] == "Failed"

    with pytest.raises(ConnectionError):
        step(lose_the_pod)
    [job] = trainer.jobs()
    assert (job["metadata"]["uid"] != abandoned["metadata"]["uid"], job.get("status")) == (True, None)


def test_a_job_goes_with_the_pod_of_its_step(step, trainer, monkeypatch):
    with pytest.raises(ConnectionError):
        step(lose_the_pod)
    own = trainer.schedule()[0]["metadata"]  # any pod can stand for the step's
    trainer.api.delete(f"{trainer.root}/trainjobs")
    monkeypatch.setenv(POD_NAME, own["name"])
    monkeypatch.setenv(POD_UID, own["uid"])
    with pytest.raises(ConnectionError):
        step(lose_the_pod)
    assert len(trainer.jobs()) == 1
    trainer.api.delete(f"{trainer.pods}/{own['name']}").raise_for_status()
    eventually(lambda: not trainer.jobs())


def test_the_role_allows_nothing_else(cluster, trainer, step, monkeypatch):
    plane, _, token = cluster
    with plane.client(token) as api:
        answers = [
            api.get(f"{trainer.root}/trainjobs"),
            api.delete(f"{trainer.root}/trainingruntimes/seqrank"),
            api.post(trainer.pods, json={}),
            api.get(f"{trainer.pods}/any/log"),
        ]
    assert {answer.status_code for answer in answers} == {403}
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig("default", token)))
    with pytest.raises(SeqrankError, match=r"forbidden.*pipelines/trainer applied"):
        step()
