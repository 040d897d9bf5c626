from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from seqrank.core.config.release import GateConfig
from seqrank.features.contract import ObjectiveSpec
from seqrank.release.evaluation import CandidateModel, ChampionRef, Evaluation, ScoredRows
from seqrank.release.gate import beats_champion, judge
from seqrank.release.verdict import CHAMPION, NIGHTLY, POPULARITY, RECENT_COUNT
from seqrank.scoring.gauc import GroupAucs
from seqrank.scoring.top_metrics import TopMetrics

USERS = 1500
USER, REQUEST = np.repeat(np.arange(USERS), 10), np.repeat(np.arange(2 * USERS), 5)
LABEL = np.tile([1, 0, 0, 0, 0], 2 * USERS)
NOISE = np.random.default_rng(0).normal(size=len(LABEL))


def skilled(skill):
    return LABEL * skill + NOISE


def verdict_on(challenger, champion=None, rows=None, popularity=None, recent=None, **facts):
    scores = {
        "din": challenger,
        NIGHTLY: challenger,
        POPULARITY: skilled(0.2) if popularity is None else popularity,
    }
    scores |= {} if recent is None else {RECENT_COUNT: recent}
    scores |= {} if champion is None else {CHAMPION: champion}
    table = ScoredRows(USER, REQUEST, LABEL, USER < 150, USER > USERS - 4, pa.table(scores), USER % 50)
    evaluation = Evaluation(
        standing=ChampionRef(run="r", version=None if champion is None else "v1"),
        candidates={
            "din": CandidateModel(bundle="b", validation_gauc=0.7, export_gap=facts.pop("export_gap", 0))
        },
        challenger="din",
        **{"latency_ms": 1, "sampled_negatives": True, "simulated": True} | facts,
    )
    return judge(evaluation, replace(table, **rows or {}), GateConfig())


def failed(verdict):
    assert verdict.promote == all(check.outcome != "failed" for check in verdict.checks)
    return [check.name for check in verdict.checks if check.outcome == "failed"]


def test_a_better_challenger_is_promoted_and_a_small_slice_does_not_block():
    verdict = verdict_on(skilled(1.1), skilled(1))
    assert failed(verdict) == []
    assert [check.name for check in verdict.checks if check.outcome == "unchecked"] == ["on new items"]
    assert verdict.reason.startswith("din beats v1: GAUC 0.7")


@pytest.mark.parametrize("skill", [0.99, 1])
def test_a_worse_or_equal_challenger_is_turned_down(skill):
    verdict = verdict_on(skilled(skill), skilled(1))
    assert failed(verdict) == ["gauc"]
    assert "no gain" in verdict.reason


def test_a_gain_that_could_be_a_loss_is_turned_down():
    verdict = verdict_on(LABEL * 0.99 + np.roll(NOISE, 10 * 7 + 1), skilled(1))
    gain = verdict.figures["din"].gauc - verdict.figures[CHAMPION].gauc
    assert 0 < gain < 0.015
    assert failed(verdict) == ["gauc"]
    assert "is not ruled out at 99%" in verdict.reason


def test_a_gain_overall_does_not_excuse_a_loss_on_new_users():
    assert failed(verdict_on(np.where(USER < 150, skilled(0.3), skilled(1.5)), skilled(1))) == [
        "on new users"
    ]


def test_a_gain_per_user_does_not_excuse_a_loss_per_request():
    """The champion's scores shift from request to request, which costs it per user only."""
    assert failed(verdict_on(skilled(0.8), skilled(1) + 10 * (REQUEST % 2))) == ["per request"]


@pytest.mark.parametrize(
    ("facts", "check"), [({"latency_ms": 51}, "latency"), ({"export_gap": 1e-4}, "export")]
)
def test_serving_guards(facts, check):
    assert failed(verdict_on(skilled(1.5), skilled(1), **facts)) == [check]


@pytest.mark.parametrize(("rate", "expected"), [(0.2, []), (0.4, ["calibration"]), (0.1, ["calibration"])])
def test_calibration_counts_with_impressions(rate, expected):
    assert failed(verdict_on(rate + skilled(1) / 100, sampled_negatives=False)) == expected


def test_a_first_model_must_beat_popularity_and_chance():
    assert failed(verdict_on(skilled(1))) == []
    assert "thin" not in verdict_on(skilled(1)).reason
    assert "no gain" in verdict_on(skilled(0.1)).reason
    assert "could be chance" in verdict_on(NOISE, popularity=skilled(-1)).reason
    assert "thin evidence" in verdict_on(skilled(1), rows={"label": LABEL * (USER < 60)}).reason


@pytest.mark.parametrize("champion", [None, skilled(0)])
def test_an_undefined_figure_never_promotes(champion):
    verdict = verdict_on(skilled(1), champion, rows={"label": LABEL * 0})
    assert failed(verdict) == ["gauc"]
    assert (verdict.figures["din"].gauc, verdict.users_left_out) == (None, USERS)
    assert type(verdict).parse(verdict.dump(), "here") == verdict


@pytest.mark.parametrize("users", [20, 30, 300])
def test_a_challenger_that_is_truly_worse_seldom_passes(users):
    random, passes = np.random.default_rng(0), 0
    for _ in range(400):
        weight = np.ceil(random.lognormal(2, 1, users))
        champion = GroupAucs(0.7 * weight, weight, 0)
        challenger = GroupAucs((0.695 + random.normal(0, 0.1, users) / np.sqrt(weight)) * weight, weight, 0)
        passes += beats_champion(challenger, champion, GateConfig()).outcome == "passed"
    assert passes <= 4


def test_the_verdict_says_when_the_preferred_model_loses_to_a_recent_count():
    def warning(challenger, champion, recent):
        scores = skilled(challenger), champion and skilled(champion)
        return verdict_on(*scores, recent=skilled(recent), recent_half_life_hours=5).baseline_warning

    assert warning(1, None, 2).startswith("din loses to a count of each item's events with a half-life of 5 ")
    assert warning(0.5, 1, 2).startswith("The champion v1 loses")
    assert warning(0.5, 2, 1) is warning(2, 0.5, 1) is None


LIKE = np.tile([0, 1, 0, 0, 0], 2 * USERS)


def blend_verdict(like, champions_like=None, **facts):
    """The blend is clearly better than the champion's. `like` is each one's prediction of likes."""
    champion = None if champions_like is None else skilled(1)
    own = {"din/like": like} | ({} if champion is None else {f"{CHAMPION}/like": champions_like})
    rows = {"label": LABEL + 0.1 * LIKE, "outcomes": pa.table({"like": LIKE}), "predictions": pa.table(own)}
    objective = ObjectiveSpec(name="like", weight=0.1, valued=False, window=1, is_label=False)
    return verdict_on(skilled(1.5), champion, rows, objectives=[objective], **facts)


def test_a_better_blend_is_turned_down_if_one_objective_clearly_loses():
    assert failed(blend_verdict(LIKE + NOISE, LIKE + NOISE)) == []
    verdict = blend_verdict(0.5 * LIKE + NOISE, LIKE + NOISE)
    assert failed(verdict) == ["for like"]
    assert "GAUC for like changes by -0.1" in verdict.reason
    figures = verdict.objectives["like"].figures
    assert figures["din"].gauc < 0.7 < figures[CHAMPION].gauc
    assert verdict.blend == "0.1 x like"


def test_a_first_model_may_not_predict_an_objective_worse_than_chance():
    assert failed(blend_verdict(NOISE)) == []
    assert failed(blend_verdict(NOISE - LIKE)) == ["for like"]


def test_each_objective_must_be_calibrated():
    assert failed(blend_verdict(0.15 + 0.25 * LIKE, sampled_negatives=False)) == []
    assert failed(blend_verdict(0.3 + 0.5 * LIKE, sampled_negatives=False)) == ["calibration of like"]


@pytest.mark.parametrize(
    ("users", "rate", "outcome"),
    [(1000, 0.3, "failed"), (1000, 0.39, "passed"), (1000, 0.5, "passed"), (10, 0, "unchecked")],
)
def test_a_clear_loss_in_recommendations_blocks_a_better_ranker(users, rate, outcome):
    random = np.random.default_rng(0)
    ours, theirs = (random.permutation(users) / users for _ in range(2))
    hits = pa.table({"user": np.arange(users), "din": ours < rate, CHAMPION: theirs < 0.4})
    figures = {"din": TopMetrics(hit_rate=rate, ndcg=0, coverage=0)}
    verdict = verdict_on(skilled(1.1), skilled(1), {"hits": hits}, recommendations=figures)
    assert [each.outcome for each in verdict.checks if each.name == "recommendations"] == [outcome]
    assert verdict.promote == (outcome != "failed")
