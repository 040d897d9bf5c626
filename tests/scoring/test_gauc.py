import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from seqrank.scoring import gauc
from seqrank.scoring.gauc import group_aucs, ratio_interval, relative_improvement


def test_the_worked_example():
    users, labels = np.array([0, 0, 1, 1, 1, 2, 2]), np.array([1, 0, 1, 0, 0, 0, 0])
    aucs = group_aucs(users, labels, np.array([0.9, 0.1, 0.4, 0.4, 0.4, 0.3, 0.2]))
    assert (aucs.gauc, aucs.users, aucs.left_out) == (pytest.approx(0.70), 2, 1)


@pytest.mark.parametrize("rows", [0, 2])
def test_one_class_alone_is_undefined(rows):
    aucs = group_aucs(np.zeros(rows, int), np.zeros(rows, int), np.arange(rows, dtype=float))
    assert (aucs.gauc, aucs.interval(0.025)) == (None, None)


def test_scores_that_are_not_numbers_are_refused():
    with pytest.raises(ValueError, match="not finite"):
        group_aucs(np.zeros(2, int), np.array([0, 1]), np.array([0.1, np.nan]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), rows=st.integers(20, 900), users=st.integers(1, 5), nested=st.booleans())
def test_it_agrees_with_scikit_learn_in_any_row_order(seed, rows, users, nested):
    random = np.random.default_rng(seed)
    user, labels, scores = (
        random.integers(users, size=rows),
        random.integers(2, size=rows),
        random.integers(6, size=rows) / 5,
    )
    groups = user * 2 + random.integers(2, size=rows) if nested else user
    mixed = [groups == group for group in set(groups) if len(set(labels[groups == group])) == 2]
    expected = np.average(
        [roc_auc_score(labels[each], scores[each]) for each in mixed], weights=[each.sum() for each in mixed]
    )
    assert group_aucs(user, labels, scores, groups if nested else None).gauc == pytest.approx(expected)


def test_the_interval_covers_the_truth_as_often_as_it_says():
    random, covered = np.random.default_rng(0), 0
    for _ in range(300):
        weight = np.ceil(random.lognormal(1, 1, 60))
        low, high = ratio_interval(weight * random.normal(0.7, 0.2, 60), weight, 0.025)
        covered += low < 0.7 < high
    assert 0.90 < covered / 300 < 0.985


def test_the_closed_form_for_many_users_matches_the_bootstrap(monkeypatch):
    random = np.random.default_rng(0)
    weight = np.ceil(random.lognormal(1, 1, 5000))
    values = weight * random.random(5000)
    resampled = ratio_interval(values, weight, 0.025)
    monkeypatch.setattr(gauc, "LARGE", 10)
    assert ratio_interval(values, weight, 0.025) == pytest.approx(resampled, abs=0.1 * np.ptp(resampled))


def test_relative_improvement_reproduces_the_din_paper():
    assert relative_improvement(0.7337, 0.7300) == pytest.approx(1.61, abs=0.005)
    assert relative_improvement(0.7, 0.5) is None
