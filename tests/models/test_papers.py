"""Each fast model against its plain reference, on outputs and gradients."""

import numpy as np
import pytest
import torch

from seqrank.core.config.models import DinConfig, ModelConfig
from seqrank.core.errors import InputError
from seqrank.features.offline.word2vec import skip_gram
from seqrank.models.layers.embeddings import Embedding, SampledOutput
from seqrank.models.training.sparse_optimizer import SparseOptimizer
from seqrank.models.training.train_step import TrainStep, listwise_loss
from tests.models import reference
from tests.models.networks import one_batch, random_network

VARIANTS = [
    ("base", {"preset": "paper"}),
    ("din", {}),
    ("din", {"preset": "paper"}),
    ("din", {"preset": "paper", "softmax": True, "activation": "prelu"}),
    ("din", {"activation": "sigmoid", "signals": ["counters"]}),
    ("dmr", {}),
    ("dmr", {"preset": "paper"}),
    ("dmr", {"preset": "code"}),
    ("dmr", {"preset": "paper", "user_to_item": False}),
    ("dmr", {"preset": "paper", "item_to_item": False}),
    ("dmr", {"preset": "paper", "positions": False, "shared_table": True}),
    ("rib", {}),
    ("rib", {"preset": "paper", "cell": "lstm"}),
    ("rib", {"preset": "paper", "behavior": False, "dwell": False}),
]


def gradients(network, loss):
    network.zero_grad()
    loss.backward()
    return {
        name: weight.grad.clone() for name, weight in network.named_parameters() if weight.grad is not None
    }


def assert_same(network, fast, plain):
    torch.testing.assert_close(fast, plain, atol=2e-4, rtol=1e-3)
    mix = torch.randn_like(fast)
    found, expected = gradients(network, (fast * mix).sum()), gradients(network, (plain * mix).sum())
    assert found.keys() == expected.keys()
    for name in found:
        torch.testing.assert_close(
            found[name], expected[name], atol=1e-3 * max(1, expected[name].abs().max()), rtol=0, msg=name
        )


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("name", "section"), VARIANTS, ids=str)
def test_scores_and_gradients_follow_the_paper(shop_dataset, name, section, training):
    steady = {"id_dropout": 0} | ({"dropout": 0} if name == "rib" else {})
    network, step = (
        random_network(name, shop_dataset, **section | steady).train(training),
        one_batch(shop_dataset),
    )
    assert {0, shop_dataset.contract.history} <= set(step.layout.segment_ids.bincount().tolist())

    fast = network(step.inputs, step.layout)[0].logits
    assert_same(network, fast, getattr(reference, name)(network, *network.embed(step.inputs, step.layout)))


@pytest.mark.parametrize("preset", ["default", "paper", "code"])
def test_dmr_predicts_the_last_event_from_those_before(shop_dataset, preset):
    network = random_network("dmr", shop_dataset, preset=preset, auxiliary_negatives=6)
    step = one_batch(shop_dataset, 12)
    negatives = network.sampler.draw()
    network.sampler.draw = lambda: negatives

    _, state, candidates = network(step.inputs, step.layout)
    fast = network.auxiliary_loss(state, candidates, step.targets.labels > 0)
    history, _ = network.embed(step.inputs, step.layout)
    assert_same(network, fast, reference.dmr_auxiliary(network, history, negatives))


@pytest.mark.parametrize("lengths", [[0], [1], [0, 1]])
def test_dmr_has_no_auxiliary_loss_on_histories_shorter_than_two(shop_dataset, lengths):
    network, step = (
        random_network("dmr", shop_dataset, preset="paper"),
        one_batch(shop_dataset, lengths=lengths),
    )
    _, state, candidates = network(step.inputs, step.layout)
    assert network.auxiliary_loss(state, candidates, step.targets.labels > 0) == 0


def test_rib_trains_a_full_softmax_on_the_next_item(sampled_dataset):
    network, step = random_network("rib", sampled_dataset, preset="paper"), one_batch(sampled_dataset)
    _, state, candidates = network(step.inputs, step.layout)
    fast = network.auxiliary_loss(state, candidates, (step.targets.labels > 0) & step.targets.real)

    history, _ = network.embed(step.inputs, step.layout)
    states = torch.stack(
        [reference.rib_state(network, history, reference.events_of(history, r))[0] for r in range(6)]
    )
    every_item = network.output(torch.arange(1, sampled_dataset.contract.items))
    assert_same(
        network,
        fast,
        torch.nn.functional.cross_entropy(states @ every_item.t(), candidates.codes[:, 0, 0] - 1),
    )


def test_dmr_names_an_attribute_that_it_cannot_match_on(shop_dataset):
    with pytest.raises(InputError, match='no categorical attribute "price"'):
        random_network("dmr", shop_dataset, match_on="price")


def test_negatives_are_drawn_by_frequency_and_never_padding():
    table = Embedding("", 4, 2)
    table.counts.copy_(torch.tensor([500.0, 1, 16, 81]))
    torch.manual_seed(0)
    shares = SampledOutput(table, 50_000, first=1).draw().bincount() / 50_000
    torch.testing.assert_close(shares, torch.tensor([0, 1, 8, 27]) / 36, atol=0.01, rtol=0)


def row_steps(config, *batches):
    """A table's weights before and after steps, each given as codes and the gradient of each look-up."""
    table = Embedding("", 5, 2)
    table.counts.copy_(torch.tensor([1.0, 1, 4, 10, 2]))
    before, optimizer = table.weight.detach().clone(), SparseOptimizer(table, config)
    for codes, gradient in batches:
        table.record()
        (table(torch.tensor(codes)) * torch.tensor(gradient)).sum().backward()
        optimizer.step(optimizer.take_grad())
    return before, table.weight.detach(), optimizer.state


def test_regularisation_reaches_each_present_row_once():
    config = ModelConfig(regularization=0.01, table_optimizer="adam")
    before, _, state = row_steps(config, ([2, 2, 2, 3], [0.0, 0.0]))
    expected = 0.01 * before * torch.tensor([0, 0, 1 / 4, 1 / 10, 0])[:, None]
    torch.testing.assert_close(state["means"] / 0.1, expected)


def test_row_adagrad_sums_repeats_before_it_scales():
    before, after, _ = row_steps(ModelConfig(table_learning_rate=0.5), *[([1, 1], [3.0, 4.0])] * 2)
    before[1] -= 0.5 * torch.tensor([6.0, 8.0]) * (50**-0.5 + 100**-0.5)
    torch.testing.assert_close(after, before)


def test_lazy_adam_is_pytorchs_sparse_adam():
    batches = [([1, 1, 4], [3.0, -4.0]), ([2], [0.5, 1.0]), ([4, 2, 1], [-1.0, 0.1])]
    before, after, _ = row_steps(ModelConfig(table_optimizer="adam", table_learning_rate=0.1), *batches)
    table = torch.nn.Embedding.from_pretrained(before, freeze=False, sparse=True)
    optimizer = torch.optim.SparseAdam(table.parameters(), lr=0.1)
    for codes, gradient in batches:
        optimizer.zero_grad()
        (table(torch.tensor(codes)) * torch.tensor(gradient)).sum().backward()
        optimizer.step()
    torch.testing.assert_close(after, table.weight.detach())


@pytest.mark.parametrize("preset", DinConfig.PRESETS)
def test_a_step_leaves_absent_rows_untouched(shop_dataset, preset):
    network = random_network("din", shop_dataset, preset=preset, id_dropout=0).train()
    train_step, step = TrainStep(network, False), one_batch(shop_dataset, 2)
    train_step.learn(one_batch(shop_dataset, 50))
    before = network.item_ids.weight.detach().clone()
    train_step.learn(step)
    moved = (network.item_ids.weight != before).any(1).nonzero()[:, 0]
    present = torch.cat([step.inputs.event_codes[:, 0], step.inputs.candidate_codes[:, 0]])
    assert 0 < len(moved) < len(before) / 2
    assert set(moved.tolist()) <= set(present.tolist())


def test_the_listwise_loss_spans_the_rows_of_a_request():
    chances = torch.tensor([[0.5, 0.2], [0.3, 0.9], [0.1, 0.4]])
    real = torch.tensor([[True, True], [True, False], [True, True]])
    clicked = torch.tensor([[False, True], [False, False], [False, True]])
    loss = listwise_loss(chances.log(), clicked, real, torch.tensor([0, 0, 1]))
    assert loss == pytest.approx(-np.log(0.2 / 1.0) - np.log(0.4 / 0.5), abs=1e-5)


def test_skip_gram_puts_items_of_the_same_visits_together():
    random = np.random.default_rng(0)
    tokens = (random.integers(10, size=(400, 8)) * 2 + np.arange(400)[:, None] % 2).ravel()
    vectors = skip_gram(np.arange(401) * 8, tokens, 20, 8, seed=0)
    closeness = vectors @ vectors.T
    same = np.arange(20)[:, None] % 2 == np.arange(20) % 2
    assert closeness[same].min() > closeness[~same].max()
