"""dvc.yaml, run by the real DVC in a project that `seqrank init` made from the installed wheel."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from seqrank.components.steps import STEPS
from seqrank.core.workspace import Workspace
from seqrank.release import promotion
from seqrank.release.registry import Registry
from seqrank.release.verdict import Verdict
from tests.cli.manual import ROOT, example
from tests.cluster.servers import program
from tests.pipelines.test_days import day_log, stored
from tests.workspaces import TINY

# Under DVC, train is one stage for each model, and report is cached.
UNCACHED = {step.name for step in STEPS if not step.cached} - {"report"}
CACHED = {step.name for step in STEPS} - UNCACHED - {"train"}


class Project:
    def __init__(self, folder, wheel):
        self.folder, self.wheel, self.registry = folder, wheel, Registry(Workspace(folder / "workspace"))
        self.deliver(0)
        self.run("seqrank init . --events events.csv --impressions impressions.csv")
        params = yaml.safe_load((folder / "params.yaml").read_text())
        params["features"] = yaml.safe_load(TINY)["features"]
        params["train"] |= {"models": ["din"], "epochs": 2, "batch": 64, "threads": 1}
        (folder / "params.yaml").write_text(yaml.safe_dump(params))

    def run(self, script):
        return self.wheel.shell(script, self.folder)

    def stages(self, script="dvc repro"):
        """Runs the script, and returns the cached stages that ran."""
        return set(re.findall(r"Running stage '(.+)'", self.run(script))) - UNCACHED

    def read(self, name):
        return (self.folder / name).read_text()

    def deliver(self, day):
        for table, frame in day_log(day).items():
            frame.to_csv(self.folder / f"{table}.csv", index=False)

    def outcomes(self):
        registry_state = self.registry.read()
        return registry_state.champion_name, [version.outcome for version in registry_state.versions]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="DVC needs the checkout to be a git repository")
def test_dvc_finds_one_pipeline_in_the_checkout():
    command = [Path(sys.executable).with_name("dvc"), "stage", "list", "--all", "--fail", "--name-only"]
    stages = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert set(stages) == UNCACHED | CACHED | {f"train@{model}" for model in ("din", "dmr", "rib")}


def test_dvc_caches_runs_experiments_and_releases(tmp_path, wheel):
    program("git")
    project = Project(tmp_path, wheel)
    repro, metrics, experiment = example("docs/running.md", "dvc exp run").splitlines()
    assert project.stages(repro) == CACHED | {"train@din"}
    assert project.outcomes() == ("v1", ["promoted"])
    assert "din.gauc" in project.run(metrics)
    assert project.read("artifacts/report/report.html") == project.read("workspace/reports/v1.html")

    def kept(*parts):
        return [stored(tmp_path / "workspace" / part) for part in parts]

    before = project.read("dvc.lock"), kept("registry")
    assert (project.stages(), (project.read("dvc.lock"), kept("registry"))) == (set(), before)

    # An experiment on new data at the same path, with a model that would win, leaves the workspace as it was.
    project.run("git add -A; git commit -qm Start")
    project.deliver(1)
    durable = kept("registry", "log", "features", "feast", "reports")
    assert project.stages(experiment) == CACHED | {"train@din"}
    assert "<h1>din passed the gate</h1>" in project.read("artifacts/report/report.html")
    assert kept("registry", "log", "features", "feast", "reports") == durable

    assert project.stages() == {"report"}
    assert project.outcomes() == ("v2", ["promoted", "promoted"])

    # A changed champion is judged against afresh.
    earlier = project.registry.read().versions[0].verdict.model_copy(update={"run": "another"})
    project.registry.override(promotion.record(project.registry, earlier, 0).name, "to change the champion")
    assert project.stages("dvc repro gate") == {"evaluate", "gate"}
    assert Verdict.load(tmp_path / "artifacts/verdict").against == "v3"

    # A deployment that fails stops DVC, and still leaves its report.
    verdict = Verdict.load(tmp_path / "artifacts/verdict").model_copy(update={"promote": True})
    (tmp_path / "artifacts/verdict" / Verdict.FILE).unlink()
    verdict.save(tmp_path / "artifacts/verdict")
    (tmp_path / "workspace/feast/registry.db").write_bytes(b"")
    printed = project.run("dvc repro --single-item deploy && echo passed || echo failed")
    assert printed.endswith("failed\n") and "reports/v4.html" in printed
    assert project.outcomes()[0] == "v3"
    assert "its deployment failed" in project.read("artifacts/report/report.html")
    assert project.read("artifacts/report/report.html") == project.read("workspace/reports/v4.html")
