"""What the compiled pipeline says, and how a run's config is resolved."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from kfp import compiler, dsl

from seqrank.components import containers
from seqrank.components.kubeflow.configure import compiled_settings, config_text, resolve
from seqrank.components.steps import STEPS
from seqrank.core.config import Config, parse_config
from seqrank.core.errors import InputError
from seqrank.pipelines.kubeflow import graph

COMMITTED = Path(__file__).parents[3] / "pipelines/pipeline.yaml"
SHARED = "workdir: s3://shop/seqrank\n"


class Compiled:
    def __init__(self, package):
        self.spec, platform = yaml.load_all(package.read_text(), yaml.CSafeLoader)
        self.pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        self.containers = {
            name: each["container"] for name, each in self.spec["deploymentSpec"]["executors"].items()
        }
        dags = [
            each["dag"] for each in [self.spec["root"], *self.spec["components"].values()] if "dag" in each
        ]
        every = {name: task for dag in dags for name, task in dag["tasks"].items()}
        self.tasks = {name: task for name, task in every.items() if f"exec-{name}" in self.containers}


@pytest.fixture
def compiled(tmp_path):
    def compile_with(text=""):
        graph.compile_pipeline(parse_config(text), tmp_path / "pipeline.yaml")
        return Compiled(tmp_path / "pipeline.yaml")

    return compile_with


def test_the_committed_yaml_has_not_drifted(compiled):
    fresh, committed = compiled(), Compiled(COMMITTED)
    for each in (fresh, committed):
        del each.spec["sdkVersion"]
    assert vars(fresh) == vars(committed), "Run `make pipelines`."


def test_the_oldest_supported_backend_parses_the_pipeline(tmp_path):
    if not (schema := Path(sys.prefix, "oldest-kfp")).exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`make test` installs KFP's oldest schema.")

    def refusal(package):
        command = [sys.executable, Path(__file__).with_name("old_backend.py"), schema, package]
        return subprocess.run(command, capture_output=True, text=True).stderr

    pods = "{pull_secrets: [a], train: {nodes: 2}, steps: {node_selector: {a: b}, tolerations: [{key: c}]}}"
    graph.compile_pipeline(parse_config(f"cluster: {{pods: {pods}}}"), tmp_path / "own.yaml")
    assert (refusal(COMMITTED), refusal(tmp_path / "own.yaml")) == ("", "")
    graph.compile_pipeline(Config(), tmp_path / "newer.yaml", retry_evicted=True)
    assert 'no field named "policy"' in refusal(tmp_path / "newer.yaml")


def test_no_pod_gets_a_variable_that_kfps_launcher_reads():
    given = {
        key["envVar"]
        for pod in Compiled(COMMITTED).pods.values()
        for secret in pod["secretAsEnv"]
        for key in secret["keyToEnv"]
    }
    assert "SEQRANK_AWS_SESSION_TOKEN" in given
    assert all(name.startswith("SEQRANK_") for name in given)


def test_the_default_images_are_this_release():
    assert Config().cluster.image.endswith(f":{version('seqrank')}")


def test_steps_that_touch_the_workspace_are_never_cached():
    tasks = Compiled(COMMITTED).tasks
    uncached = {name for name, task in tasks.items() if not task["cachingOptions"]}
    assert uncached >= {"configure", "ingest", "publish", "standing", "deploy", "record-verdict", "report"}
    assert not uncached & {step.name for step in STEPS if step.cached}
    assert "report-2" in uncached  # the one in the other branch
    for name in uncached:  # not even when a client switches caching on for every task
        assert (
            tasks[name]["inputs"]["parameters"]["run"]["runtimeValue"]["constant"]
            == "{{$.pipeline_job_uuid}}"
        )


def test_models_train_side_by_side_on_gpu_nodes(compiled):
    pipeline = compiled("""
        cluster:
          pods:
            pull_secrets: [registry]
            train:
              memory: 48Gi
              shared_memory: 8Gi
              node_selector: {pool: gpu}
              tolerations: [{key: spot, operator: Equal, value: "yes"}]
    """)
    for name in ("train-din", "train-dmr", "train-rib"):
        container, pod = pipeline.containers[f"exec-{name}"], pipeline.pods[f"exec-{name}"]
        assert pipeline.tasks[name]["dependentTasks"] == ["configure", "features"]
        assert "gpu_image" in container["image"]
        assert container["resources"]["resourceMemoryLimit"] == "48Gi"
        accelerator = container["resources"]["accelerator"]
        assert accelerator["type"] == accelerator["resourceType"] == "nvidia.com/gpu"
        assert pod["nodeSelector"]["labels"] == {"pool": "gpu"}
        assert [each["key"] for each in pod["tolerations"]] == ["spot", "nvidia.com/gpu"]
        assert [(each["mountPath"], each["sizeLimit"]) for each in pod["emptyDirMounts"]] == [
            ("/dev/shm", "8Gi")
        ]
    assert "nodeSelector" not in pipeline.pods["exec-gate"]
    assert all(pod["imagePullSecret"][0]["secretName"] == "registry" for pod in pipeline.pods.values())


def test_one_setting_makes_it_cpu_only(compiled):
    pipeline = compiled("cluster: {pods: {train: {gpu: false}}}")
    assert len({container["image"] for container in pipeline.containers.values()}) == 1
    assert not any("accelerator" in container["resources"] for container in pipeline.containers.values())
    assert not any("tolerations" in pod for pod in pipeline.pods.values())


def test_with_several_gpus_the_train_pod_only_waits_for_a_trainer_job(compiled):
    pipeline = compiled("cluster: {pods: {train: {processes: 2}}}")
    container, inputs = pipeline.containers["exec-train-din"], pipeline.tasks["train-din"]["inputs"]
    assert (container["command"][-1], "accelerator" in container["resources"]) == ("train_job", False)
    assert "gpu_image" not in container["image"]
    assert inputs["parameters"]["image"] == {"componentInputParameter": "gpu_image"}


def test_steps_share_no_disk_and_training_cannot_reach_redis():
    pipeline = Compiled(COMMITTED)
    assert not any("pvcMount" in pod for pod in pipeline.pods.values())
    assert [each["secretName"] for each in pipeline.pods["exec-train-din"]["secretAsEnv"]] == [
        "seqrank-storage"
    ]


def test_the_components_fit_into_another_pipeline(tmp_path):
    @dsl.pipeline
    def mine(config: str):
        manifest = containers.ingest(config=config).set_caching_options(False).outputs["snapshot"]
        dataset = containers.features(config=config, manifest=manifest).outputs["dataset"]
        containers.train_for("my_model")(config=config, dataset=dataset)

    compiler.Compiler().compile(mine, str(tmp_path / "mine.yaml"))
    component = yaml.safe_load((tmp_path / "mine.yaml").read_text())["components"]["comp-train-my-model"]
    assert (
        component["outputDefinitions"]["artifacts"]["model"]["artifactType"]["schemaTitle"] == "system.Model"
    )


def test_config_text_parses_back_and_holds_nothing_that_a_cluster_would_expand():
    config = parse_config("""
        seed: 9007199254740993
        gate: {tolerance: 1.0e-05}
        requests: {gate_from: 2024-01-02T03:04:05+02:00}
        models: {dmr: {preset: paper, head: [7]}}
        data:
          preset: taobao
          events:
            path: "s3://a/$(AWS_SECRET_ACCESS_KEY)/$$/{{workflow.name}}/{{{$}}/é"
            behaviors: {"007": "no"}
          exclude: {days: [2024-01-01]}
    """)
    text = config_text(config)
    assert parse_config(text) == config
    assert parse_config(text).data.events.model_fields_set == config.data.events.model_fields_set
    assert "$" not in text and "{{" not in text


def test_a_run_takes_what_was_compiled_in_and_requires_its_gpu():
    built_in = compiled_settings(parse_config("train: {models: [rib]}"))
    config = resolve(SHARED, built_in, events="s3://shop/events/", items="")
    assert (config.train.models, config.train.device) == (("rib",), "cuda")
    assert (config.data.events.path, config.data.items.path) == ("s3://shop/events/", None)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("train: {models: [din]}", "compiled with train.models"),
        ("cluster: {pods: {train: {gpu: false}}}", "compiled with cluster.pods.train.gpu = true"),
        ("train: {device: cpu}", "the pipeline asks for GPUs"),
    ],
)
def test_a_config_that_contradicts_the_compiled_pipeline_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        resolve(SHARED + text, compiled_settings(Config()))
