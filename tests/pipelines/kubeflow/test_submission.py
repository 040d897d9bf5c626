"""Submitting and scheduling, with the real clients and a stand-in for the server."""

import os
import re
import subprocess
import sys
from pathlib import Path

import kfp
import pytest
import yaml

from seqrank.components.kubeflow.configure import resolve
from seqrank.core.config import parse_config
from seqrank.pipelines.kubeflow import submission
from tests.cli.in_process import seqrank
from tests.cluster.servers import free_ports
from tests.pipelines.kubeflow.kfp_server import kfp_api

ROOT = Path(__file__).parents[3]
PARAMS = """\
workdir: s3://shop/seqrank
seed: 9007199254740993
data: {events: "s3://shop/events/"}
models: {din: {head: [48, 17]}}
"""


@pytest.fixture
def api(tmp_path, monkeypatch):
    (tmp_path / "params.yaml").write_text(PARAMS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(submission, "POLL_SECONDS", 0)
    # In a pod, the client would save the pod's namespace in the user's home.
    monkeypatch.setattr(kfp.Client, "set_user_namespace", lambda client, namespace: None)
    with kfp_api() as running:
        yield running


@pytest.fixture
def seqrank_kfp(api):
    def call(command, *arguments):
        done = seqrank("kfp", command, "--endpoint", api.url, *arguments)
        return done.returncode, done.stdout, done.stderr

    return call


@pytest.mark.parametrize("token", ["", "letmein"], ids=["standalone", "multi-user"])
def test_the_documented_kfp_line_sends_the_committed_pipeline(api, tmp_path, token):
    api.token, api.takes_retry_policy = token, False
    [line] = re.findall(r"^kfp --endpoint .*?[^\\]$", (ROOT / "docs/kubeflow.md").read_text(), re.M | re.S)
    (tmp_path / "pipelines").symlink_to(ROOT / "pipelines")
    variables = {"KFP": api.url, "REGISTRY": "images.test", "NAMESPACE": "shop", "HOME": str(tmp_path)}
    variables["KFP_TOKEN"] = token
    variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(["bash", "-uc", line], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    [run], [experiment] = api.held["runs"], api.held["experiments"]
    spec, platform = yaml.safe_load_all((ROOT / "pipelines/pipeline.yaml").read_text())
    assert run["pipeline_spec"] == {"pipeline_spec": spec, "platform_spec": platform}
    assert (run["experiment_id"], experiment["namespace"]) == (experiment["experiment_id"], "shop")
    parameters = run["runtime_config"]["parameters"]
    assert parameters.keys() <= spec["root"]["inputDefinitions"]["parameters"].keys()
    assert parameters["gpu_image"].startswith("images.test/")
    assert parameters["config"] == PARAMS.strip()
    assert resolve(parameters["config"], {}).seed == 2**53 + 1


def test_submit_sends_the_resolved_config_and_a_pipeline_compiled_for_it(api, seqrank_kfp):
    overrides = ["train.models=[rib]", "cluster.image=images.test/seqrank:7"]
    code, out, _ = seqrank_kfp(
        "submit", *(f"--set={each}" for each in overrides), "--service-account=trainer"
    )

    [run] = api.held["runs"]
    assert (code, out, run["service_account"]) == (0, f"{run['run_id']}\n", "trainer")
    assert parse_config(run["runtime_config"]["parameters"]["config"]) == parse_config(PARAMS, overrides)
    root = run["pipeline_spec"]["pipeline_spec"]["root"]
    assert [name for name in root["dag"]["tasks"] if name.startswith("train")] == ["train-rib"]
    assert root["inputDefinitions"]["parameters"]["image"]["defaultValue"] == "images.test/seqrank:7"


@pytest.mark.parametrize(
    ("states", "code", "said"),
    [
        (["PENDING", 503, "RUNNING", "SUCCEEDED"], 0, "succeeded"),
        (["RUNNING", "FAILED"], 1, "ended as FAILED in validate"),
        (["CANCELING", "CANCELED"], 1, "ended as CANCELED"),
        ([503], 1, "answered 503"),
    ],
)
def test_waiting_exits_zero_only_on_success(api, seqrank_kfp, states, code, said):
    api.states = states
    exited, _, err = seqrank_kfp("submit", "--wait")
    assert (exited, said in err) == (code, True), err


def test_a_timeout_is_a_failure(api, seqrank_kfp):
    api.states = ["RUNNING"]
    code, _, err = seqrank_kfp("submit", "--timeout=0")
    assert (code, "still going" in err) == (1, True)


def test_a_token_comes_from_the_environment(api, seqrank_kfp, monkeypatch):
    api.token = "letmein"
    code, _, err = seqrank_kfp("submit", "--namespace=shop")
    assert (code, "KFP_TOKEN" in err) == (1, True)
    monkeypatch.setenv("KFP_TOKEN", "letmein")
    assert [seqrank_kfp(command, "--namespace=shop")[0] for command in ("submit", "schedule")] == [0, 0]
    code, _, err = seqrank_kfp("submit")
    assert (code, "multi-user" in err) == (2, True)


@pytest.mark.parametrize(("command", "kind"), [("submit", "runs"), ("schedule", "recurringruns")])
@pytest.mark.parametrize("newer", [True, False])
def test_evicted_pods_are_retried_wherever_the_backend_takes_a_policy(api, seqrank_kfp, command, kind, newer):
    api.takes_retry_policy = newer
    assert seqrank_kfp(command)[0] == 0
    [sent] = api.held[kind]
    retry = sent["pipeline_spec"]["pipeline_spec"]["root"]["dag"]["tasks"]["train-din"]["retryPolicy"]
    assert retry.get("policy") == ("POLICY_ALWAYS" if newer else None)


def test_scheduling_twice_leaves_one_daily_run(api, seqrank_kfp):
    assert seqrank_kfp("schedule", "--name=weekly", "--cron=0 5 * * SUN")[0] == 0
    assert seqrank_kfp("schedule")[0] == seqrank_kfp("schedule", "--cron=30 4 * * *")[0] == 0

    weekly, daily = (each for each in api.held["recurringruns"] if "deleted" not in each)
    assert (weekly["display_name"], daily["trigger"]["cron_schedule"]["cron"]) == ("weekly", "0 30 4 * * *")
    assert (int(daily["max_concurrency"]), daily["no_catchup"], daily["mode"]) == (1, True, "ENABLE")
    assert parse_config(daily["runtime_config"]["parameters"]["config"]) == parse_config(PARAMS)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["submit", "--workdir=workspace"], "workdir must be an s3:// URL"),
        (["submit", "--set=engine.storage=/data"], "engine.storage must be an s3:// URL"),
        (["submit", "--items=items.csv"], 'A pod cannot read "items.csv"'),
        (["submit", "--endpoint=kubeflow"], "It must be a URL"),
        (["submit", "--set=train.device=cuda", "--set=cluster.pods.train.gpu=false"], "no pod has a GPU"),
        (["submit", "--set=cluster.pods.train.memory=lots"], "cluster.pods.train.memory"),
        (["schedule", "--cron=0 0 3 * * *"], "Give minute, hour, day, month and weekday"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(api, seqrank_kfp, arguments, said):
    code, _, err = seqrank_kfp(*arguments)
    assert (code, said in err, any(api.held.values())) == (2, True, False), err


def test_a_server_that_is_down_is_named(seqrank_kfp):
    code, _, err = seqrank_kfp("submit", f"--endpoint=http://127.0.0.1:{free_ports(1)[0]}")
    assert (code, "is out of reach" in err) == (1, True)
