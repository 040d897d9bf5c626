import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from seqrank.core.config.models import TrainConfig
from seqrank.core.errors import SeqrankError
from seqrank.features.contract import UNKNOWN
from seqrank.models.registry import build_network
from seqrank.models.training.export import load_network
from seqrank.models.training.train_bundle import train_bundle
from seqrank.models.training.trainer import predict
from seqrank.models.training.warm_start import load_parent_weights
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.gauc import group_aucs
from seqrank.scoring.model_card import GRAPH
from tests.models.networks import steps_of
from tests.workspaces import HOUR, START, clubs_log, judged, log_config, make_dataset

QUICK = TrainConfig(epochs=1, batch=64, precision="fp32", threads=1)


@pytest.fixture(autouse=True)
def no_reranker(monkeypatch):
    """These tests are about the networks, and tests/scoring/test_reranker.py about the re-ranker."""
    monkeypatch.setattr("seqrank.models.training.reranker_examples.MIN_REQUESTS", 10**9)


def gains(verdict):
    return {
        name: verdict.figures[name].gauc - verdict.figures["popularity"].gauc for name in verdict.candidates
    }


@pytest.mark.parametrize("signals", ["[counters, similarity, affinity]", "[]"])
def test_each_model_finds_a_signal_planted_in_the_history(tmp_path, signals):
    only = [f"models.{name}.signals={signals}" for name in ("din", "dmr", "rib")]
    verdict = judged(
        log_config(tmp_path, "train.epochs=8", "train.patience=8", *only, **clubs_log()), tmp_path
    )
    assert min(gains(verdict).values()) > 0.25
    assert verdict.promote


@pytest.mark.parametrize("fault", ["shuffled", "coin_flips"])
def test_nothing_is_found_where_nothing_is_planted(tmp_path, fault):
    # So many users that the three models cannot tell them apart by their histories.
    verdict = judged(
        log_config(tmp_path, "train.batch=256", **clubs_log(users=2000, **{fault: True})), tmp_path
    )
    assert all(abs(verdict.figures[name].gauc - 0.5) < 0.04 for name in verdict.candidates)
    assert max(gains(verdict).values()) < 0.04
    assert not verdict.promote


def test_sampled_negatives_do_not_give_away_the_label(tmp_path):
    events = clubs_log(users=2000, clubs=1, items=300)["events"]
    verdict = judged(
        log_config(
            tmp_path, "train.models=[din]", "train.batch=256", "requests.repeats=false", events=events
        ),
        tmp_path,
    )
    assert verdict.figures["din"].gauc == pytest.approx(0.5, abs=0.025)
    assert verdict.basis == "sampled negatives"


def test_the_best_epoch_ships(tmp_path):
    dataset = make_dataset(log_config(tmp_path, **clubs_log(users=150, items=400)), tmp_path)
    config = TrainConfig(epochs=10, patience=10, batch=64, catch_up=False)
    card = train_bundle(
        "din", {"id_dropout": 0, "table_learning_rate": 0.3}, dataset, config, 0, tmp_path / "b"
    )
    curve = [epoch.validation_gauc for epoch in card.epochs]
    assert len(curve) == 10
    assert max(curve) > curve[-1]

    requests = dataset.requests(dataset.windows.validation)
    scores = Bundle(tmp_path / "b").replay(dataset.replay(), requests)
    request = np.repeat(np.arange(len(requests)), requests.sizes)
    shipped = group_aucs(requests.user[request], requests.label, scores, request).gauc
    assert shipped == pytest.approx(max(curve), abs=1e-6)
    assert scores.sum() == pytest.approx(requests.label.sum(), rel=0.1)


def test_a_seed_fixes_the_bundle(shop_dataset, tmp_path):
    first, again, other = (
        train_bundle("rib", {}, shop_dataset, QUICK, seed, tmp_path / name).checksums
        for name, seed in (("a", 2**53 + 1), ("b", 2**53 + 1), ("c", 2**53))
    )
    assert first == again
    assert first[GRAPH] != other[GRAPH]


def test_a_bundle_scores_the_same_in_a_new_process_without_torch(sampled_dataset, tmp_path):
    train_bundle("dmr", {}, sampled_dataset, QUICK, 0, tmp_path)
    script = """
import sys, numpy
from pathlib import Path
from seqrank.features.offline.dataset import Dataset
from seqrank.scoring.bundle import Bundle
dataset, folder = Dataset.load(Path(sys.argv[1])), Path(sys.argv[2])
numpy.save(folder / "scores", Bundle(folder).replay(dataset.replay(), dataset.requests(dataset.windows.gate)))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, sampled_dataset.folder, tmp_path], check=True)
    requests = sampled_dataset.requests(sampled_dataset.windows.gate)
    logits = predict(load_network(tmp_path), steps_of(sampled_dataset, requests))[:, 0]
    np.testing.assert_allclose(
        np.load(tmp_path / "scores.npy"), torch.sigmoid(torch.tensor(logits)), atol=1e-5
    )

    (tmp_path / GRAPH).write_bytes((tmp_path / GRAPH).read_bytes()[:-1])
    with pytest.raises(SeqrankError, match=r"checksum of model\.onnx"):
        Bundle(tmp_path)


def test_a_changed_catalogue_leaves_old_scores_alone_and_warm_starts_by_raw_id(tmp_path):
    log = clubs_log()
    old = make_dataset(log_config(tmp_path / "old", **log), tmp_path / "old")
    train_bundle("dmr", {}, old, QUICK, 0, tmp_path / "bundle")
    # Other users bring new items before all the rest, and change which items are most frequent.
    others = clubs_log(seed=1, items=80, start=START - 100 * HOUR)["events"].assign(
        user_id=lambda f: f.user_id + 1000
    )
    others = others[others.item_id % 3 == 0]
    new_log = log | {"events": pd.concat([others, log["events"]])}
    new = make_dataset(log_config(tmp_path / "new", **new_log), tmp_path / "new")
    before, after = old.vocabulary.values["item_id"], new.vocabulary.values["item_id"]
    assert set(after) > set(before)
    assert after[: len(before)] != before

    parent, network = load_network(tmp_path / "bundle"), build_network("dmr", new.contract, {})
    sums = load_parent_weights(network, new.vocabulary, tmp_path / "bundle")["item_ids.squares"]
    earlier_sums = load_file(tmp_path / "bundle" / "optimizer.safetensors")["item_ids.squares"]
    for code, item in enumerate(after, 2):
        row = before.index(item) + 2 if item in before else UNKNOWN
        assert torch.equal(network.item_ids.weight[code], parent.item_ids.weight[row])
        assert sums[code] == (earlier_sums[row] if item in before else 0)
        assert torch.equal(network.output.weight[code], parent.output.weight[row])
    assert not load_parent_weights(
        build_network("dmr", new.contract, {"width": 16}), new.vocabulary, tmp_path / "bundle"
    )

    # A model without signals reads only the user's own events, which are the same in both logs.
    train_bundle("din", {"signals": []}, old, QUICK, 0, tmp_path / "plain")
    bundle = Bundle(tmp_path / "plain")
    scores = [
        np.sort(
            bundle.replay(
                each.replay(bundle.card.contract, bundle.vocabulary), each.requests(each.windows.gate)
            )
        )
        for each in (old, new)
    ]
    np.testing.assert_allclose(*scores, atol=1e-6)


def test_position_bias_is_learnt_apart_from_the_items(tmp_path):
    """Club 0 is always shown first, where everything is clicked more. Without positions it looks better."""
    log, random = clubs_log(users=1200, coin_flips=True), np.random.default_rng(0)
    shown = log["impressions"]
    favoured = shown.item_id % 4 == 0
    shown["position"] = np.where(random.random(len(shown)) < np.where(favoured, 0.85, 0.15), 0, 1)
    shown["label"] = (random.random(len(shown)) < np.where(shown.position == 0, 0.6, 0.1)).astype(int)

    def advantage(name, impressions):
        dataset = make_dataset(
            log_config(tmp_path / name, events=log["events"], impressions=impressions), tmp_path / name
        )
        train_bundle(
            "din", {}, dataset, TrainConfig(epochs=3, patience=3, batch=64), 0, tmp_path / name / "b"
        )
        requests = dataset.requests(dataset.windows.gate)
        scores = Bundle(tmp_path / name / "b").replay(dataset.replay(), requests)
        is_favoured = dataset.timeline.items.ids["id"].to_numpy().astype(int)[requests.item] % 4 == 0
        return scores[is_favoured].mean() / scores[~is_favoured].mean()

    assert advantage("without", shown.drop(columns="position")) > 2
    assert advantage("with", shown) < 1.4
