"""`exclude_seen`, `anchor_items` and `explore` in /recommend."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import seqrank
from seqrank.components.forget import forget
from seqrank.core.clock import HOUR
from seqrank.core.schema import user_key
from seqrank.core.workspace.feature_pointer import require_published
from seqrank.features.online.stream_bootstrap import load_bootstrap
from seqrank.release.registry import AbTest
from tests.safety.service import load
from tests.serving.shop import Shop


def left_out(shop, user_id, **body):
    return set(shop.items.index) - set(shop.page(user_id=user_id, top_k=1000, **body))


def test_exclude_seen_covers_every_event_of_every_length_of_history(shop):
    by_activity = shop.events.user_id.value_counts()
    assert by_activity.iloc[0] > 3 * shop.config.features.history
    for user_id in [*by_activity.index[:3], *by_activity.index[::40]]:
        own = shop.events[shop.events.user_id == user_id]
        assert left_out(shop, user_id) == set(own.item_id)
        chosen = own[own.behavior.isin(["buy", "cart"])]
        assert left_out(shop, user_id, exclude_seen=["BUY", "cart"]) == set(chosen.item_id)
        assert (
            left_out(shop, user_id, exclude_seen=False) == left_out(shop, user_id, exclude_seen=[]) == set()
        )


def test_live_events_are_excluded_at_once_and_after_a_run_until_the_user_is_forgotten(trained, tmp_path):
    shop, items = Shop(trained, tmp_path), [f"i{number}" for number in range(40)]
    events = [
        {"user_id": "heavy", "item_id": item_id, "timestamp": shop.watermark - 100 + place}
        | {"behavior": "view" if place else "gifted"}
        for place, item_id in enumerate(items)
    ]

    def excluded():
        return left_out(shop, "heavy"), left_out(shop, "heavy", exclude_seen=["gifted"])

    def stored():
        published = require_published(shop.workspace)
        return load_bootstrap(shop.workspace.features.local(published.bootstrap), 0)[1].seen

    shop.record("events", *events)
    assert excluded() == (set(items), {"i0"})
    load(shop.config)
    shop.refresh()
    assert excluded() == (set(items), {"i0"})

    before, others = stored(), left_out(shop, "u7")
    shop.record("events", events[1] | {"item_id": "i99"})
    forget(shop.workspace, ["heavy"])
    shop.refresh()
    assert (excluded(), left_out(shop, "u7")) == ((set(), set()), others)
    assert user_key("heavy") not in stored().users
    assert len(stored().item) == len(before.item) - len(items)


def test_a_visits_own_events_are_excluded_too(shop):
    events = [{"item_id": f"i{n}", "timestamp": shop.watermark - n, "behavior": "buy"} for n in range(20)]
    assert left_out(shop, "visitor", events=events, exclude_seen=["buy"]) == {f"i{n}" for n in range(20)}


@pytest.mark.parametrize(
    ("body", "field", "cause"),
    [
        ({"user_id": "u7", "exclude_seen": ["purchase"]}, "exclude_seen", "The log has: "),
        ({"user_id": "u7", "explore": 1.5}, "explore", "less than or equal to 1"),
        ({"anchor_items": list(range(51))}, "anchor_items", "at most 50"),
        ({"anchor_items": []}, "user_id", "required"),
    ],
)
def test_a_bad_request_is_refused(shop, body, field, cause):
    answer = shop.post("/recommend", body)
    assert (answer.status, answer.body["field"]) == (422, field)
    assert cause in answer.body["error"]


@pytest.mark.parametrize("user_id", [None, "u7"])
def test_the_page_goes_with_its_anchor(shop, user_id):
    logged, shares = {"item_id": list(shop.items.index)}, []
    plain = shop.items.category[list(shop.page(user_id=user_id or "nobody", filter=logged))]
    for anchor, category in shop.items.category[:120:4].items():
        page = shop.page(user_id=user_id, anchor_items=[anchor], filter=logged)
        assert len(page) == 10
        assert anchor not in page
        shares.append([(shop.items.category[list(page)] == category).mean(), (plain == category).mean()])
    anchored, unanchored = np.mean(shares, axis=0)
    assert anchored > 2 * unanchored


def test_a_new_anchor_gets_items_that_are_like_it(shop, few_candidates):
    def alike(anchor, category):
        page = shop.page(user_id=None, anchor_items=[anchor], filter={"item_id": list(shop.items.index)})
        return (shop.items.category[list(page)] == category).sum()

    categories = sorted(set(shop.items.category))
    shop.record("items", *({"item_id": f"new in {each}", "category": each} for each in categories))
    new, unknown = np.sum(
        [(alike(f"new in {each}", each), alike("never listed", each)) for each in categories], 0
    )
    shop.record("items", *({"item_id": f"new in {each}", "available": False} for each in categories))
    assert new > 2 * unknown


def test_a_request_without_a_user_stays_out_of_a_trial(shop):
    loaded, everyone = shop.worker.loaded, AbTest(version="v2", share=1, started=0)
    in_trial = replace(loaded, trial=(everyone, replace(loaded.champion, version="v2")))
    assert (in_trial.model_for("u7").version, in_trial.model_for("").version) == ("v2", "v1")


def test_a_cart_is_left_out_of_its_page_and_may_hold_unknown_items(shop):
    assert left_out(shop, None, anchor_items=["i1", "i2", "never listed"]) == {"i1", "i2"}


def explored(shop, **body):
    answer = shop.post("/recommend", {"timestamp": shop.watermark + 1, **body})
    assert len(answer.scores) == len(answer.body["items"]) == body.get("top_k", 10)
    marks = {at: item["item_id"] for at, item in enumerate(answer.body["items"]) if item.get("explored")}
    return answer.body, marks


def test_a_share_of_places_goes_to_new_items_and_is_marked_in_the_answer_and_the_log(shop):
    shop.record("items", *({"item_id": f"fresh{n}", "category": "c0", "brand": "new"} for n in range(6)))
    rules = {"filter": {"category": ["c0", "c1", "c2"]}, "max_per": {"brand": 2}}
    pages = [explored(shop, user_id=f"u{n}", explore=0.15, **rules) for n in range(40)]
    young = shop.items.index[shop.items.valid_from > pd.Timestamp(shop.watermark - 72 * HOUR, unit="ms")]
    new = {*(f"fresh{n}" for n in range(6)), *shop.items.loc[young].query("category < 'c3'").index}
    assert {len(marks) for _, marks in pages} == {1, 2}
    assert {f"fresh{n}" for n in range(6)} <= {each for _, marks in pages for each in marks.values()} <= new
    assert len({position for _, marks in pages for position in marks}) == 10
    for body, marks in pages:
        others = [item["score"] for at, item in enumerate(body["items"]) if at not in marks]
        assert others == sorted(others, reverse=True)
        assert sum(item["item_id"].startswith("fresh") for item in body["items"]) <= 2
    assert not explored(shop, user_id="u0", **rules)[1]

    shop.run(shop.worker._flush(now=True))
    served = pd.concat(map(pd.read_parquet, shop.workspace.served.local().rglob("*.parquet")))
    for body, marks in pages:
        own = served[(served.request_id == body["request_id"]) & served.explored]
        assert dict(zip(own.position, own.item_id, strict=True)) == marks

    champion = seqrank.load_champion(str(shop.workspace))
    page = champion.recommend("u0", timestamp=shop.watermark + 1, explore=0.15, **rules)
    assert {at: item.item_id for at, item in enumerate(page) if item.explored} == pages[0][1]


def test_without_new_items_exploring_changes_nothing(shop):
    old = {"item_id": [f"i{n}" for n in range(120)]}
    assert list(shop.page(filter=old, explore=0.5).items()) == list(shop.page(filter=old).items())
