"""Windows and sampled negatives."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from seqrank.core.errors import InputError
from seqrank.features.data.tables import Requests
from seqrank.features.offline.negative_sampling import NegativeSampler
from seqrank.features.offline.replay import FeatureCutoffs
from seqrank.scoring.gauc import group_aucs
from tests.workspaces import HOUR, START, clubs_log, log_config, make_dataset


def test_windows_follow_each_other_and_never_split_a_timestamp(tmp_path):
    events = clubs_log()["events"]
    windows = make_dataset(
        log_config(tmp_path, events=events.assign(timestamp=events.timestamp // HOUR * HOUR)), tmp_path
    ).windows
    assert (
        windows.training.time.max()
        < windows.validation.time.min()
        <= windows.validation.time.max()
        < windows.gate.time.min()
    )
    total = len(windows.training) + len(windows.validation) + len(windows.gate)
    assert total / 20 < min(len(windows.gate), len(windows.validation))
    assert max(len(windows.gate), len(windows.validation)) <= total / 10


def test_a_window_is_the_shortest_period_with_enough_users(tmp_path):
    gate = make_dataset(
        log_config(tmp_path, "requests.window_users=50", events=clubs_log()["events"]), tmp_path
    ).windows.gate
    assert (len(set(gate.user)), len(set(gate.user[1:]))) == (50, 49)


def feed_log():
    """One item in each request."""
    log = clubs_log()
    shown = log["impressions"]
    return log | {
        "impressions": shown.assign(request_id=shown.index, timestamp=shown.timestamp + shown.index)
    }


def test_only_users_with_both_labels_count_towards_a_window(tmp_path):
    dataset = make_dataset(log_config(tmp_path, "requests.window_users=50", **feed_log()), tmp_path)
    gate = dataset.requests(dataset.windows.gate)
    counting = [group_aucs(gate.user[n:], gate.label[n:], gate.time[n:]).users for n in (0, 1)]
    assert counting == [50, 49]
    assert len(set(gate.user)) > 55


def test_a_feeds_user_is_evaluated_on_the_features_of_their_first_request():
    users, times, sizes = np.array([0, 1, 0, 1]), np.array([10, 20, 30, 40]), np.array([1, 1, 1, 2])
    requests = Requests.unlabelled(users, times, sizes, np.zeros(5, np.int32), pa.table({}))
    assert FeatureCutoffs.for_evaluation(requests).events.tolist() == [10, 20, 10, 40]


def test_one_user_with_a_hundred_thousand_events_dominates_nothing(tmp_path):
    robot = pd.DataFrame(
        {
            "user_id": "robot",
            "item_id": np.arange(100_000) % 40,
            "timestamp": START + 30 * HOUR + np.arange(100_000) * 640,
        }
    )
    dataset = make_dataset(
        log_config(tmp_path, events=pd.concat([clubs_log(users=2000)["events"], robot])), tmp_path
    )
    number = dataset.timeline.users.ids["id"].to_pylist().index("robot")
    gate, training = dataset.windows.gate, dataset.windows.training
    assert (gate.user == number).mean() < 0.1
    assert len(set(gate.user)) > 500
    assert (training.user == number).mean() < 0.15


def test_too_little_data_is_explained(tmp_path):
    events = clubs_log()["events"].assign(timestamp=START)
    with pytest.raises(InputError, match="0 usable requests"):
        make_dataset(log_config(tmp_path, events=events), tmp_path)


@pytest.mark.parametrize("returns", [0, 12])
def test_positives_and_negatives_obey_one_rule(sampled_dataset, returns):
    timeline, window = sampled_dataset.timeline, sampled_dataset.windows.training
    requests = NegativeSampler(timeline, sampled_dataset.common.pool).sample(window, 6, returns, seed=3)
    rows = pd.DataFrame(
        {
            "request": np.repeat(np.arange(len(requests)), requests.sizes),
            "item": requests.item,
            "label": requests.label,
        }
    )
    rows["user"], rows["time"] = requests.user[rows.request], requests.time[rows.request]
    events = pd.DataFrame(
        {"user": timeline.events.users(), "item": timeline.events.item, "time": timeline.events.time}
    )
    rows = rows.join(events.groupby("item").time.min().rename("first_seen_at"), on="item")
    rows = rows.join(events.groupby(["user", "item"]).time.min().rename("touched"), on=["user", "item"])

    assert (rows.first_seen_at < rows.time).all()
    assert not rows.duplicated(["request", "item"]).any()
    assert (rows.groupby("request").label.sum() == 1).all()
    returning = (rows.touched < rows.time)[rows.label == 0].mean()
    assert 0.03 < returning < 0.1 if returns else returning == 0


def test_a_requests_negatives_do_not_depend_on_the_other_requests(sampled_dataset):
    window = sampled_dataset.windows.gate
    everything, last = sampled_dataset.requests(window), sampled_dataset.requests(window[-1:])
    np.testing.assert_array_equal(everything.item[everything.offsets[-2] :], last.item)
    assert not np.array_equal(sampled_dataset.requests(window[-1:], seed=1).item, last.item)
