"""`filter`, `boost` and `max_per`, in /rank and /recommend."""

from collections import Counter

import numpy as np
import pytest

import seqrank
from seqrank.features.online.catalogue import Catalogue, Condition
from seqrank.features.online.item_snapshot import load_state
from seqrank.features.online.item_updates import LiveItems
from seqrank.scoring.page_rules import Boost, boosted

LOGGED = [f"i{number}" for number in range(127)]


@pytest.mark.parametrize(
    ("given", "query"),
    [
        ({"category": ["c1", "c2"], "price": {"max": 20}}, "category in ('c1', 'c2') and price <= 20"),
        (
            {"Brand": {"not": ["b1", "b2"]}, "price": {"min": "30"}},
            "brand not in ('b1', 'b2') and price >= 30",
        ),
        ({"tags": "eco", "item_id": {"not": ["i0"]}}, "is_eco and item_id != 'i0'"),
        ({"category": []}, "price < 0"),
    ],
)
def test_a_filter_keeps_just_the_matching_items_with_their_scores(shop, given, query):
    matching = set(shop.items.assign(is_eco=["eco" in each for each in shop.items.tags]).query(query).index)
    for path, asked in (
        ("/rank", {"item_ids": LOGGED}),
        ("/recommend", {"top_k": 500, "exclude_seen": False}),
    ):
        expected = {each: score for each, score in shop.page(path, **asked).items() if each in matching}
        found = {
            each: score for each, score in shop.page(path, filter=given, **asked).items() if each in LOGGED
        }
        assert set(found) == matching
        assert found == pytest.approx(expected, abs=1e-5)


def test_a_page_is_full_even_if_no_match_would_have_been_retrieved(shop, few_candidates):
    rare = shop.events.item_id.value_counts().index[-10:].tolist()
    assert set(shop.page(user_id="nobody", filter={"item_id": rare})) == set(rare)
    assert not set(shop.page(user_id="nobody")) & set(rare)


def test_rules_follow_an_item_that_was_posted_a_moment_ago(shop):
    def matches():
        asked = {"filter": {"category": "mug", "price": {"max": 20}}}
        found = shop.page(**asked)
        assert set(found) == set(shop.ranked(item_ids=["mug1", "mug2", "i1"], **asked))
        return sorted(found)

    assert matches() == []
    shop.record("items", *({"item_id": f"mug{n}", "category": "mug", "price": 15 * n} for n in (1, 2)))
    assert matches() == ["mug1"]
    shop.record("items", {"item_id": "mug2", "price": 20}, {"item_id": "mug1", "category": "cup"})
    assert matches() == ["mug2"]
    shop.record("items", {"item_id": "mug2", "available": False})
    assert matches() == []


def test_rules_read_the_attributes_that_a_request_gives_to_an_unknown_item(shop):
    own = {"unlisted": {"brand": "own"}, "i1": {"brand": "own"}}
    asked = {"item_ids": ["unlisted", "i1", "bare"], "item_attributes": own}
    assert list(shop.ranked(**asked, filter={"brand": "own"})) == ["unlisted"]
    assert set(shop.ranked(**asked, filter={"brand": {"not": ["own"]}})) == {"i1", "bare"}


def test_boosts_multiply_the_scores_and_reorder_the_page(shop):
    boost = [{"where": {"category": "c1"}, "factor": 3}, {"where": {"price": {"min": 20}}, "factor": 0.5}]
    factors = np.where(shop.items.category == "c1", 3, 1) * np.where(shop.items.price >= 20, 0.5, 1)
    plain, changed = shop.ranked(), shop.ranked(boost=boost)
    assert [changed[each] / plain[each] for each in shop.items.index] == pytest.approx(factors)
    assert list(changed.values()) == sorted(changed.values(), reverse=True)


def test_a_boost_raises_a_negative_score_too(shop):
    catalogue = shop.worker.loaded.features.consumer.catalogue
    assert boosted(np.array([-4.0, 4.0]), ["a", "b"], [Boost([], 2)], catalogue, {}).tolist() == [-2, 8]


def test_a_boost_reaches_an_item_that_would_not_have_been_retrieved(shop, few_candidates):
    rarest = shop.events.item_id.value_counts().index[-1]
    page = shop.page(user_id="nobody", boost=[{"where": {"item_id": rarest}, "factor": 1000}])
    assert next(iter(page)) == rarest


def test_max_per_keeps_the_best_items_of_each_value(shop):
    best_first = shop.items.loc[list(shop.ranked())]
    assert list(shop.ranked(max_per={"category": 2})) == list(best_first.groupby("category").head(2).index)
    tags = Counter(tag for each in shop.ranked(max_per={"tags": 2}) for tag in shop.items.tags[each])
    assert max(tags.values()) == 2


def test_max_per_draws_more_candidates_until_the_page_is_full(shop, few_candidates):
    brands = shop.items.brand.nunique()
    page = shop.page(max_per={"brand": 1}, top_k=brands + 1, filter={"item_id": LOGGED}, exclude_seen=False)
    assert shop.items.brand[list(page)].nunique() == len(page) == brands
    assert list(page.values()) == sorted(page.values(), reverse=True)
    alone = shop.page(filter={"item_id": list(page)}, top_k=brands, exclude_seen=False)
    assert alone == pytest.approx(page, abs=1e-5)


@pytest.mark.parametrize(
    ("body", "field", "cause"),
    [
        ({"filter": {"colour": "red"}}, "filter.colour", "no item field. Rules can name: item_id, "),
        ({"filter": {"price": "cheap"}}, "filter.price", "must be a number"),
        ({"filter": {"price": {"below": 3}}}, "filter.price.below", "not permitted"),
        ({"filter": {"price": {"min": 3, "max": 2}}}, "filter.price", "no larger than max"),
        ({"filter": {"brand": {"max": 3}}}, "filter.brand", "no numeric field"),
        ({"filter": {"brand": None}}, "filter.brand.in[0]", "valid string"),
        ({"filter": {"brand": list(range(1001))}}, "filter", "1,000 values"),
        ({"filter": "price < 20"}, "filter", "object"),
        ({"boost": [{"where": {}, "factor": 0}]}, "boost[0].factor", "greater than"),
        ({"boost": [{"where": {}, "factor": 2}] * 11}, "boost", "at most 10"),
        ({"boost": [{"where": {"size": 1}, "factor": 2}]}, "boost[0].where.size", "no item field"),
        ({"max_per": {"category": 0}}, "max_per.category", "greater than"),
        ({"max_per": {"seller": 1}}, "max_per.seller", "no item field"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_rule_is_refused_with_its_place_and_cause(shop, body, field, cause):
    for path, more in (("/rank", {"item_ids": []}), ("/recommend", {})):
        answer = shop.post(path, {"user_id": "u7", **body, **more})
        assert (answer.status, answer.body["field"]) == (422, field)
        assert cause in answer.body["error"]


def test_the_python_api_takes_the_same_rules(shop):
    rules = {
        "filter": {"price": {"max": 30}},
        "boost": [{"where": {"tags": ["gift"]}, "factor": 2}],
        "max_per": {"brand": 1},
        "timestamp": shop.watermark + 1,
    }
    champion = seqrank.load_champion(str(shop.workspace))
    assert champion.rank("u7", shop.items.index, **rules) == list(shop.ranked(**rules).items())
    assert champion.recommend("u7", **rules) == list(shop.page(**rules).items())
    with pytest.raises(seqrank.InputError, match=r"filter\.colour: is no item field"):
        champion.recommend("u7", filter={"colour": "red"})
    with pytest.raises(seqrank.InputError, match="topk: Extra inputs"):
        champion.recommend("u7", topk=3)


@pytest.mark.parametrize("seed", range(3))
def test_the_index_selects_what_a_plain_reading_of_the_changes_would(shop, seed, monkeypatch):
    """Changes come late and early, and some of the log's own versions are still in the future."""
    random, spec = np.random.default_rng(seed), shop.worker.loaded.champion.ranker.bundle.card.contract.state
    items, start = LiveItems([(spec, load_state(shop.workspace, spec))]), shop.watermark - 3 * 86_400_000
    monkeypatch.setattr("seqrank.core.clock.now", lambda: start)
    catalogue, versions = Catalogue(items), {}
    for item_id, row in shop.items.iterrows():
        since = row.valid_from.value // 10**6
        versions[item_id] = [(since, {"brand": row.brand, "price": row.price, "tags": list(row.tags)})]
    for now in range(start, start + 4 * 86_400_000, 86_400_000 // 5):
        for item_id in random.choice([*LOGGED[:120:10], "new1", "new2"], 4).tolist():
            tags = random.choice(["eco", "gift", "rare"], random.integers(3)).tolist()
            change = {"brand": f"b{random.integers(3)}", "price": random.integers(10, 30) + 0.0, "tags": tags}
            since = now + int(random.integers(-(10**8), 10**8))
            items.describe([(item_id, since, change)])
            versions.setdefault(item_id, []).append((since, change))
        catalogue.follow(now)
        ids = items.ids.names(range(len(items.ids)))
        valid = ([each for each in versions[item_id] if each[0] <= now] for item_id in ids)
        current = [max(each, key=lambda version: version[0], default=(0, {}))[1] for each in valid]
        for condition, holds in (
            (Condition("brand", frozenset(["b1", "b2"])), lambda row: row.get("brand") in ("b1", "b2")),
            (Condition("tags", none_of=frozenset(["eco"])), lambda row: "eco" not in row.get("tags", ())),
            (Condition("price", bounds=(15, 22)), lambda row: 15 <= row.get("price", 0) <= 22),
            (Condition("price", frozenset([20.0])), lambda row: row.get("price") == 20),
        ):
            expected = list(map(holds, current))
            assert catalogue.select([condition], np.ones(len(ids), bool)).tolist() == expected
            assert catalogue.passes([condition], ids).tolist() == expected
