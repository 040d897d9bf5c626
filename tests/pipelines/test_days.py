"""Daily retraining: promotion, rejection, rollback, and recovery from failed runs."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from seqrank.components.score import score
from seqrank.core.errors import ConflictError, InputError, SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.core.workspace.run_folders import runs_folder
from seqrank.pipelines.local import run_pipeline
from seqrank.release.registry import Registry
from seqrank.scoring.model_card import verified_card
from tests.cli import in_process
from tests.workspaces import HOUR, START, clubs_log, log_config, run_in_process

GOOD = ("train.models=[din]", "train.epochs=2")
CRIPPLED = (
    "train.models=[din]",
    "models.din.signals=[counters]",
    "models.din.learning_rate=1e-6",
    "models.din.table_learning_rate=1e-6",
)


def day(folder, number, *overrides):
    """Returns that day's config. Users' preferences flip after day 0, so its champion goes stale."""
    return log_config(folder, *overrides, **day_log(number))


def day_log(number):
    return clubs_log(seed=number, start=START + 48 * HOUR * number, bored=number > 0)


def seqrank(*arguments, workdir):
    return in_process.seqrank(*arguments, "--workdir", workdir)


def champion(workdir):
    state = json.loads(seqrank("status", "--json", workdir=workdir).stdout)["champion"]
    return state["version"]


def stored(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def two_days(tmp_path_factory, bentoml_home):
    folder = tmp_path_factory.mktemp("days")
    first, second = run_pipeline(day(folder, 0, *GOOD)), run_in_process(day(folder, 1, *GOOD))
    return folder, first, second


@pytest.fixture
def project(two_days, tmp_path):
    shutil.copytree(two_days[0], tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_day_one_promotes_and_a_better_day_two_replaces_it(two_days):
    folder, first, second = two_days
    assert (first.name, first.outcome, first.verdict.against) == ("v1", "promoted", None)
    assert (second.name, second.outcome, second.verdict.against) == ("v2", "promoted", "v1")
    assert second.verdict.figures["din"].gauc > second.verdict.figures["champion"].gauc
    state = json.loads(seqrank("status", "--json", workdir=folder / "workspace").stdout)
    assert (state["champion"]["version"], state["champion"]["model"]) == ("v2", "din")
    assert state["last_verdict"]["reason"] == second.verdict.reason


def test_the_same_files_again_change_nothing(project):
    before = stored(project / "workspace" / "registry")
    assert run_pipeline(day(project, 1, *GOOD)).name == "v2"
    assert stored(project / "workspace" / "registry") == before


def test_a_worse_challenger_leaves_the_champion_untouched_until_someone_overrides(project, two_days):
    workdir = project / "workspace"
    bundle = Registry(Workspace(workdir)).fetch(two_days[2].bundle)
    before = stored(bundle)
    third = run_in_process(day(project, 2, *CRIPPLED, "retention.runs=1"))
    assert [run.name for run in (workdir / "runs").glob("[!.]*")] == [third.verdict.run]
    assert "<h1>v3 was turned down</h1>" in (workdir / "reports/v3.html").read_text()
    assert (third.outcome, champion(workdir), stored(bundle)) == ("turned down", "v2", before)
    assert "no gain" in seqrank("models", workdir=workdir).stdout

    assert seqrank("promote", "v3", "--reason", "[bold]a test", workdir=workdir).returncode == 0
    assert champion(workdir) == "v3"
    assert "override: v2 -> v3  [bold]a test" in seqrank("models", workdir=workdir).stdout


def test_a_rollback_holds_until_unpinned_and_a_failed_deployment_keeps_the_champion(project, monkeypatch):
    workdir, config = project / "workspace", day(project, 2, *GOOD)
    assert seqrank("rollback", workdir=workdir).returncode == 0
    assert champion(workdir) == "v1"
    third = run_in_process(config)
    assert (third.verdict.promote, third.outcome, champion(workdir)) == (True, "withheld", "v1")
    assert "pinned" in third.explanation
    assert seqrank("unpin", workdir=workdir).returncode == 0

    def refuse(config, version, at_least):
        assert champion(workdir) == version
        raise SeqrankError("A replica refused it.")

    with monkeypatch.context() as patch, pytest.raises(SeqrankError, match="v1 is still the champion"):
        patch.setattr("seqrank.serving.runtime.heartbeats.await_replicas", refuse)
        run_in_process(config)
    assert champion(workdir) == "v1"
    assert "deployment failed: A replica refused it" in (workdir / "reports/v3.html").read_text()

    finished = run_in_process(config)
    assert (finished.name, finished.outcome, champion(workdir)) == ("v3", "promoted", "v3")


def test_a_rollback_to_a_corrupt_bundle_is_refused(project, two_days):
    (Registry(Workspace(project / "workspace")).fetch(two_days[1].bundle) / "model.onnx").write_bytes(b"")
    refused = seqrank("rollback", workdir=project / "workspace")
    assert (refused.returncode, "corrupt" in refused.stderr, champion(project / "workspace")) == (
        1,
        True,
        "v2",
    )


def test_a_warm_start_reads_only_what_is_new(project):
    third = run_in_process(day(project, 2, *GOOD, "train.warm_start=true"))
    card = verified_card(Registry(Workspace(project / "workspace")).fetch(third.bundle))
    assert (card.warm_starts, len(card.epochs)) == (1, 1)
    assert third.verdict.figures["din"].gauc == pytest.approx(
        third.verdict.figures["champion"].gauc, abs=0.04
    )


def test_bad_data_changes_nothing(project):
    workspace, log = Workspace(project / "workspace"), day_log(2)
    before = (
        read_published(workspace),
        stored(project / "workspace" / "registry"),
        stored(project / "workspace" / "log"),
    )
    with pytest.raises(InputError, match="click"):
        run_pipeline(
            log_config(project, *GOOD, events=log["events"], impressions=log["impressions"].assign(label=0))
        )
    assert (
        read_published(workspace),
        stored(project / "workspace" / "registry"),
        stored(project / "workspace" / "log"),
    ) == before


def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(tmp_path):
    config, disk = day(tmp_path, 0, *GOOD), tmp_path / "workspace"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=600k", "tmpfs", disk]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mounting a small disk needs root")
    try:
        with pytest.raises(SeqrankError, match="has only 0 MB free"):
            run_pipeline(config)
        subprocess.run(["mount", "-o", "remount,size=200m", disk], check=True)
        assert run_in_process(config).outcome == "promoted"
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_overlapping_runs_are_refused(project):
    with (
        runs_folder(Workspace(project / "workspace")),
        pytest.raises(ConflictError, match="Another run"),
    ):
        run_in_process(day(project, 2, *GOOD))


def test_status_check_pages_on_old_data(two_days):
    checked = seqrank("status", "--check", workdir=two_days[0] / "workspace")
    assert checked.returncode == 1
    assert "alerts.data_days" in checked.stdout


@pytest.mark.parametrize("moment", ["Publishing history", "din epoch 1", "Smoke-testing v3"])
def test_a_killed_run_leaves_the_champion_usable_and_the_same_command_finishes(project, moment):
    workspace, config = Workspace(project / "workspace"), day(project, 2, *GOOD)
    registry = Registry(workspace)
    registry.rollback()
    registry.unpin()
    (project / "params.yaml").write_text(config.model_dump_json())
    command = [sys.executable, "-m", "seqrank", "run"]
    with subprocess.Popen(command, cwd=project, stderr=subprocess.PIPE, text=True) as doomed:
        assert any(moment in line for line in doomed.stderr)
        doomed.kill()

    asked = day_log(2)["impressions"][:5]
    asked.to_csv(project / "asked.csv", index=False)
    assert score(workspace.config(), project / "asked.csv", project / "scores.csv", {}) == 5
    assert (run_in_process(config).name, registry.read().champion_name) == ("v3", "v3")
    assert read_published(workspace).watermark == day_log(2)["events"].timestamp.max()
