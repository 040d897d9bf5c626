"""The list of steps: that it fits the step functions, and that all three ways to run follow it."""

import inspect
import sys
from types import SimpleNamespace

import pytest
import yaml

from seqrank.components import steps
from seqrank.components.kubeflow.entrypoint import KFP_ONLY
from seqrank.components.steps import BY_NAME, STEPS, Step, earlier_than
from seqrank.core.config import Config, parse_config
from seqrank.pipelines import dvc_stages, local
from seqrank.pipelines.kubeflow import graph
from tests.cli.manual import ROOT
from tests.pipelines.kubeflow.test_graph import Compiled

# The arguments in the dvc.yaml that release 0.1.0 gave its users.
RELEASED = {
    "ingest": "out",
    "validate": "manifest out",
    "features": "manifest out",
    "publish": "manifest dataset out",
    "train": "model dataset out",
    "standing": "manifest out",
    "evaluate": "dataset standing models out",
    "gate": "evaluation out",
    "deploy": "verdict models",
    "report": "checks dataset models evaluation verdict out",
}


def require_parameters(step, names):
    try:
        inspect.signature(step.function()).bind(Config(), **dict.fromkeys(names))
    except TypeError as error:
        pytest.fail(f"The function {step.name} must take config, {', '.join(names)}: {error}.")


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.name)
def test_each_entry_fits_its_function_and_the_steps_before_it(step):
    earlier = earlier_than(step)
    outputs, names = {each.output for each in earlier}, {each.name for each in earlier}
    assert set(step.inputs) <= outputs, "Each input must be the output of a step above this one."
    assert set(step.after) <= names, "`after` must name steps above this one."
    assert set(step.sections) <= set(Config.model_fields), "`sections` must be top-level config keys."
    assert step.name not in names, "Give the step a name of its own."
    if step.name not in dvc_stages.EXTRA_OUTPUTS:
        taken = {None, "config", "run", "out", "report", *KFP_ONLY, *outputs}
        assert step.output not in taken, "Give the step an output with a name of its own."
    model = ["model"] if step.name == "train" else []
    require_parameters(step, [*model, *step.inputs, *(["out"] if step.output else [])])


def test_the_commands_of_an_existing_dvc_yaml_still_fit():
    for name, arguments in RELEASED.items():
        require_parameters(BY_NAME[name], arguments.split())
    require_parameters(BY_NAME["train_job"], ["model", "dataset", "out", "image"])


def test_the_committed_dvc_yaml_is_current():
    assert (ROOT / "dvc.yaml").read_text() == dvc_stages.dvc_yaml(), "Run `make pipelines`."


@pytest.fixture
def audit(monkeypatch):
    """A new step between gate and deploy, whose output no other step reads."""
    step = Step("audit", "Audits.", inputs=("standing", "models"), output="audit", sections=("gate",))
    before = earlier_than(BY_NAME["deploy"])
    for module in (steps, dvc_stages, local, graph):
        monkeypatch.setattr(module, "STEPS", (*before, step, *STEPS[len(before) :]))
    return step


def test_a_new_step_reaches_dvc_and_kubeflow_and_holds_back_the_deployment(audit, tmp_path):
    stages = yaml.safe_load(dvc_stages.dvc_yaml())["stages"]
    assert stages["audit"]["cmd"] == (
        "seqrank step audit standing=artifacts/standing models=artifacts/models/{model} out=artifacts/audit"
    )
    assert (stages["audit"]["params"], "artifacts/audit" in stages["deploy"]["deps"]) == (["gate"], True)

    graph.compile_pipeline(parse_config("train: {models: [din]}"), tmp_path / "pipeline.yaml")
    pipeline = Compiled(tmp_path / "pipeline.yaml")
    assert pipeline.containers["exec-audit"]["args"][::2] == ["config", "standing", "out", "model_din"]
    assert pipeline.tasks["audit"]["dependentTasks"] == ["configure", "standing", "train-din"]
    assert "audit" in pipeline.spec["root"]["dag"]["tasks"]["condition-branches-1"]["dependentTasks"]


def test_a_local_step_runs_again_only_if_an_input_or_a_section_changed(audit, tmp_path, monkeypatch):
    module = SimpleNamespace(audit=lambda config, standing, models, out: [each.name for each in models])
    monkeypatch.setitem(sys.modules, "seqrank.components.audit", module)

    def run(*overrides, champion="v1"):
        (tmp_path / "standing").mkdir(exist_ok=True)
        (tmp_path / "standing/standing.json").write_text(champion)
        return local.LocalRun(parse_config("train: {models: [din]}", overrides), tmp_path).execute(audit)

    assert (run(), run(), run("alerts.data_days=9")) == (["din"], None, None)
    for change in ("gate.tolerance=0.01", "features.history=7"):  # its own section, and one further upstream
        assert (run(change), run(change), run()) == (["din"], None, ["din"])
    assert run(champion="v2") == ["din"]
