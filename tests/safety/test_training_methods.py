"""Training does what each method intends, and no cache outlives the code."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import seqrank
from seqrank.core.config.models import TrainConfig
from seqrank.models.layers.embeddings import tables_of
from seqrank.models.registry import build_network
from seqrank.models.training import trainer as training
from seqrank.models.training.export import load_network
from seqrank.models.training.train_bundle import train_bundle
from seqrank.models.training.train_step import TrainStep
from seqrank.models.training.trainer import Trainer
from tests.models.networks import one_batch, random_network
from tests.workspaces import clubs_log, log_config

QUICK = TrainConfig(epochs=1, batch=256, precision="fp32")


def test_a_warm_start_goes_on_with_adagrads_sums(shop_dataset, tmp_path, monkeypatch):
    ends, starts, finish, run_pass = [], [], TrainStep.finish, Trainer._run_pass

    def sums(train_step):
        return [each.state["squares"].clone() for each in train_step.tables]

    monkeypatch.setattr(TrainStep, "finish", lambda self: (ends.append(sums(self)), finish(self)))
    train_bundle("din", {}, shop_dataset, QUICK, 0, tmp_path / "parent")
    last = ends[-1]
    monkeypatch.setattr(
        Trainer, "_run_pass", lambda self, *each: (starts.append(sums(each[0])), run_pass(self, *each))[1]
    )
    assert train_bundle(
        "din", {}, shop_dataset, QUICK, 0, tmp_path / "child", tmp_path / "parent"
    ).warm_starts
    assert last[0].sum() > 0
    torch.testing.assert_close(starts[0], last, rtol=0, atol=0)


def test_the_regulariser_counts_how_often_each_user_and_context_value_is_trained_on(shop_dataset):
    network = build_network("din", shop_dataset.contract, {})
    Trainer("din", network, shop_dataset, QUICK, 0)
    candidates = len(shop_dataset.requests(shop_dataset.windows.training).item)
    tables = [each for each in tables_of(network) if each.name.startswith(("user.", "context."))]
    assert {each.name.partition(".")[0] for each in tables} == {"user", "context"}
    assert [each.counts.sum() for each in tables] == [candidates] * len(tables)


@pytest.mark.parametrize(
    ("name", "section"), [("din", {"activation": "dice"}), ("dmr", {"batch_norm": True})]
)
def test_filler_candidates_stay_out_of_batch_statistics(shop_dataset, name, section):
    step = one_batch(shop_dataset)
    real = step.targets.real.clone()
    real[:, -1] = False

    def outcome(filler_price):
        numbers = step.inputs.candidate_numbers.clone()
        numbers[~real.flatten()] = filler_price
        filled = replace(
            step,
            inputs=step.inputs._replace(candidate_numbers=numbers),
            targets=step.targets._replace(real=real),
        )
        network = random_network(name, shop_dataset, id_dropout=0, **section).train()
        loss = TrainStep(network, bf16=False).loss(filled)
        return [loss.detach(), *(each for key, each in network.named_buffers() if "running_" in key)]

    torch.testing.assert_close(outcome(0), outcome(50))


def test_the_calibrations_slope_is_fitted_before_its_window_is_trained_on(
    shop_dataset, tmp_path, monkeypatch
):
    order, run_pass = [], Trainer._run_pass
    monkeypatch.setattr(
        Trainer, "_run_pass", lambda self, *each: (order.append(each[-1]), run_pass(self, *each))[1]
    )
    monkeypatch.setattr(training, "fit_slopes", lambda *each: order.append("slope") or [0.5])
    train_bundle("din", {}, shop_dataset, QUICK, 0, tmp_path)
    assert order == ["din epoch 1", "slope", "din catching up"]
    assert load_network(tmp_path).slope == 0.5


def test_an_edit_to_a_model_changes_what_every_cache_is_keyed_by(tmp_path):
    """The run's folder for `seqrank run`, the manifest's folder for DVC, and the snapshot's URL for KFP."""
    shutil.copytree(Path(seqrank.__file__).parent, tmp_path / "code/seqrank")
    config = log_config(tmp_path, events=clubs_log()["events"])
    script = f"""
from pathlib import Path
from seqrank.components.ingest import ingest
from seqrank.components.kubeflow.cache_keys import save_snapshot
from seqrank.components.standing import run_key
from seqrank.core.config import Config
from seqrank.core.documents import digest
from seqrank.core.workspace import Workspace
config, out = Config.model_validate_json({config.model_dump_json()!r}), Path("manifest")
print(run_key(config, ingest(config, out)), save_snapshot(Workspace(config.workdir), out))
print(digest(*(each.read_bytes() for each in sorted(out.iterdir()))))"""

    def keys():
        variables = os.environ | {"PYTHONPATH": str(tmp_path / "code")}
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables).split()

    first, again = keys(), keys()
    with (tmp_path / "code/seqrank/models/din.py").open("a") as file:
        file.write("Din.ranking_loss = False\n")
    assert first == again
    assert np.not_equal(keys(), first).tolist() == [True] * 3
