"""Drawing candidates, and ranking with live changes to items."""

import numpy as np
import pytest

from seqrank.core.workspace import Workspace
from seqrank.features.state import load_state
from seqrank.features.user import History, User
from seqrank.release.registry import Registry
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.ranker import Ranker
from seqrank.scoring.retrieval import Retriever


@pytest.fixture
def ranker(trained):
    workspace = Workspace(trained.workdir)
    bundle = Bundle(Registry(workspace).fetch(Registry(workspace).read().champion.bundle))
    return Ranker(bundle, load_state(workspace, bundle.card.contract.state))


def test_each_source_gives_its_best_item_first(ranker):
    items, seed, now = ranker.items, ranker.bundle.vocabulary.values["item_id"][0], ranker.items.watermark
    items.count_events([{"item_id": "sudden hit", "timestamp": now, "behavior": "view"}] * 1000)
    history = History([seed], [now], ["view"], [1.0], [0])
    covisited, trending, closest = Retriever(ranker).draw(history, 3, lambda item_id: True, now)
    similarity, strengths = ranker.state.similarity, np.zeros(len(items.ids))
    for graph in (similarity.beside, similarity.follows):
        row = slice(*graph.offsets[items.numbers[seed] :][:2])
        strengths[graph.item[row]] += graph.weight[row]
    assert (covisited, trending, closest) == (items.ids[strengths.argmax()], "sudden hit", seed)


def test_a_stranger_gets_the_trends_that_are_allowed(ranker):
    retriever, now = Retriever(ranker), ranker.items.watermark
    trends = retriever.draw(History(), 6, lambda item_id: True, now)
    assert retriever.draw(History(), 5, lambda item_id: item_id != trends[0], now) == trends[1:]


def test_changes_to_an_item_apply_by_their_time_whatever_their_order(ranker):
    now, prices = ranker.items.watermark, {10: 1.0, 20: 50.0, 30: 900.0}
    for item_id, order in (("in order", (10, 20, 30)), ("shuffled", (30, 10, 20))):
        for later in order:
            ranker.items.describe(item_id, now + later, {"price": prices[later]})
    for later, price in prices.items():
        asked, given = ["in order", "shuffled", "inline"], {"inline": {"price": price}}
        scores = ranker.rank(User(), [*asked, "bare"], {}, now + later + 1, given).scores
        np.testing.assert_allclose(scores[:2], scores[2], atol=1e-6)
        assert scores[2] != scores[3]


def test_a_field_that_changed_its_kind_since_training_is_unknown(ranker):
    now = ranker.items.watermark
    ranker.items.describe("retyped", now, {"price": "cheap", "brand": ["b1"], "tags": 3.0})
    scores = ranker.rank(User(), ["retyped", "bare"], {"page": ["home"]}, now + 1).scores
    np.testing.assert_allclose(scores, ranker.rank(User(), ["bare"], {}, now + 1).scores[0], atol=1e-6)
