"""Each objective's labels, with impressions and with sampled negatives."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from seqrank.components.ingest import ingest
from seqrank.core.clock import MINUTE
from seqrank.core.errors import InputError
from seqrank.features.offline.splits import NAMES, Window
from seqrank.scoring.objectives import observed, output_targets
from tests.features.offline.test_point_in_time import FIXED, assert_identical, dataset_of, inputs_at
from tests.workspaces import HOUR, START, clubs_log, log_config

OBJECTIVES = "objectives={click: 1, like: 2, buy: {value: true, window_minutes: 120}}"
T = START + 30 * HOUR
NAN = np.nan
# What user 1000 does. Each item is shown at T, and item 3 again ten minutes later.
STORY = pd.DataFrame(
    [
        (1, T, "click", NAN),
        (1, T + MINUTE, "like", NAN),
        (1, T + 60 * MINUTE, "buy", 10),
        (1, T + 61 * MINUTE, "buy", 5),
        (2, T + 30 * MINUTE, "like", NAN),  # without a click, and just in time
        (3, T + 11 * MINUTE, "like", NAN),
        (4, T - 1, "like", NAN),
        (4, T, "click", NAN),
        (4, T + 30 * MINUTE + 1, "like", NAN),
        (4, T + 120 * MINUTE, "buy", NAN),
    ],
    columns=["item_id", "timestamp", "behavior", "value"],
).assign(user_id=1000)


def shop(shown, story=STORY):
    """A log in which a third of the clicks lead to a like, and a fifth to an order."""
    log = clubs_log()
    clicks = log["impressions"].query("label == 1")[["user_id", "item_id", "timestamp"]]
    later = clicks.assign(timestamp=clicks.timestamp + MINUTE)
    bought = later[::5].assign(behavior="buy", value=lambda rows: 10.0 + rows.item_id)
    events = [log["events"].assign(behavior="click"), clicks.assign(behavior="click"), bought, story]
    own = pd.DataFrame({"item_id": [1, 2, 3, 4, 3], "timestamp": [T] * 4 + [T + 10 * MINUTE]})
    own = own.assign(request_id=own.timestamp, user_id=1000, label=[1, 0, 0, 1, 0])
    tables = {"events": pd.concat([*events, later[::3].assign(behavior="like")])}
    return tables | ({"impressions": pd.concat([log["impressions"], own])} if shown else {})


@pytest.fixture(scope="module", params=[True, False], ids=["impressions", "sampled"])
def dataset(request, tmp_path_factory):
    return dataset_of(tmp_path_factory.mktemp("outcomes"), OBJECTIVES, *FIXED, **shop(request.param))


def story_of(dataset):
    """Returns user 1000's labelled rows: the minute, the item, each label, and the value or None."""
    window, timeline = dataset.windows.training, dataset.timeline
    requests = dataset.requests(window[window.user == timeline.users.ids["id"].index("1000").as_py()])
    minutes = (requests.time.repeat(requests.sizes) - T) // MINUTE
    items = map(int, timeline.items.ids["id"].take(requests.item).to_pylist())
    rows = zip(minutes, items, requests.outcomes.tolist(), requests.values[:, 0], requests.label, strict=True)
    return sorted(
        (minute, item, *labels, None if np.isnan(value) else value)
        for minute, item, labels, value, label in rows
        if label or any(labels) or not dataset.sampled
    )


def test_an_outcome_counts_within_its_window(dataset):
    shown = [
        (0, 1, 1, 1, 1, 15),
        (0, 2, 0, 1, 0, None),
        (0, 3, 0, 0, 0, None),
        (0, 4, 1, 0, 1, None),
        (10, 3, 0, 1, 0, None),
    ]
    sampled = [
        (-1, 4, 1, 1, 0, None),
        (0, 1, 1, 1, 1, 15),
        (0, 4, 1, 0, 1, None),
        (1, 1, 0, 1, 1, 15),
        (11, 3, 0, 1, 0, None),
        (30, 2, 0, 1, 0, None),
        (30, 4, 0, 1, 1, None),
        (60, 1, 0, 0, 1, 15),
        (61, 1, 0, 0, 1, 5),
        (120, 4, 0, 0, 1, None),
    ]
    assert story_of(dataset) == (sampled if dataset.sampled else shown)


def test_a_request_is_pending_until_the_longest_window_has_passed(dataset):
    newest = Window.join([getattr(dataset.windows, name) for name in NAMES]).time.max()
    assert 120 * MINUTE <= dataset.log.extent.watermark - newest < 130 * MINUTE


def test_outcomes_and_values_reach_no_input_and_nothing_later_reaches_training(dataset, tmp_path):
    hoard = pd.DataFrame({"user_id": np.arange(400), "item_id": 3, "timestamp": START + 43 * HOUR})
    hoard = hoard.assign(behavior="buy", value=1e9)
    quiet = pd.concat([STORY[STORY.timestamp < T], hoard])
    without = dataset_of(tmp_path / "a", OBJECTIVES, *FIXED, **shop(not dataset.sampled, quiet))
    without = replace(without, summary=dataset.summary, vocabulary=dataset.vocabulary)  # fitted on the story
    before, after = (
        [inputs_at(each, "1000", ["1", "2", "4"], time) for each in (dataset, without)]
        for time in (T, T + 2 * HOUR)
    )
    assert_identical(*before)
    assert len(after[0].actions) > len(after[1].actions)

    shaken = dataset_of(
        tmp_path / "b", OBJECTIVES, *FIXED, **shop(not dataset.sampled, pd.concat([STORY, hoard]))
    )
    assert shaken.contract == dataset.contract
    assert_identical(
        *([output_targets(each.contract, each.requests(each.windows.training))] for each in (dataset, shaken))
    )


def test_shards_give_the_same_labels_and_one_huge_order_is_capped(dataset, tmp_path):
    story = STORY.assign(value=STORY.value * 1e12)
    settings = (OBJECTIVES, *FIXED, "engine.shard_rows=5000")
    sharded = dataset_of(tmp_path, *settings, **shop(not dataset.sampled, story))
    assert len(sharded.log.shards) > 1
    assert [row[:-1] for row in story_of(sharded)] == [row[:-1] for row in story_of(dataset)]
    ours, theirs = (each.contract.objectives[2] for each in (sharded, dataset))
    assert ours.mean_value == pytest.approx(theirs.mean_value, rel=0.01)
    assert observed(sharded.contract, sharded.requests(sharded.windows.training)).max() < 100


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("objectives=[click, liked]", 'objectives names "liked".*Did you mean "like"'),
        ("objectives={click: {window_minutes: 5}}", "data.attribution.window_minutes"),
    ],
)
def test_a_wrong_objective_stops_the_run_at_ingest(tmp_path, setting, cause):
    with pytest.raises(InputError, match=cause):
        ingest(log_config(tmp_path, setting, **shop(True)), tmp_path / "manifest")


def test_an_objective_weighted_by_value_needs_values(tmp_path):
    with pytest.raises(InputError, match=r"objectives\.like\.value.*data\.events\.columns\.value"):
        dataset_of(tmp_path, "objectives={like: {value: true}}", **shop(False))
