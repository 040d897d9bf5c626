"""Signals are declared once, and a bundle reads those that it names."""

import shutil

import numpy as np
import pytest

from seqrank.core.errors import SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.features.contract import FORMAT_1_SIGNALS
from seqrank.features.signals import registry
from seqrank.features.signals.registry import declared, signal, signal_columns
from seqrank.release.registry import Registry
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.model_card import ModelCard


def signals_of(dataset, names):
    replay = dataset.replay(dataset.contract.model_copy(update={"signals": names}))
    return next(replay.batches(dataset.requests(dataset.windows.gate[:20])))


def test_a_contract_gets_its_own_signals_in_its_own_order(shop_dataset):
    contract = shop_dataset.contract
    assert contract.signals == tuple(declared())
    whole = signals_of(shop_dataset, contract.signals).inputs.signals
    blocks = {each.name: whole[:, at] for each, at in signal_columns(contract)}
    names = tuple(np.random.default_rng(0).permutation(list(blocks))[:12].tolist())
    some = signals_of(shop_dataset, names).inputs.signals
    np.testing.assert_array_equal(some, np.hstack([blocks[name] for name in names]))


def test_a_new_signal_leaves_older_contracts_as_they_were(shop_dataset, monkeypatch, request):
    before = signals_of(shop_dataset, None).inputs.signals
    monkeypatch.setattr(registry, "_DECLARED", dict(declared()))
    request.addfinalizer(declared.cache_clear)
    declared.cache_clear()
    signal("a_length", "affinity")(lambda raw: raw.per_candidate(raw.histories.lengths))
    with pytest.raises(SeqrankError, match='Two signals are called "a_length"'):
        signal("a_length", "affinity")(len)

    np.testing.assert_array_equal(signals_of(shop_dataset, None).inputs.signals, before)
    batch = signals_of(shop_dataset, (*FORMAT_1_SIGNALS, "a_length"))
    np.testing.assert_array_equal(batch.inputs.signals[:, -1], batch.lengths.repeat(batch.sizes))
    assert "a_length" in declared()


def test_a_bundle_that_reads_an_undeclared_signal_is_refused(trained, tmp_path):
    versions = Registry(Workspace(trained.workdir))
    folder = shutil.copytree(versions.fetch(versions.read().champion.bundle), tmp_path / "bundle")
    card = ModelCard.load(folder)
    card.contract.signals += ("weather",)
    card.save(folder)
    with pytest.raises(SeqrankError, match='reads the signal "weather"'):
        Bundle(folder)
