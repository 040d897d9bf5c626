"""Drawing candidates, and ranking with live changes to items."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from seqrank.core.workspace import Workspace
from seqrank.features.data.id_index import IdIndex
from seqrank.features.online.item_snapshot import load_state
from seqrank.features.online.user_features import UserFeatures, UserHistory
from seqrank.ingest.simulation.shop import simulate
from seqrank.release.registry import Registry
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.ranker import Ranker
from seqrank.scoring.retrieval import Retriever

ALL = np.ones(1000, bool)


@pytest.fixture
def ranker(trained):
    workspace = Workspace(trained.workdir)
    bundle = Bundle(Registry(workspace).fetch(Registry(workspace).read().champion.bundle))
    return Ranker(bundle, load_state(workspace, bundle.card.contract.state))


def burst(ranker, name, *item_ids, users=200):
    """New users touch these items in turn, just after the newest event."""
    now = ranker.items.watermark
    ranker.items.count_events(
        [
            {
                "user_id": f"{name}{user}",
                "item_id": item_id,
                "timestamp": now + step,
                "behavior": "view",
                "key": 0,
            }
            for step, item_id in enumerate(item_ids, 1)
            for user in range(users)
        ]
    )


def test_trends_follow_events_and_not_the_clock(ranker):
    retriever = Retriever(ranker)

    def first(time):
        return retriever.draw(UserHistory(), 1, ALL, lambda item_id: True, time)

    burst(ranker, "a", "old hit", users=500)
    assert first(0) == first(10**13) == ["old hit"]
    burst(ranker, "b", "new hit", users=400)
    assert first(0) == ["new hit"]


def test_what_others_chose_next_is_drawn_at_once_though_the_last_run_saw_neither_item(ranker):
    burst(ranker, "a", "story", "sequel", users=10)
    for name in "bcdefghijk":
        burst(ranker, name, name, users=30)
    drawn = [
        Retriever(ranker).draw(UserHistory(seeds), 4, ALL, lambda item_id: True, 0)
        for seeds in (["story"], [])
    ]
    assert ["sequel" in each for each in drawn] == [True, False]


def test_a_draw_is_full_and_keeps_to_its_mask_and_its_test(ranker):
    random, retriever, ids = np.random.default_rng(0), Retriever(ranker), ranker.items.ids
    burst(ranker, "a", "i1", "i2", "unlisted")
    for share in (0, 0.02, 0.2, 1) * 5:
        offered, count = random.random(len(ids)) < share, random.integers(1, 150)
        seeds = ids.names(random.integers(len(ids), size=random.integers(12)))
        drawn = retriever.draw(UserHistory(seeds), count, offered, lambda item_id: "7" not in item_id, 0)
        usable = {each for each in ids.names(np.flatnonzero(offered)) if "7" not in each}
        assert len(drawn) == len(set(drawn) & usable) == min(count, len(usable))


def test_the_drawn_candidates_hold_the_next_item_more_often_than_the_trends_alone(ranker, trained, tmp_path):
    shop = trained.data.simulate
    events = pd.read_parquet(simulate(shop.model_copy(update={"days": shop.days + 1}), tmp_path)["events"])
    later, retriever = events.timestamp > ranker.items.watermark, Retriever(ranker)
    past, hits = events[~later].groupby("user_id").item_id.agg(list), np.zeros(2)
    for user_id, item_id in events[later].groupby("user_id").item_id.first().items():
        histories = UserHistory(past.get(user_id, [])), UserHistory()
        hits += [item_id in retriever.draw(each, 20, ALL, lambda item_id: True, 0) for each in histories]
    assert hits[0] > 1.2 * hits[1] > 0


def test_an_unknown_user_gets_the_trends_that_are_allowed(ranker):
    retriever, now = Retriever(ranker), ranker.items.watermark
    trends = retriever.draw(UserHistory(), 6, ALL, lambda item_id: True, now)
    assert retriever.draw(UserHistory(), 5, ALL, lambda item_id: item_id != trends[0], now) == trends[1:]


def test_changes_to_an_item_apply_by_their_time_whatever_their_order(ranker):
    now, prices = ranker.items.watermark, {10: 1.0, 20: 50.0, 30: 900.0}
    for item_id, order in (("in order", (10, 20, 30)), ("shuffled", (30, 10, 20))):
        for later in order:
            ranker.items.describe([(item_id, now + later, {"price": prices[later]})])
    for later, price in prices.items():
        asked, given = ["in order", "shuffled", "inline"], {"inline": {"price": price}}
        scores = ranker.rank(UserFeatures(), [*asked, "bare"], {}, now + later + 1, given).scores
        np.testing.assert_allclose(scores[:2], scores[2], atol=1e-6)
        assert scores[2] != scores[3]


def test_a_field_that_changed_its_kind_since_training_is_unknown(ranker):
    now = ranker.items.watermark
    ranker.items.describe([("retyped", now, {"price": "cheap", "brand": ["b1"], "tags": 3.0})])
    scores = ranker.rank(UserFeatures(), ["retyped", "bare"], {"page": ["home"]}, now + 1).scores
    np.testing.assert_allclose(
        scores, ranker.rank(UserFeatures(), ["bare"], {}, now + 1).scores[0], atol=1e-6
    )


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_ids_are_numbered_as_a_dict_would_number_them(count):
    random = np.random.default_rng(count)
    words = list(
        dict.fromkeys("".join(random.choice(list("07é日"), size % 9)) for size in range(4 * count + 9))
    )
    listed = words[: min(count, len(words) // 2)]
    ids, numbers = (
        IdIndex(pa.chunked_array([["cut off", *listed]])[1:]),
        {each: n for n, each in enumerate(listed)},
    )
    for add_unknown in (False, True, False, True):
        asked = [words[each] for each in random.integers(len(words), size=300)]
        expected = numbers if add_unknown else dict(numbers)
        assert ids.numbers(asked, add_unknown).tolist() == [
            expected.setdefault(each, len(expected)) for each in asked
        ]
        assert ids.names(range(len(ids))) == list(numbers)
