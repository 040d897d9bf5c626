"""The signals from a user's exposures, a long history and an item's live audience."""

import numpy as np
import pandas as pd
import pytest

from seqrank.features.signals.aggregation import NO_KEY, matching_sums
from seqrank.features.signals.registry import signal_columns
from seqrank.features.similarity.tastes import AudienceSums
from tests.features.offline.test_point_in_time import (
    FIXED,
    assert_identical,
    catalogue,
    dataset_of,
    inputs_at,
)
from tests.workspaces import HOUR, START, clubs_log

NOW = START + 47 * HOUR  # in the gate window, so after the last snapshot
# A taste has a quarter of the rank's directions, and the four clubs need one each.
SETTINGS = (*FIXED, "features.long_history=1000", "features.similarity.rank=16")


def rows(user_id, item_ids, times, **more):
    return pd.DataFrame({"user_id": user_id, "item_id": item_ids, "timestamp": times, **more})


def tables(*extra_moments):
    """Users 0, 4, 8... are one club. The reader skips item 1 twice, and clicks item 2."""
    log = clubs_log()
    events = [
        rows("reader", [2], [NOW - HOUR + 1000]),
        rows("veteran", [3] * 100 + [0] * 20, START + np.arange(120)),
        rows(np.arange(0, 80, 4), "new", NOW - 2 * HOUR),
        *(rows(["reader", "veteran", "0"], "new", moment) for moment in extra_moments),
    ]
    shown = [
        rows("reader", [1, 1, 2], NOW - np.array([3, 2, 1]) * HOUR, label=[0, 0, 1], request_id=[1, 2, 3]),
        *(rows("reader", [1, 2, "new"], moment, label=1, request_id=4) for moment in extra_moments),
    ]
    return {
        "events": pd.concat([log["events"], *events]),
        "impressions": pd.concat([log["impressions"], *shown]),
        "items": catalogue(),
    }


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return dataset_of(tmp_path_factory.mktemp("exposures"), *SETTINGS, **tables())


def signal_at(dataset, name, user, items):
    (columns,) = (at for each, at in signal_columns(dataset.contract) if each.name == name)
    return inputs_at(dataset, user, items, NOW).signals[:, columns]


def test_exposures_count_what_was_shown_and_what_was_passed_over(dataset):
    counts = np.expm1(signal_at(dataset, "shown_this_item", "reader", ["1", "2", "3"])[:, :2])
    np.testing.assert_allclose(counts, [[2, 2], [1, 0], [0, 0]], atol=1e-5)
    # Items 5 and 6 have the categories of 1 and 2.
    by_category = signal_at(dataset, "response_by_attribute", "reader", ["5", "6"])
    np.testing.assert_allclose(by_category[:, :2], [[np.log(3), 0], [np.log(2), 1 / 3]], atol=1e-5)


def test_a_long_history_reaches_events_that_attention_does_not(dataset):
    assert not signal_at(dataset, "same_item.mean", "veteran", ["3"]).any()
    matches = np.expm1(signal_at(dataset, "long_history.matches", "veteran", ["3", "7"])[:, :3])
    np.testing.assert_allclose(matches, [[120, 100, 100], [120, 0, 100]], rtol=1e-5)


def test_an_item_from_after_the_snapshot_suits_the_users_who_are_like_its_audience(dataset):
    match = [signal_at(dataset, "live_audience", str(user), ["new"])[0, 0] for user in range(100, 180)]
    by_club = np.reshape(match, (-1, 4)).mean(axis=0)
    assert by_club[0] > 0.1 > by_club[1:].max()


def test_rows_at_or_after_a_request_change_none_of_its_inputs(dataset, tmp_path):
    later = dataset_of(tmp_path, *SETTINGS, **tables(NOW, NOW + 1))
    for user in ("reader", "veteran", "0"):
        assert_identical(*(inputs_at(each, user, ["1", "2", "new"], NOW) for each in (dataset, later)))


def test_the_services_audience_sums_take_back_an_event(dataset):
    tastes = dataset.log.similarity(dataset.windows.gate_from, dataset.contract.state.similarity).tastes
    sums, users = AudienceSums(tastes), np.append(tastes.key[[0, 1, 1]], 12345)
    sums.add(np.full(4, 7), users, np.array([1, 1, -1, 1]))
    np.testing.assert_allclose(sums.read(np.array([7, 8])), [tastes.rows[0], 0 * tastes.rows[0]], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_matching_sums_equal_a_loop_over_the_pairs(seed):
    random = np.random.default_rng(seed)
    row_offsets, offsets = (np.append(0, random.integers(most, size=6).cumsum()) for most in (90, 5))
    keys, wanted = (random.integers(NO_KEY, 70, size=(each[-1], 2)) for each in (row_offsets, offsets))
    values, expected = random.random((len(keys), 3), np.float32), np.zeros((len(wanted), 3))
    for request in range(6):
        own = slice(*row_offsets[request : request + 2])
        for m in range(*offsets[request : request + 2]):
            asked = wanted[m][wanted[m] != NO_KEY]
            expected[m] = sum((keys[own] == key).sum(1) @ values[own] for key in asked) / max(len(asked), 1)
    np.testing.assert_allclose(matching_sums(row_offsets, keys, values, offsets, wanted), expected, rtol=1e-5)


def test_items_that_live_for_hours_get_no_embeddings_unless_asked(tmp_path):
    events = clubs_log()["events"]
    news = events.assign(item_id=events.item_id % 4 + 4 * (events.timestamp // HOUR))
    assert not dataset_of(tmp_path / "auto", events=news).vocabulary.values["item_id"]
    assert dataset_of(tmp_path / "on", "features.item_ids=true", events=news).vocabulary.values["item_id"]
