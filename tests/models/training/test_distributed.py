"""Training under `torchrun`, with two real ranks on gloo."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from seqrank.components.train import train
from seqrank.core.config import parse_config
from seqrank.models.training.checkpoint import Checkpoints
from seqrank.models.training.train_step import TrainStep
from seqrank.scoring.model_card import BUNDLE, ModelCard
from tests.cluster.servers import free_ports
from tests.models.training import ranks
from tests.workspaces import clubs_log, log_config, make_dataset

SETTINGS = "train: {epochs: 3, patience: 3, batch: 64, precision: fp32, threads: 1, checkpoint_seconds: 0}"


def torchrun(*command, succeeds=True):
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *options, *map(str, command)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        timeout=600,
        text=True,
    )
    assert (done.returncode == 0) == succeeds, done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def clubs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clubs")
    make_dataset(log_config(folder, **clubs_log()), folder)
    return folder / "dataset"


def test_two_ranks_make_the_update_of_one_process_on_the_same_batch(sampled_dataset, tmp_path):
    torchrun("-m", ranks.__name__, sampled_dataset.folder, tmp_path)
    for name in ranks.SECTIONS:
        train_step = TrainStep(ranks.network_of(name, sampled_dataset), False)
        before = {key: each.clone() for key, each in train_step.network.state_dict().items()}
        for shares in ranks.SHARES:
            train_step.learn(ranks.step_of(sampled_dataset, shares[0].start, shares[1].stop))
        alone = train_step.network.state_dict()
        first, second = (torch.load(tmp_path / f"{name}{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first, second, atol=0, rtol=0)
        for key in (key for key, _ in train_step.network.named_parameters()):
            assert (first[key] - alone[key]).norm() <= 0.01 * (alone[key] - before[key]).norm(), key


def test_a_job_that_loses_a_rank_resumes_and_ends_as_good_as_one_process(clubs, tmp_path):
    (tmp_path / "params.yaml").write_text(f"workdir: {tmp_path}\n{SETTINGS}")
    step = ["step", "train", "--config", tmp_path / "params.yaml", "model=din"]
    step += [f"dataset={clubs}", f"out={tmp_path / 'group'}"]
    torchrun("-m", "tests.models.training.killed_rank", *step, succeeds=False)
    assert not (tmp_path / "group" / BUNDLE).exists()

    assert "resumes from a checkpoint, after 40 steps" in torchrun("-m", "seqrank", *step)
    assert not (tmp_path / "checkpoints" / "din.pt").exists()
    train(parse_config(SETTINGS, [f"workdir={tmp_path}"]), "din", clubs, tmp_path / "alone")
    group, alone = (ModelCard.load(tmp_path / name / BUNDLE) for name in ("group", "alone"))
    assert len(group.epochs) == 3
    assert group.export_gap < 1e-5
    assert group.validation_gauc == pytest.approx(alone.validation_gauc, abs=0.02)
    assert group.validation_gauc > 0.8


def test_a_training_that_is_stopped_again_and_again_ends_on_the_same_bytes(clubs, tmp_path, monkeypatch):
    config = parse_config(SETTINGS, [f"workdir={tmp_path}", "train.epochs=2"])
    save, stops = Checkpoints.save, [(0, 5), (1, 3), (2, 1)]  # the first epoch, the second, and the last pass

    def save_and_stop(checkpoints, position, state):
        if stops and (len(position.epochs), position.steps) == stops[0]:
            save(checkpoints, position, state)
            raise KeyboardInterrupt(stops.pop(0))

    monkeypatch.setattr(Checkpoints, "save", save_and_stop)
    for _ in range(len(stops)):
        with pytest.raises(KeyboardInterrupt):
            train(config, "rib", clubs, tmp_path / "resumed")
    for name in ("resumed", "whole"):
        assert (tmp_path / "checkpoints" / "rib.pt").exists() == (name == "resumed")
        train(config, "rib", clubs, tmp_path / name)
    whole, resumed = (ModelCard.load(tmp_path / name / BUNDLE) for name in ("whole", "resumed"))
    assert resumed == whole
