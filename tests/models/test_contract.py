"""What every model must do, with every preset."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

from seqrank.core.errors import InputError
from seqrank.features.contract import PADDING, UNKNOWN, ObjectiveSpec
from seqrank.features.data.tables import Requests
from seqrank.features.signals.assemble import padded
from seqrank.models.ops.jagged import JaggedOps
from seqrank.models.registry import build_network
from seqrank.models.training.export import export
from seqrank.models.training.train_step import TrainStep
from seqrank.models.training.trainer import predict, predict_scores
from seqrank.scoring.model_card import GRAPH
from seqrank.scoring.objectives import probability
from tests.models.networks import NAMES, PRESETS, one_batch, random_network, steps_of


@pytest.fixture(scope="module", params=PRESETS, ids="-".join)
def network(request, shop_dataset):
    name, preset = request.param
    return random_network(name, shop_dataset, preset=preset)


@pytest.fixture(scope="module")
def served(network, shop_dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    export(network, inputs_of(shop_dataset, [0], [[0, 1]]), folder)
    session = onnxruntime.InferenceSession(folder / GRAPH)

    def run(inputs):
        return probability(
            session.run(["logits"], {each.name: getattr(inputs, each.name) for each in session.get_inputs()})[
                0
            ]
        )

    return run


def requests_of(dataset, users, items):
    flat = np.concatenate(items).astype(np.int32)
    context = dataset.timeline.impressions.context.take(np.zeros(len(flat), int))
    time = np.full(len(users), dataset.timeline.end)
    return Requests.unlabelled(np.array(users, np.int32), time, np.array([*map(len, items)]), flat, context)


def inputs_of(dataset, users, items):
    return next(dataset.replay().batches(requests_of(dataset, users, items))).inputs


def scores_of(network, dataset, users, items):
    return predict_scores(network, steps_of(dataset, requests_of(dataset, users, items)))


def busiest(dataset):
    return int(np.diff(dataset.timeline.events.offsets).argmax())


def test_a_score_ignores_the_other_candidates_and_users(network, served, shop_dataset):
    user, many = busiest(shop_dataset), np.arange(500)  # most of them unknown
    alone = scores_of(network, shop_dataset, [user], [[7]])[0]
    among = scores_of(network, shop_dataset, [user], [many])
    beside = scores_of(network, shop_dataset, [3, user, 10**6], [[1, 2], [9, 7, 7], [7]])
    assert [among[7], beside[3], beside[4]] == pytest.approx([alone] * 3, abs=1e-5)
    assert served(inputs_of(shop_dataset, [user], [[7]]))[0] == pytest.approx(alone, abs=1e-5)
    np.testing.assert_allclose(served(inputs_of(shop_dataset, [user], [many])), among, atol=1e-5)
    assert among.std() > 1e-4


def test_an_unknown_user_is_served_as_trained(network, served, shop_dataset):
    inputs = inputs_of(shop_dataset, [10**6], [[1, 2, 10**6]])
    assert len(inputs.actions) == 0
    np.testing.assert_allclose(
        served(padded(inputs, 1)), scores_of(network, shop_dataset, [10**6], [[1, 2, 10**6]]), atol=1e-5
    )


def test_events_move_the_score_and_padding_does_not(served, shop_dataset):
    inputs = inputs_of(shop_dataset, [busiest(shop_dataset)], [np.arange(20)])
    events, original = len(inputs.actions), served(inputs)
    for place in (0, events // 2, events - 1):
        codes = inputs.event_codes.copy()
        codes[place, 0] = 2 if codes[place, 0] != 2 else 3
        assert np.abs(served(inputs._replace(event_codes=codes)) - original).max() > 1e-6

    noisy = padded(inputs, 5)
    noisy.event_codes[events:, 1:], noisy.event_numbers[events:], noisy.actions[events:, :3] = 2, 3, 2
    noisy.relations[events * 20 :] = 0.7
    assert (noisy.event_codes[events:, 0] == PADDING).all()
    np.testing.assert_allclose(served(noisy), original, atol=1e-6)


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("lengths", [[0], [1]])
def test_short_histories_give_finite_scores_and_gradients(network, shop_dataset, lengths, bf16):
    fresh = type(network)(network.contract, network.config).train()
    loss = TrainStep(fresh, bf16).loss(one_batch(shop_dataset, 4, lengths))
    loss.backward()
    assert loss.isfinite()
    assert all(weight.grad.isfinite().all() for weight in fresh.parameters() if weight.grad is not None)


def test_batch_padding_changes_neither_loss_nor_gradients(network, shop_dataset):
    requests, found = shop_dataset.requests(shop_dataset.windows.gate[:9]), []
    for multiple in (1, 101):
        step = next(steps_of(shop_dataset, requests, multiple=multiple))
        torch.manual_seed(0)
        loss = TrainStep(network, False).loss(step)
        gradients = torch.autograd.grad(loss, list(network.parameters()), allow_unused=True)
        found.append([loss, *(each for each in gradients if each is not None)])
    assert len(step.inputs.actions) > step.layout.sum(torch.ones(len(step.inputs.actions), 1)).sum()
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


def test_the_unknown_row_is_trained_and_padding_is_not(network, shop_dataset):
    fresh = type(network)(network.contract, network.config).train()
    step, before = one_batch(shop_dataset, 100), fresh.item_ids.weight.detach().clone()
    known = step.inputs._replace(
        event_codes=step.inputs.event_codes.clamp(min=2),
        candidate_codes=step.inputs.candidate_codes.clamp(min=2),
    )
    TrainStep(fresh, False).learn(replace(step, inputs=known))
    assert not torch.equal(fresh.item_ids.weight[UNKNOWN], before[UNKNOWN])
    assert torch.equal(fresh.item_ids.weight[PADDING], before[PADDING])


@pytest.mark.parametrize("bf16", [False, True])
def test_pytorch_jagged_ops_agree_with_the_numba_ones(network, shop_dataset, bf16):
    found, requests = [], shop_dataset.requests(shop_dataset.windows.gate[:40])
    for plain in (False, True):
        step = next(steps_of(shop_dataset, requests, multiple=101))
        if plain:
            vars(step)["layout"] = JaggedOps(step.lengths, len(step.inputs.actions), step.longest)
        torch.manual_seed(0)
        loss = TrainStep(network, bf16).loss(step)
        gradients = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
        found.append(torch.cat([each.flatten() for each in (loss, *gradients)]))
    assert (found[0] - found[1]).norm() < (0.05 if bf16 else 1e-4) * found[1][1:].norm() + bf16 * 0.01 * loss


def test_a_step_off_the_cpu_reads_nothing_back(network, shop_dataset):
    """A tensor on the meta device has no values, so whatever would make a GPU wait raises here."""
    train_step = TrainStep(type(network)(network.contract, network.config).to("meta").train(), False)
    train_step.optimizer = torch.optim.SGD(train_step.dense)  # the fused Adam has no kernel for that device
    assert train_step.learn(one_batch(shop_dataset).map(lambda each: each.to("meta"))).is_meta


def with_objectives(contract):
    rates = {"rate_after_click": 0.2, "rate_without_click": 0.01, "mean_value": 20, "max_value": 90}
    # A behaviour that the shop counts would add a signal, which the dataset's batches do not have.
    gift = ObjectiveSpec(name="gift", weight=1, valued=True, window=1, is_label=False, **rates)
    return contract.model_copy(update={"objectives": (gift,)})


@pytest.mark.parametrize("name", NAMES)
def test_every_model_trains_and_serves_a_head_for_each_objective(name, shop_dataset, tmp_path):
    network, step = build_network(name, with_objectives(shop_dataset.contract), {}), one_batch(shop_dataset)
    outcomes = torch.tensor([1, torch.nan, 35]).expand(*step.targets.labels.shape, 3)
    step, last = (
        replace(step, targets=step.targets._replace(outcomes=outcomes)),
        network.objective_heads.towers[0][-1],
    )
    TrainStep(network.train(), False).loss(step).backward()
    assert last.bias.grad.sign().tolist() == [-1, 0, -1]

    requests, inputs = (each(shop_dataset, [3], [[1, 2, 3, 4, 5]]) for each in (requests_of, inputs_of))
    export(network.eval(), inputs_of(shop_dataset, [0], [[0, 1]]), tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / GRAPH)
    [served] = session.run(
        ["logits"], {each.name: getattr(inputs, each.name) for each in session.get_inputs()}
    )
    assert served.shape == (5, 4)
    np.testing.assert_allclose(served, predict(network, steps_of(shop_dataset, requests)), atol=1e-5)

    on_meta = TrainStep(network.to("meta").train(), False)
    assert on_meta.loss(step.map(lambda each: each.to("meta"))).is_meta


def test_a_model_without_a_head_refuses_objectives(shop_dataset):
    network = build_network("rib", with_objectives(shop_dataset.contract), {"preset": "paper"})
    with pytest.raises(InputError, match="objectives need a model that ranks through a `Head`"):
        TrainStep(network, False).loss(one_batch(shop_dataset))
