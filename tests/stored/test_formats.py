"""What a release stored must open in every later one.

Each archive is a workspace on the simulated shop, with a live event still in its journal, and the scores
that its release gave. Never rewrite one. For a new format, add one: `python -m tests.stored.test_formats N`.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from seqrank.components.score import score
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.serving.deployment.launch import call, running
from tests.safety.service import Service, load
from tests.workspaces import HOUR, START, clubs_log, log_config, run_in_process, tiny_config

HERE = Path(__file__).parent
# Format 1 on `clubs_log`, with its BentoML store. Its model reads users' addresses. Item 3 was taken off sale
# before its last run, and item 5 after. User 9 posted an event with an id before, and another after.
ADDRESSES_AND_MARKS = HERE / "addresses-and-marks.tar.xz"
SMALL = ("train.models=[din]", "train.epochs=3", "models.din={width: 4, small_width: 4, head: [16], bins: 2}")


def shop(workdir, days):
    return tiny_config(workdir, f"data.simulate={{users: 250, items: 40, days: {days}}}", *SMALL)


def ranked(url, asked):
    first = asked.iloc[0]
    body = {"user_id": first.user_id, "item_ids": asked.item_id.tolist(), "timestamp": int(first.timestamp)}
    return asked.item_id.map({each["item_id"]: each["score"] for each in call(f"{url}/rank", body)["items"]})


def scored(workspace, asked, folder):
    asked[["request_id", "user_id", "item_id", "timestamp"]].to_csv(folder / "asked.csv", index=False)
    score(workspace.config(), folder / "asked.csv", folder / "scores.csv", {})
    return pd.read_csv(folder / "scores.csv").score


@pytest.mark.parametrize("archive", sorted(HERE.glob("format-*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_workspace_scores_serves_and_takes_another_day(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    workspace, asked = Workspace(tmp_path / "workspace"), pd.read_csv(tmp_path / "expected.csv")
    assert scored(workspace, asked, tmp_path).tolist() == pytest.approx(asked.from_log.tolist(), abs=1e-4)
    with running(str(workspace)) as url:
        assert ranked(url, asked).tolist() == pytest.approx(asked.with_journal.tolist(), abs=1e-4)
    assert run_in_process(shop(workspace, 7)).verdict.against == "v1"


def test_the_marks_and_live_events_of_format_1_last_through_later_runs(tmp_path):
    shutil.unpack_archive(ADDRESSES_AND_MARKS, tmp_path, filter="data")
    config, service = log_config(tmp_path, **clubs_log()), Service(tmp_path / "workspace")
    for _ in range(3):
        assert set(service.post("/rank", {"user_id": "9", "item_ids": [1, 3, 5]}).scores) == {"1"}
        assert len(service.recommended("stranger", 100)) == 38
        service.record(
            "events", {"user_id": "9", "item_id": "1", "timestamp": START + 40 * HOUR, "event_id": "1"}
        )
        assert len(load(config).timeline.events.time) == 4002
        service.refresh()
        assert not service.worker.failures


def store(number, folder):
    workspace = Workspace(folder / "workspace")
    assert run_in_process(shop(workspace, 6)).outcome == "promoted"
    end = read_published(workspace).watermark
    items = ["i1", "i2", "i3", "stranger"]
    asked = pd.DataFrame({"request_id": "r", "user_id": "u1", "item_id": items, "timestamp": end + 2000})
    asked["from_log"] = scored(workspace, asked, folder)
    with running(str(workspace)) as url:
        call(
            f"{url}/events",
            {"events": [{"user_id": "u1", "item_id": "i2", "timestamp": end + 1000, "behavior": "cart"}]},
        )
        asked["with_journal"] = ranked(url, asked)
    assert (asked.from_log - asked.with_journal).abs().max() > 1e-3
    asked.to_csv(folder / "expected.csv", index=False)
    shutil.rmtree(folder / "workspace" / "runs")
    shutil.make_archive(str(HERE / f"format-{number}"), "xztar", folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(sys.argv[1], Path(scratch))
