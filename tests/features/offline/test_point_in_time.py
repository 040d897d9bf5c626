"""A request sees only what happened strictly before it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from seqrank.core import clock
from seqrank.features.contract import PADDING, RESERVED, UNKNOWN
from seqrank.features.data.tables import Requests
from seqrank.features.offline.replay import FeatureCutoffs
from seqrank.features.signals.assemble import DWELL
from seqrank.features.signals.pairwise import relation_groups
from seqrank.features.signals.registry import signal_columns, signal_groups
from tests.workspaces import HOUR, START, clubs_log, log_config, make_dataset

FIXED = [
    f"requests.validation_from={clock.to_datetime(START + 40 * HOUR).isoformat()}",
    f"requests.gate_from={clock.to_datetime(START + 44 * HOUR).isoformat()}",
]


def dataset_of(folder, *overrides, **tables):
    return make_dataset(log_config(folder, *overrides, **tables), folder)


def inputs_at(dataset, user, items, time):
    timeline = dataset.timeline
    users, numbers = (
        timeline.users.numbers(pa.chunked_array([[user]])),
        timeline.items.numbers(pa.chunked_array([items])),
    )
    request = Requests.unlabelled(users, np.array([time]), np.array([len(items)]), numbers, pa.table({}))
    return next(dataset.replay().batches(request)).inputs


def training_rows(dataset):
    requests = dataset.requests(dataset.windows.training)
    batches = dataset.replay().batches(requests, ids_from=dataset.ids_from)
    return [requests.label, *map(np.concatenate, zip(*(batch.inputs for batch in batches), strict=True))]


def assert_identical(left, right):
    for one, other in zip(left, right, strict=True):
        np.testing.assert_array_equal(one, other)


def catalogue(items=40):
    return pd.DataFrame(
        {
            "item_id": range(items),
            "category": [f"c{each % 4}" for each in range(items)],
            "price": np.arange(items) + 0.5,
        }
    )


@pytest.mark.parametrize("tables", [("events",), ("events", "impressions")])
def test_what_comes_after_the_training_cut_changes_nothing_in_training(tmp_path, tables):
    log = {table: clubs_log()[table] for table in tables} | {"items": catalogue()}
    log["events"] = log["events"].assign(behavior="view", dwell=5.0)
    later = START + 40 * HOUR + np.arange(3000)
    extreme = pd.DataFrame(
        {
            "user_id": np.arange(3000) % 450,
            "item_id": ["new", "3", "7"] * 1000,
            "timestamp": later,
            "behavior": "hoard",
            "dwell": 9e4,
        }
    )
    novelty = pd.DataFrame({"item_id": ["new"], "category": ["unheard of"], "price": [1e9]})
    changed = log | {
        "events": pd.concat([log["events"], extreme]),
        "items": pd.concat([novelty, catalogue()]),
    }

    plain, shaken = dataset_of(tmp_path / "a", *FIXED, **log), dataset_of(tmp_path / "b", *FIXED, **changed)
    assert len(shaken.timeline.events.time) == len(plain.timeline.events.time) + 3000
    assert (plain.vocabulary.values, plain.contract) == (shaken.vocabulary.values, shaken.contract)
    assert_identical(training_rows(plain), training_rows(shaken))


def test_a_click_is_absent_from_its_own_impression(tmp_path):
    log, moment = clubs_log(), START + 30 * HOUR
    shown = pd.DataFrame(
        {"request_id": [1], "user_id": [5], "item_id": [9], "timestamp": [moment], "label": [0]}
    )
    click = shown[["user_id", "item_id", "timestamp"]]
    without = dataset_of(
        tmp_path / "a", *FIXED, events=log["events"], impressions=pd.concat([log["impressions"], shown])
    )
    clicked = dataset_of(
        tmp_path / "b",
        *FIXED,
        events=pd.concat([log["events"], click]),
        impressions=pd.concat([log["impressions"], shown.assign(label=1)]),
    )

    before = [inputs_at(each, "5", ["9", "2"], moment) for each in (without, clicked)]
    assert_identical(*((each.signals, each.actions, each.relations) for each in before))
    after = [inputs_at(each, "5", ["9", "2"], moment + 1) for each in (without, clicked)]
    assert len(after[1].actions) == len(after[0].actions) + 1
    assert not np.array_equal(after[0].signals, after[1].signals)


def test_dwell_and_attributes_are_known_only_once_they_hold(tmp_path):
    moment = START + 10 * HOUR
    visit = pd.DataFrame({"user_id": ["reader"], "item_id": [3], "timestamp": [moment], "dwell": [50.0]})
    items = pd.concat(
        [
            catalogue().assign(valid_from=START - 1),
            catalogue()[3:4].assign(category="c0", valid_from=moment + 20_000),
        ]
    )
    dataset = dataset_of(tmp_path, events=pd.concat([clubs_log()["events"], visit]), items=items)
    category = {name: code for code, name in enumerate(dataset.vocabulary.values["item.category"], RESERVED)}

    early, late = (inputs_at(dataset, "reader", ["3"], moment + each) for each in (20_000, 50_001))
    assert (early.actions[0, DWELL], late.actions[0, DWELL]) == (UNKNOWN, RESERVED + 2)
    assert (early.candidate_codes[0, 1], late.candidate_codes[0, 1]) == (category["c3"], category["c0"])
    assert late.event_codes[0, 1] == category["c3"]  # as it was when the user saw it


def test_unknown_padding_and_an_item_named_zero_are_three_things(tmp_path):
    events = clubs_log()["events"]
    dataset = dataset_of(
        tmp_path, events=events.assign(item_id=np.array([0, 1, 2, 3, 5])[events.item_id % 5])
    )
    codes = inputs_at(dataset, "1", ["0", "1", "2", "3", "5", "4", "00"], START + 47 * HOUR).candidate_codes[
        :, 0
    ]
    assert sorted(codes[:5]) == [2, 3, 4, 5, 6]
    assert codes[5:].tolist() == [UNKNOWN, UNKNOWN] != [PADDING, PADDING]


def test_a_lag_hides_newer_events_from_every_feature(shop_dataset):
    requests = shop_dataset.requests(shop_dataset.windows.gate[:40])
    cut = np.full(len(requests), shop_dataset.windows.validation_from - HOUR)
    lagged = next(shop_dataset.replay().batches(requests, FeatureCutoffs.at(cut))).inputs
    earlier = next(shop_dataset.replay().batches(Requests(**vars(requests) | {"time": cut}))).inputs
    assert_identical((lagged.event_codes, lagged.relations), (earlier.event_codes, earlier.relations))
    for each, columns in signal_columns(shop_dataset.contract):
        if each.group == "counters" and each.family != "freshness":
            assert_identical([lagged.signals[:, columns]], [earlier.signals[:, columns]])
    assert (lagged.signals[:, 0] > earlier.signals[:, 0]).all()


def test_a_log_from_last_year_ranks_as_at_the_largest_lag(shop_dataset):
    user, end = shop_dataset.timeline.users.ids["id"][0].as_py(), shop_dataset.timeline.end
    item = shop_dataset.timeline.items.ids["id"][0].as_py()
    next_week, next_year = (
        inputs_at(shop_dataset, user, [item], end + days * 24 * HOUR) for days in (7, 365)
    )
    assert_identical(next_week, next_year)
    assert next_year.signals.shape[1] == len(signal_groups(shop_dataset.contract))
    assert next_year.relations.shape[1] == len(relation_groups(shop_dataset.contract))
