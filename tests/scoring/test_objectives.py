"""From a model's outputs to one score, and the GAUC that judges it."""

from itertools import permutations

import numpy as np
import pytest
from scipy.special import logit

from seqrank.core.config import parse_config
from seqrank.core.errors import InputError
from seqrank.features.contract import ObjectiveSpec
from seqrank.models.training.calibration import fit_intercepts, fit_slopes
from seqrank.scoring.gauc import group_aucs
from seqrank.scoring.objectives import as_weights, blend, expected, shared_columns


def spec(name, weight=1, **more):
    usual = {"valued": False, "window": 1, "is_label": name == "click", "max_value": 100}
    return ObjectiveSpec(name=name, weight=weight, **usual | more)


@pytest.fixture
def contract(shop_dataset):
    objectives = (spec("click"), spec("hide", -2), spec("buy", 0.5, valued=True))
    return shop_dataset.contract.model_copy(update={"objectives": objectives})


def test_a_behaviour_is_predicted_with_and_without_a_click_and_times_its_value(contract):
    outputs = np.array([[*logit([0.2, 0.1, 0.05, 0.5, 0.01]), np.log(value)] for value in (30, 5000)])
    predictions = expected(contract, outputs)
    np.testing.assert_allclose(predictions, [[0.2, 0.06, 0.108 * 30], [0.2, 0.06, 0.108 * 100]])
    assert blend(contract, predictions)[0] == pytest.approx(0.2 - 2 * 0.06 + 0.5 * 3.24)
    assert blend(contract, predictions, "hide")[0] == pytest.approx(0.06)
    assert blend(contract, predictions, {"buy": 1, "click": 10})[0] == pytest.approx(5.24)
    with pytest.raises(InputError, match=r'does not predict "like"\. It predicts click, hide, buy'):
        blend(contract, predictions, "like")


def test_another_models_objectives_are_matched_by_meaning(contract, shop_dataset, sampled_dataset):
    theirs = (spec("buy"), spec("hide"), spec("view", is_label=True))
    other = contract.model_copy(update={"objectives": theirs})
    assert shared_columns(contract, other) == {"click": 2, "hide": 1}
    assert shared_columns(contract, shop_dataset.contract) == {"click": 0}
    assert shared_columns(contract, sampled_dataset.contract) == {}


def test_each_output_is_calibrated_on_its_own_rows_unless_they_are_too_few(contract):
    random = np.random.default_rng(0)
    truth = random.normal([0, -2, -12, -1, -3, 3], 1, size=(20_000, 6))
    targets = (random.logistic(size=truth.shape) < truth).astype(float)
    targets[:, 5], targets[::2, 1] = random.exponential(np.exp(truth[:, 5])), np.nan
    outputs = truth * [2, 2, 2, 1, 1, 1] + 1
    slopes = fit_slopes(contract, outputs, targets)
    assert slopes == pytest.approx([0.5, 0.5, 1, 1, 1, 1], abs=0.06)
    shifts = fit_intercepts(contract, slopes, outputs, targets)
    assert shifts == pytest.approx([-0.5, -0.5, 0, -1, -1, -1], abs=0.12)


@pytest.mark.parametrize("seed", range(5))
def test_gauc_of_gains_weighs_each_pair_by_its_difference(seed):
    random = np.random.default_rng(seed)
    users, scores = random.integers(12, size=70), random.integers(6, size=70) / 7
    gains = random.choice([-2, 0, 0, 0, 1, 19.9], size=70) * (users > 1) + 0.1
    total = weight = 0
    for rows in (np.flatnonzero(users == user) for user in range(12)):
        pairs = [(i, j) for i, j in permutations(rows, 2) if gains[i] > gains[j]]
        if pairs:
            wins = [(1 + np.sign(scores[i] - scores[j])) / 2 for i, j in pairs]
            total += len(rows) * np.average(wins, weights=[gains[i] - gains[j] for i, j in pairs])
            weight += len(rows)
    assert group_aucs(users, gains, scores).gauc == pytest.approx(total / weight)

    graded, usual = (group_aucs(users, (gains > 1).astype(kind), scores) for kind in (float, int))
    assert (graded.gauc, graded.left_out) == (pytest.approx(usual.gauc), usual.left_out)


@pytest.mark.parametrize(
    "asked", [{}, {"a": 0}, {"a": "1"}, {"a": True}, {"a": np.nan}, {"a": 1e30}, ["a"], 3]
)
def test_what_is_no_blend_is_refused(asked):
    with pytest.raises(InputError):
        as_weights(asked)


def test_the_config_takes_a_list_weights_or_settings():
    def weights(text):
        return {name: each.weight for name, each in parse_config(f"objectives: {text}").objectives.items()}

    assert weights("") == weights("[]") == {}
    assert weights("[click, like]") == {"click": 1, "like": 1}
    assert weights("{click: , hide: -2, buy: {weight: 0.1, value: true}}") == {
        "click": 1,
        "hide": -2,
        "buy": 0.1,
    }
    for text, cause in [
        ("{hide: -1}", "above 0"),
        ("[{like: 5}]", "write a list"),
        ("{a: {wieght: 1}}", "weight"),
    ]:
        with pytest.raises(InputError, match=cause):
            weights(text)
