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


def test_each_source_gives_its_best_item_first(ranker):
    items, seed, now = ranker.items, ranker.bundle.vocabulary.values["item_id"][0], ranker.items.watermark
    hit = {"item_id": "sudden hit", "timestamp": now, "behavior": "view", "key": 0}
    items.count_events([hit | {"user_id": str(user)} for user in range(1000)])
    history = UserHistory([seed], [now], ["view"], [1.0], [0])
    covisited, trending, closest = Retriever(ranker).draw(history, 3, ALL, lambda item_id: True, now)
    similarity, strengths = ranker.state.similarity, np.zeros(len(items.ids))
    for graph in (similarity.covisited, similarity.next_items):
        row = slice(*graph.offsets[items.ids.numbers([seed])[0] :][:2])
        strengths[graph.item[row]] += graph.weight[row]
    assert (covisited, trending, closest) == (*items.ids.names([strengths.argmax()]), "sudden hit", seed)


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
