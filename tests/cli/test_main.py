import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from seqrank.core.config import parse_config
from seqrank.core.config.reference import reference
from seqrank.core.errors import InputError
from seqrank.core.workspace import SavedConfig
from tests.cli.in_process import seqrank
from tests.cluster.servers import program
from tests.workspaces import TINY

ROOT = Path(__file__).parents[2]


def in_subprocess(*arguments, cwd):
    return subprocess.run(
        [sys.executable, "-m", "seqrank", *arguments], capture_output=True, text=True, cwd=cwd
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--events", "absent.csv"], "absent.csv"),
        (["run", "--config", "absent.yaml"], "Cannot read absent.yaml"),
        (["run", "--set", "train.epoch=3"], 'Did you mean "epochs"?'),
        (["run", "--set", "train.models=[dien]"], 'no model "dien"'),
        (["status", "--workdir", "nowhere"], "no workspace at"),
        (["score", "--requests", "a.csv", "--out", "b.csv"], "No run has published"),
        (["step", "gate", "evaluation=a"], "takes evaluation=... out=..."),
    ],
)
def test_a_users_mistake_is_one_sentence_and_exit_2(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    done = seqrank(*arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_the_real_commands_exit_with_zero(trained, tmp_path):
    """As processes, since a library can still abort the interpreter after the work is done."""
    shutil.copytree(trained.workdir, tmp_path / "workspace")
    (tmp_path / "params.yaml").write_text(TINY)
    (tmp_path / "requests.csv").write_text("request_id,user_id,item_id,timestamp\nr,u7,i1,2024-01-10\n")
    for command in ("check", "run", "score --requests requests.csv --out scores.csv", "report", "forget u7"):
        done = in_subprocess(*command.split(), cwd=tmp_path)
        assert done.returncode == 0, (command, done.stderr)
    assert (
        seqrank("status", "--check", "--workdir", tmp_path / "workspace").returncode == 1
    )  # the shop's data is years old


def test_make_names_the_python_that_it_lacks(tmp_path):
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    done = subprocess.run([program("make"), "PYTHON=absent"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "seqrank needs Python 3.14: install it" in done.stderr) == (2, True)


@pytest.mark.parametrize("command", ["--help", "status"])
def test_quick_commands_import_no_heavy_library(trained, command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "seqrank", command],
        capture_output=True,
        text=True,
        check=True,
        env=os.environ | {"SEQRANK_WORKDIR": trained.workdir},
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {
        "torch",
        "feast",
        "pandas",
        "numba",
        "bentoml",
        "duckdb",
        "great_expectations",
        "kfp",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gate: {tolerence: 0.1}", 'gate: unknown key "tolerence". Did you mean "tolerance"?'),
        ("models: {din: {preset: code}}", 'unknown preset "code"'),
        ("train: {epochs: 0}", "train.epochs: Input should be greater than 0"),
        ("gate: {tolerance: .nan}", "gate.tolerance"),
        ("train: [", "not valid YAML"),
        ("- a", "mapping of sections"),
    ],
)
def test_a_bad_config_names_the_key(text, message):
    with pytest.raises(InputError) as refusal:
        parse_config(text)
    assert message in str(refusal.value)


def test_a_preset_changes_defaults_only_and_survives_being_stored():
    config = parse_config("models: {dmr: {preset: paper, head: [4]}}\ngate:", ["seed=9007199254740993"])
    assert (config.models.dmr.head, config.models.dmr.signals, config.seed) == ((4,), (), 2**53 + 1)
    assert type(config).model_validate_json(config.model_dump_json()) == config


def test_stored_settings_with_a_key_from_another_release_still_open():
    stored = json.loads(SavedConfig(config=parse_config("serving: {max_rows: 7}")).dump())
    stored["config"]["serving"]["novelty"] = stored["config"]["new_section"] = 1
    assert SavedConfig.parse(json.dumps(stored).encode(), "here").config.serving.max_rows == 7


def test_a_run_started_in_the_checkout_gets_the_defaults():
    assert parse_config((ROOT / "params.yaml").read_text(), ["data.simulate=null"]) == parse_config("")


def test_the_config_reference_is_current():
    assert (ROOT / "docs" / "config.md").read_text() == reference(), "Run `make docs`."
