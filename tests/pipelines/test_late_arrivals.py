"""A whole run on a shop whose events say when they arrived."""

import numpy as np
import pandas as pd

from seqrank.components.score import score
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest
from seqrank.ingest.log.journal_import import stage_journal
from tests.safety.service import Service
from tests.workspaces import log_config, run_in_process


def test_events_that_arrive_a_week_late_change_only_the_requests_after_that(tmp_path):
    random, user = np.random.default_rng(3), np.arange(3000) % 150
    item = np.where(
        random.random(3000) < 0.9,
        random.integers(15, size=3000) * 4 + user % 4,
        random.integers(60, size=3000),
    )
    time = pd.Timestamp("2024-03-01") + pd.to_timedelta(random.integers(10 * 86400, size=3000), "s")
    delay = pd.to_timedelta(random.choice([0, 30, 3600, 20_000], 3000), "s")
    events = pd.DataFrame({"user_id": user, "item_id": item, "timestamp": time, "received_at": time + delay})
    items = pd.DataFrame({"item_id": range(60), "category": [f"c{each % 4}" for each in range(60)]})
    config = log_config(tmp_path, "train.models=[din]", events=events, items=items)
    # Publishing compares Feast's point-in-time join with training's rows.
    assert run_in_process(config).outcome == "promoted"

    late = [
        {
            "user_id": 0,
            "item_id": each,
            "timestamp": f"2024-03-06 10:{10 + each}:00",
            "received_at": "2024-03-13 22:00:00",
        }
        for each in range(1, 30, 4)
    ]
    pd.DataFrame(late).to_csv(tmp_path / "late.csv", index=False)
    times = ("2024-03-06 12:00:00", "2024-03-13 22:00:00", "2024-03-13 22:00:01")
    asked = "".join(f"0,{time},{each}\n" for time in times for each in (1, 20))
    (tmp_path / "requests.csv").write_text(f"user_id,timestamp,item_id\n{asked}")

    def scores(**later):
        score(config, tmp_path / "requests.csv", tmp_path / "scores.csv", later)
        return pd.read_csv(tmp_path / "scores.csv").score.to_numpy()

    without, with_late = scores(), scores(events=str(tmp_path / "late.csv"))
    np.testing.assert_array_equal(with_late[:4], without[:4])
    assert np.abs(with_late[4:] - without[4:]).max() > 1e-3

    service = Service(workspace := Workspace(config.workdir))
    for expected, posted in ((without, []), (with_late, late)):
        for event in posted:
            service.record("events", event)
        served = service.post("/rank", {"user_id": 0, "item_ids": [1, 20], "timestamp": times[2]}).scores
        np.testing.assert_allclose([served["1"], served["20"]], expected[4:], atol=1e-5)
    base = workspace.log.load(Manifest)
    arrivals = stage_journal(base, base, workspace, workspace).arrivals["events"]
    assert arrivals.late_rows == (delay.seconds > 0).sum() + 8
