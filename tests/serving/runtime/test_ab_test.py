import json

import numpy as np
import pytest
from typer.testing import CliRunner

from seqrank.cli.main import app
from seqrank.core.errors import InputError
from seqrank.core.journal.factory import journal_of
from seqrank.core.schema import event_key, impression_key
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.release.ab_statistics import Z_95, Arm
from seqrank.release.ab_test import compare, end_trial, in_trial, start_trial
from seqrank.release.registry import AbTest
from tests.feature_repo.logs import Log
from tests.serving.sites import Site

USERS = [f"u{number}" for number in range(4000)]


@pytest.fixture
def site(trained, tmp_path):
    return Site(trained, tmp_path)


def test_a_share_takes_about_that_many_users_and_a_larger_one_keeps_them():
    def arm(version, share):
        return {user for user in USERS if in_trial(AbTest(version=version, share=share, started=0), user)}

    assert len(arm("v2", 0.1)) == pytest.approx(400, abs=60)
    assert arm("v2", 0.1) < arm("v2", 0.3)
    assert len(arm("v2", 0.1) & arm("v3", 0.1)) < 80


def test_the_interval_covers_the_true_rate_though_a_users_clicks_go_together():
    random, covered = np.random.default_rng(0), 0
    for _ in range(400):
        shown = random.integers(1, 60, size=200)
        arm = Arm.of(
            "v1",
            list(zip(shown.tolist(), random.binomial(shown, random.beta(1, 4, 200)).tolist(), strict=True)),
        )
        covered += abs(arm.click_rate - 0.2) < Z_95 * arm.variance**0.5
    assert 0.92 < covered / 400 < 0.98


def test_arms_are_compared_from_reported_rows_once_each_before_and_after_a_run_takes_them_in(site):
    assert compare(site.workspace) is None
    trial = start_trial(site.workspace, "v2", 0.5)
    assert "Too early" in compare(site.workspace).lines()[-1]
    time, shown, clicks = trial.started, [], []
    for number, user_id in enumerate(USERS[:400]):
        shown.append(
            {
                "user_id": user_id,
                "item_id": "i1",
                "timestamp": time,
                "key": impression_key(user_id, "i1", time, None, None),
            }
        )
        if number % (2 if in_trial(trial, user_id) else 10) == 0:
            key = event_key(user_id, "i1", "view", time + 5)
            clicks.append(
                {"user_id": user_id, "item_id": "i1", "timestamp": time + 5, "behavior": "view", "key": key}
            )
    with journal_of(site.workspace, read_published(site.workspace).store) as journal:
        for kind, rows in [("impressions", shown), ("events", clicks)] * 2:
            journal.append(kind, rows)
        report = compare(site.workspace)
        assert report.trial.users == sum(in_trial(trial, user) for user in USERS[:400])
        assert (report.trial.impressions + report.champion.impressions) == 400
        assert report.trial.clicks + report.champion.clicks == len(clicks)
        assert 0 < report.interval[0] < 0.4 < report.interval[1]
        assert report.lines()[-1].endswith("the trial is ahead.")
        Log(site.workspace.root.url).add()
        journal.append("impressions", shown)
    later = compare(site.workspace)
    assert (later.lines(), later.interval) == (report.lines(), pytest.approx(report.interval))
    assert (end_trial(site.workspace), compare(site.workspace)) == (trial, None)


def test_status_shows_the_trial_and_one_command_ends_it(site):
    def seqrank(*arguments):
        return CliRunner().invoke(app, [*arguments, "--workdir", str(site.workspace)]).stdout

    start_trial(site.workspace, "v2", 0.25)
    assert "Trial: v2 serves 25% of the users." in seqrank("status")
    assert "The trial of v2 has ended." in seqrank("trial", "--end")
    assert json.loads(seqrank("status", "--json"))["trial"] is None


def test_a_trial_that_makes_no_sense_is_refused(site):
    start_trial(site.workspace, "v2", 0.5)
    for version, share, cause in [
        ("v1", 0.5, "is the champion"),
        ("v9", 0.5, "no version"),
        ("v2", 10, "between 0 and 1"),
        ("v3", 0.5, "on trial already"),
    ]:
        with pytest.raises(InputError, match=cause):
            start_trial(site.workspace, version, share)
