"""A model with objectives meets a champion without, and is then served by every way in."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import seqrank
from seqrank.components.publish import publish
from seqrank.components.report import report
from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace
from seqrank.release import promotion
from seqrank.release.ab_test import compare, in_trial, start_trial
from seqrank.release.registry import Registry
from seqrank.release.verdict import Verdict
from seqrank.scoring.model_card import BUNDLE
from tests.ingest.conftest import Site as Files
from tests.safety.service import Service, load
from tests.safety.service import seqrank as command
from tests.workspaces import judged, tiny_config

SETTINGS = (
    "objectives={click: 1, cart: 2, favourite: -1, buy: {weight: 0.1, value: true}}",
    "train={models: [din], epochs: 2, batch: 64, precision: fp32, threads: 1}",
)
WEIGHTS = {"click": 1, "cart": 2, "favourite": -1, "buy": 0.1}
ITEMS = [f"i{number}" for number in range(0, 120, 9)]


@pytest.fixture(scope="module")
def run(trained, tmp_path_factory):
    """The folder of a run with objectives. Its model is v2, and v1 is still the champion."""
    folder = tmp_path_factory.mktemp("blend")
    shutil.copytree(trained.workdir, folder / "workspace")
    config, registry = tiny_config(folder / "workspace", *SETTINGS), Registry(Workspace(folder / "workspace"))
    verdict = judged(config, folder)
    publish(config, folder / "manifest", folder / "dataset", folder / "published")
    registry.store(folder / "models/din" / BUNDLE, verdict.candidates["din"])
    promotion.record(registry, verdict, 0)
    return folder


@pytest.fixture
def workspace(run, tmp_path):
    return Workspace(shutil.copytree(run / "workspace", tmp_path / "workspace"))


def test_the_verdict_metrics_and_report_show_each_objective_beside_a_champion_without(run, trained):
    verdict = Verdict.load(run / "verdict")
    assert (verdict.against, verdict.blend) == ("v1", "click + 2 x cart - favourite + 0.1 x buy value")
    click, cart = (verdict.objectives[name].figures for name in ("click", "cart"))
    assert min(click["din"].gauc, cart["din"].gauc) > 0.6
    assert click["din"].predicted_over_observed == pytest.approx(1, abs=0.15)
    assert verdict.objectives["buy"].figures["din"].predicted_over_observed == pytest.approx(1, abs=0.6)
    assert click["champion"].predicted_over_observed and not cart["champion"].predicted_over_observed
    assert {"for cart", "calibration of buy value"} <= {check.name for check in verdict.checks}
    metrics = json.loads((run / "verdict/metrics.json").read_text())
    assert metrics["objectives"]["cart"]["din"]["gauc"] == cart["din"].gauc

    [checks] = Workspace(trained.workdir).runs.local().glob("[!.]*/checks")
    config = tiny_config(run / "workspace", *SETTINGS)
    page = report(config, checks, run / "dataset", [run / "models/din"], run / "evaluation", run / "verdict")
    assert "<bdi>buy value</bdi>" in page and f"{cart['din'].gauc:.4f}" in page


def test_http_python_and_score_agree_on_each_objective_and_blend(workspace, tmp_path):
    promotion.promote(Registry(workspace), "v2")
    service, champion = Service(workspace), seqrank.load_champion(str(workspace))
    asked = {"user_id": "u7", "timestamp": service.watermark + 60_000}

    def ranked(objective):
        scores = service.post("/rank", asked | {"item_ids": ITEMS, "objective": objective}).scores
        assert dict(champion.rank("u7", ITEMS, None, asked["timestamp"], objective=objective)) == scores
        return np.array([scores[each] for each in ITEMS])

    each = {name: ranked(name) for name in champion.objectives}
    assert all(0 < each[name].min() < each[name].max() < 1 for name in ("click", "cart", "favourite"))
    np.testing.assert_allclose(ranked(None), sum(each[name] * weight for name, weight in WEIGHTS.items()))
    np.testing.assert_allclose(other := ranked({"cart": 3, "buy": -1}), 3 * each["cart"] - each["buy"])
    best = service.post(
        "/recommend", asked | {"top_k": 500, "exclude_seen": False, "objective": "buy"}
    ).scores
    assert [best[item] for item in ITEMS] == pytest.approx(each["buy"], rel=1e-5)

    pd.DataFrame(asked | {"request_id": 1, "item_id": ITEMS}).to_csv(tmp_path / "asked.csv", index=False)
    score = ("score", "--requests", str(tmp_path / "asked.csv"), "--out", str(tmp_path / "out.csv"))
    for option, scores in (("buy", each["buy"]), ("{cart: 3, buy: -1}", other)):
        command(workspace, *score, "--objective", option)
        np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").score, scores, atol=1e-5)
    with pytest.raises(InputError, match='does not predict "like"'):
        champion.rank("u7", [], objective="like")


def test_a_version_that_lacks_an_objective_says_so_and_a_wrong_one_is_refused(workspace):
    service, asked = Service(workspace), {"user_id": "u7", "item_ids": ITEMS, "timestamp": 1_705_000_000}
    usual, answer = service.post("/rank", asked), service.post("/rank", asked | {"objective": "cart"})
    assert (answer.scores, answer.body["missing_objectives"]) == (usual.scores, ["cart"])
    assert service.post("/rank", asked | {"objective": "click"}).body.keys() == usual.body.keys()
    for objective in ("like", "", {}, {"cart": 0}, {"cart": "1"}, {"cart": 1e30}, ["cart"], 5):
        answer = service.post("/rank", asked | {"objective": objective})
        assert (answer.status, answer.body["field"].split(".")[0]) == (422, "objective")


def test_a_trial_reports_each_objective_and_value_per_user(workspace):
    trial, service = start_trial(workspace, "v2", 0.5), Service(workspace)
    users = [f"new{number}" for number in range(300)]
    tried = [user for user in users if in_trial(trial, user)]

    def rows(users, **more):
        return [{"user_id": user, "item_id": "i1", "timestamp": trial.started, **more} for user in users]

    service.record("impressions", *rows(users, label=0))
    service.record(
        "events", *rows(users[::10], behavior="buy", value=10), *rows(tried[::2], behavior="favourite")
    )
    service.record("events", *rows(tried, behavior="buy", value="2.50", event_id="second"))
    found = compare(workspace)
    assert list(found.objectives) == list(WEIGHTS)
    assert (found.objectives["buy"].trial.clicks, found.objectives["click"].trial.clicks) == (len(tried), 0)
    assert found.objectives["favourite"].finding.endswith("the champion is ahead")
    value = found.value_per_user["buy"]
    assert value.trial.value + value.champion.value == 300 + 2.5 * len(tried)
    assert value.trial.value_per_user == value.trial.value / len(tried)
    assert value.interval[0] < 2.5 < value.interval[1]
    assert found.lines()[-1].startswith("    buy value per user: ") and "trial is ahead" in found.lines()[-1]


def test_a_value_means_the_same_in_a_file_and_over_http(workspace, tmp_path):
    service, values = Service(workspace), [19.9, "1,234.50", -3, "", None]
    rows = [
        {"user_id": "rich", "item_id": "i1", "timestamp": service.watermark - 100 + place, "value": value}
        for place, value in enumerate(values)
    ]
    service.record("events", *rows)
    assert (
        service.post("/events", {"events": [rows[0] | {"value": "lots"}]}).body["field"] == "events[0].value"
    )
    timeline = load(tiny_config(workspace.root.url)).timeline
    posted = timeline.events.value[timeline.events.users() == timeline.users.ids["id"].index("rich").as_py()]

    files = Files(tmp_path / "files")
    files.load(events=files.write("events.csv", pd.DataFrame(rows).to_csv(index=False)))
    assert files.rows("events", "value") == [(19.9,), (1234.5,), (-3,), (None,), (None,)]
    np.testing.assert_allclose(posted, [19.9, 1234.5, -3, np.nan, np.nan])
    with pytest.raises(InputError, match="is not a number"):
        files.stage(
            events=files.write("bad.csv", pd.DataFrame(rows).assign(value="lots").to_csv(index=False))
        )
