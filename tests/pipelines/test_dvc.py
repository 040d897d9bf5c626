"""The shipped dvc.yaml, run by the real DVC."""

import os
import re
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import yaml

from seqrank.core.workspace import Workspace
from seqrank.release.registry import Registry
from tests.pipelines.test_days import day_log, stored
from tests.workspaces import TINY

ROOT = Path(__file__).parents[2]
UNCACHED = {"ingest", "publish", "standing", "deploy"}


class Project:
    def __init__(self, folder):
        self.folder, self.registry = folder, Registry(Workspace(folder / "workspace"))
        (folder / ".dvc").mkdir()
        for name in ("dvc.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"):
            shutil.copy(ROOT / name, folder / name)
        self.params = yaml.safe_load((ROOT / "params.yaml").read_text())
        self.params["data"] = {"events": {"path": "events.csv"}, "impressions": {"path": "impressions.csv"}}
        self.params["features"] = yaml.safe_load(TINY)["features"]
        self.params["train"] |= {"models": ["din"], "epochs": 2, "batch": 64, "threads": 1}
        self.run("git", "init", "-q")

    def run(self, *command):
        (self.folder / "params.yaml").write_text(yaml.safe_dump(self.params))
        identity = {
            f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
        }
        environment = (
            os.environ | identity | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        )
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def repro(self, *command):
        """The cached stages that ran."""
        return set(re.findall(r"Running stage '(.+)'", self.run("dvc", *command or ["repro"]))) - UNCACHED

    def deliver(self, day):
        for table, frame in day_log(day).items():
            frame.to_csv(self.folder / f"{table}.csv", index=False)

    def outcomes(self):
        ledger = self.registry.read()
        return ledger.champion_name, [version.outcome for version in ledger.versions]


def test_the_packaged_template_is_the_checkouts():
    assert files("seqrank.cli").joinpath("dvc.yaml").read_text() == (ROOT / "dvc.yaml").read_text()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="DVC needs the checkout to be a git repository")
def test_dvc_finds_one_pipeline_in_the_checkout():
    command = [Path(sys.executable).with_name("dvc"), "stage", "list", "--all", "--fail", "--name-only"]
    stages = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert set(stages) == UNCACHED | {"validate", "features", "evaluate", "gate"} | {
        f"train@{model}" for model in ("din", "dmr", "rib")
    }


@pytest.mark.skipif(not shutil.which("git") and not os.environ.get("CI"), reason="DVC experiments need git")
def test_a_projects_life_under_dvc(tmp_path):
    project, everything = Project(tmp_path), {"validate", "features", "train@din", "evaluate", "gate"}
    project.deliver(0)
    assert project.repro() == everything
    assert project.outcomes() == ("v1", ["promoted"])
    assert "din.gauc" in project.run("dvc", "metrics", "show")

    def state():
        return (tmp_path / "dvc.lock").read_text(), stored(tmp_path / "workspace" / "registry")

    before = state()
    assert (project.repro(), state()) == (set(), before)

    # An experiment on new data, with a model that would win, leaves the workspace as it was.
    project.run("git", "add", "-A")
    project.run("git", "commit", "-qm", "Start")
    project.deliver(1)
    durable = [stored(tmp_path / "workspace" / part) for part in ("registry", "log", "features", "feast")]
    assert project.repro("exp", "run", "-S", "train.epochs=3") == everything
    assert '"promote": true' in (tmp_path / "artifacts" / "verdict" / "metrics.json").read_text()
    assert [
        stored(tmp_path / "workspace" / part) for part in ("registry", "log", "features", "feast")
    ] == durable

    project.params["train"]["epochs"] = 3
    assert project.repro() == set()
    assert project.outcomes() == ("v2", ["promoted", "promoted"])

    # New data at the same path, and a worse model.
    project.params["models"]["din"] |= {"signals": [], "learning_rate": 1e-6, "table_learning_rate": 1e-6}
    project.deliver(2)
    assert project.repro() == everything
    assert project.outcomes() == ("v2", ["promoted", "promoted", "turned down"])

    # A changed champion is judged against afresh, and the rollback stays.
    project.run("seqrank", "rollback")
    assert project.repro() == {"evaluate", "gate"}
    assert project.registry.read().versions[-1].verdict.against == "v1"
    assert project.outcomes()[0] == "v1"
