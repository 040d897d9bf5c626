"""What /rank and /recommend answer, to good requests and to bad ones."""

import json

import bentoml
import numpy as np
import psutil
import pytest

from seqrank.core import clock
from seqrank.features.online.user_features import UserHistory
from seqrank.scoring.ranker import ScoredRequest
from seqrank.serving.api.rank_handlers import _explain
from tests.serving.sites import ITEMS, send


@pytest.fixture
def site(sqlite_site):
    return sqlite_site


def test_a_ranking_has_the_documented_shape_and_comes_best_first(site):
    answer = site.post(
        "/rank", {"user_id": "u7", "item_ids": ITEMS, "context": {}, "top_k": None, "timestamp": None}
    )
    assert list(answer.body) == ["request_id", "model_version", "degraded", "items", "missing_context"]
    assert (answer.body["model_version"], answer.body["degraded"]) == ("v1", False)
    assert sorted(answer.scores) == sorted(ITEMS)
    assert list(answer.scores.values()) == sorted(answer.scores.values(), reverse=True)
    assert site.rank(top_k=3).body["items"] == site.rank().body["items"][:3]


def test_a_score_does_not_depend_on_the_other_candidates(site):
    among_many = site.rank(item_ids=[f"i{number}" for number in range(500)]).scores
    assert site.rank(item_ids=["i6"]).scores["i6"] == pytest.approx(among_many["i6"], abs=1e-5)


def test_empty_and_repeated_candidates(site):
    assert site.rank(item_ids=[]).body["items"] == []
    assert len(site.rank(item_ids=["i6", "i6", 42, "42", "042"]).body["items"]) == 3


def test_the_number_42_is_the_user_42(site):
    site.record("events", {"user_id": "42", "item_id": "i6", "timestamp": site.tick(), "behavior": "view"})
    assert site.rank(42).scores == site.rank("42").scores != site.rank("042").scores


def test_a_time_means_the_same_in_every_spelling(site):
    site.record("events", {"user_id": "u3", "item_id": "i6", "timestamp": site.tick(), "behavior": "view"})
    time = site.now + 90_001
    moment = clock.to_datetime(time + 2 * clock.HOUR).isoformat().replace("+00:00", "+02:00")
    spellings = [time / 1000, time * 1000, time * 10**6 + 999, str(time), moment]
    expected = site.rank(timestamp=time).scores
    assert [site.rank(timestamp=each).scores for each in spellings] == [expected] * 5
    assert site.rank(timestamp=time + 60_000).scores != expected


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("/rank", b"{", 400, "body"),
        ("/rank", b'{"user_id": "\xff"}', 400, "body"),
        ("/rank", b"[" * 5000, 400, "body"),
        ("/rank", [], 422, "body"),
        ("/rank", {"user_id": "u"}, 422, "item_ids"),
        ("/rank", {"user_id": "u", "item_ids": "i1"}, 422, "item_ids"),
        ("/rank", {"user_id": "u", "item_ids": ["a", None]}, 422, "item_ids[1]"),
        ("/rank", {"user_id": "u", "item_ids": ["a", " "]}, 422, "item_ids[1]"),
        ("/rank", {"user_id": "u", "item_ids": ["\x1f{}"]}, 422, "item_ids[0]"),
        ("/rank", {"user_id": "u", "item_ids": list(range(1001))}, 422, "item_ids"),
        ("/rank", {"user_id": True, "item_ids": []}, 422, "user_id"),
        ("/rank", {"user_id": "u", "item_ids": [], "topk": 3}, 422, "topk"),
        ("/rank", {"user_id": "u", "item_ids": [], "top_k": 0}, 422, "top_k"),
        ("/rank", {"user_id": "u", "item_ids": [], "timestamp": "2999-01-01"}, 422, "timestamp"),
        ("/rank", {"user_id": "u", "item_ids": [], "timestamp": "31/02/2024"}, 422, "timestamp"),
        ("/rank", {"user_id": "u", "item_ids": [], "timestamp": "NaN"}, 422, "timestamp"),
        ("/rank", {"user_id": "u", "item_ids": [], "context": {"page": ["a"]}}, 422, "context.page"),
        ("/rank", {"user_id": "u", "item_ids": [], "context": {"pages": "a"}}, 422, "context.pages"),
        ("/recommend", {"user_id": "u", "top_k": 1001}, 422, "top_k"),
        ("/events", {"events": [{"user_id": "u", "item_id": "i"}]}, 422, "events[0].timestamp"),
        ("/events", {"events": [{"user_id": "u", "timestamp": 1.7e9}]}, 422, "events[0].item_id"),
        (
            "/events",
            {"events": [{"user_id": "u", "item_id": "i", "timestamp": 0}]},
            422,
            "events[0].timestamp",
        ),
        (
            "/events",
            {"events": [{"user_id": "u", "timestamp": 1.7e9, "behaviour": "buy"}]},
            422,
            "events[0].behaviour",
        ),
        ("/events", {"events": [{"user_id": "u", "timestamp": 1.7e9, "dwell": -1}]}, 422, "events[0].dwell"),
        ("/events", {"events": [{"user_id": "u", "item_id": "i", "timestamp": 1.7e9}] * 1001}, 422, "events"),
        ("/items", {"items": [{"item_id": "i", "price": "cheap"}]}, 422, "items[0].price"),
        ("/items", {"items": [{"item_id": "i", "price": float("inf")}]}, 422, "items[0].price"),
        ("/items", {"items": [{"item_id": "i", "availble": False}]}, 422, "items[0].availble"),
        (
            "/impressions",
            {"impressions": [{"user_id": 1, "item_id": 1, "timestamp": 1.7e9, "label": 2}]},
            422,
            "impressions[0].label",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_gets_a_4xx_that_names_the_field(site, path, body, status, field):
    answer = site.post(path, body)
    assert (answer.status, answer.body["field"]) == (status, field)
    assert answer.body["error"].startswith(f"{field}: ")


def test_a_body_past_the_limit_is_refused_before_it_is_sent(site):
    assert send(site.url, "/rank", b"", {"Content-Length": str(2**20 + 1)}).status == 413


def test_one_bad_event_refuses_the_whole_request(site):
    good = {"user_id": "half", "item_id": "i6", "timestamp": site.now}
    assert site.post("/events", {"events": [good, good | {"timestamp": "soon"}]}).status == 422
    assert site.rank("half").scores == site.rank("nobody").scores


def test_a_key_that_is_no_column_is_reported_and_changes_nothing(site):
    answer = site.rank(context={"Page": "home", "session": "abc"})
    assert answer.body["ignored"] == ["session"]
    assert site.rank(events=[{"user_id": "u7", "item_id": 1, "timestamp": site.now, "user_ip": "x"}]).body[
        "ignored"
    ] == ["user_ip"]
    assert (
        answer.scores
        == site.rank(context={"page": "home"}).scores
        != site.rank(context={"page": "search"}).scores
    )


def test_a_visits_events_count_inline_once_and_are_not_stored(site):
    event = {"item_id": "i6", "timestamp": site.tick(), "behavior": "cart"}
    alone = site.rank("visitor").scores
    assert site.rank("visitor", events=[event]).scores != alone == site.rank("visitor").scores
    site.record("events", event | {"user_id": "visitor"})
    assert site.rank("visitor", events=[event, event]).scores == site.rank("visitor").scores


def test_inline_attributes_score_an_unseen_item_as_the_catalogue_would(site):
    attributes = {"category": "c1", "brand": "b2", "price": 12.5, "tags": ["gift", "eco"]}
    inline = site.rank(
        item_ids=["inline", "bare", "i6"], item_attributes={"inline": attributes, "i6": attributes}
    ).scores
    assert inline["inline"] != inline["bare"]
    site.record("items", {"item_id": "inline", "valid_from": site.now, **attributes})
    assert site.rank(item_ids=["inline", "bare", "i6"]).scores == inline


def test_an_explanation_names_the_users_own_events_heaviest_first(site):
    events = [{"item_id": f"i{n}", "timestamp": site.now - n, "behavior": "view"} for n in range(5)]
    answer = site.rank("explained", events=events, explain=True)
    assert answer.scores == site.rank("explained", events=events).scores
    for item in answer.body["items"]:
        weights = [cause.pop("weight") for cause in item["explanation"]]
        assert weights == sorted(weights, key=abs, reverse=True)
        assert [cause in events for cause in item["explanation"]] == [True] * 3
    assert site.rank("nobody", explain=True).body["items"][0]["explanation"] == []


def test_an_event_with_a_large_negative_weight_is_a_heavy_one():
    history, items = UserHistory(list("abcd"), [1, 2, 3, 4], ["view"] * 4, [0.0] * 4, [0] * 4), [{}]
    _explain(
        items, ScoredRequest(np.zeros(1), history, np.array([[0.1], [-3.0], [0.2], [-5.0]]), 0), np.arange(1)
    )
    assert [cause["item_id"] for cause in items[0]["explanation"]] == ["d", "b", "c"]


def test_recommendations_are_ranked_by_the_model_and_leave_out_what_was_seen_or_excluded(site):
    ask = {
        "user_id": "shopper",
        "timestamp": site.now + 1,
        "events": [{"item_id": "i6", "timestamp": site.now}],
    }
    best = site.post("/recommend", ask).scores
    assert len(best) == 10
    assert site.post("/rank", ask | {"item_ids": list(best)}).scores == pytest.approx(best, abs=1e-5)
    rest = site.post("/recommend", ask | {"top_k": 1000, "exclude": list(best)}).scores
    assert len(rest) > 100
    assert not rest.keys() & {"i6", *best}
    assert "i6" in site.post("/recommend", ask | {"top_k": 1000, "exclude_seen": False}).scores
    assert len(site.post("/recommend", {"user_id": "nobody"}).scores) == 10


def test_bentomls_own_client_can_call_the_service(site):
    with bentoml.SyncHTTPClient(site.url) as client:
        answer = client.rank({"user_id": "u7", "item_ids": ITEMS, "timestamp": site.now + 1})
        rules = {"filter": {"price": {"max": 20}, "brand": {"not": ["b1"]}, "category": ["c1", "c2"]}}
        rules |= {"boost": [{"where": {"tags": "eco"}, "factor": 2}], "max_per": {"brand": 1}}
        asked = {"anchor_items": ["i1"], "timestamp": site.now + 1, "exclude_seen": ["buy"], **rules}
        page = client.recommend(asked)
    assert answer["items"] == site.rank().body["items"]
    assert page["items"] == site.post("/recommend", asked).body["items"] != []


def test_bentoml_counts_requests_by_default(site):
    counter = 'bentoml_service_request_total{endpoint="/rank",http_response_code="200"'
    before = site.metric(counter)
    site.rank()
    assert site.metric(counter) == before + 1


@pytest.mark.parametrize("declared", ["multipart/form-data", "application/vnd.bentoml+pickle", "text/plain"])
def test_a_body_is_read_as_json_whatever_its_content_type(site, declared):
    ask = {"user_id": "u7", "item_ids": ITEMS, "timestamp": site.now + 1}
    assert send(site.url, "/rank", ask, {"Content-Type": declared}).scores == site.rank().scores


def test_a_wrong_method_is_told_the_right_one(site):
    answers = send(site.url, "/rank"), send(site.url, "/status", {})
    assert [(each.status, each.headers["allow"]) for each in answers] == [(405, "POST"), (405, "GET")]


def test_the_service_is_quiet_and_closed(site):
    assert send(site.url, "/").body["openapi"] == "3.1.0"
    assert "http" not in json.dumps(send(site.url, "/").body).replace('"type": "http"', "")
    assert send(site.url, "/static_content/swagger-ui-bundle.js").status == 404
    assert send(site.url, "/rank", {}, {"Origin": "https://shop.example"}).status == 403
    for beat in site.workers():
        worker = psutil.Process(beat.pid)
        assert {
            each.laddr.ip for process in (worker, worker.parent()) for each in process.net_connections()
        } == {"127.0.0.1"}
