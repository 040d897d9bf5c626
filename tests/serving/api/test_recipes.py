"""Runs the examples of docs/recipes.md, and checks what the page says of them."""

import json
import re
import shlex

import pandas as pd
import pytest

from seqrank import load_champion
from tests.cli.in_process import seqrank
from tests.cli.manual import example
from tests.serving.shop import Shop


@pytest.fixture(scope="module")
def shop(trained, tmp_path_factory):
    return Shop(trained, tmp_path_factory.mktemp("recipes"))


def send(shop, holding):
    calls = re.findall(r"curl -s localhost:3000(\S+) -d '(.*?)'", example("docs/recipes.md", holding), re.S)
    answers = [shop.post(path, json.loads(body)) for path, body in calls]
    for answer in answers:
        assert answer.status == 200, answer.body
        assert not answer.body.keys() & {"ignored", "missing_context", "unknown_behaviors"}
    return answers


def items(shop, holding):
    [answer] = send(shop, holding)
    return shop.items.loc[list(answer.scores)].assign(
        explored=["explored" in each for each in answer.body["items"]]
    )


def bought(shop):
    return shop.events.query("behavior == 'buy'")[["user_id", "item_id"]]


def test_home_page(shop):
    page = items(shop, '"explore"')
    assert (len(page), page.explored.sum()) == (10, 1)
    assert page.category.value_counts().max() <= 3


def test_product_page(shop):
    page = items(shop, '["i1"]')
    assert len(page) == 6 and page.price.max() <= 40
    assert page.category.mode()[0] == shop.items.category["i1"]


def test_cart(shop):
    page = items(shop, '["i1", "i2", "i3"]')
    assert page.brand.nunique() == len(page) == 4 and page.price.max() <= 15


def test_search(shop):
    assert len(set(items(shop, "/rank").index) & {f"i{n}" for n in range(10, 18)}) == 5


def test_email(shop, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop").symlink_to(shop.workspace.root.path)
    shop.record(
        "events",
        *(
            {"timestamp": shop.watermark, "item_id": "i1", **who}
            for who in ({"user_id": "live"}, {"session_id": "guest"})
        ),
    )
    done = seqrank(*shlex.split(example("docs/recipes.md", "campaign.csv").replace("\\\n", ""))[1:])
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "campaign.csv").read_text().startswith("user_id,rank,item_id,score\n")
    rows = pd.read_csv("campaign.csv")
    expected = {user_id: [1, 2, 3, 4, 5] for user_id in ("live", *(f"u{n}" for n in range(400)))}
    assert rows.groupby("user_id")["rank"].agg(list).to_dict() == expected
    assert rows.merge(bought(shop)).empty
    assert rows.join(shop.items, "item_id").value_counts(["user_id", "brand"]).max() == 2


def test_closing_the_loop(shop):
    assert [answer.body for answer in send(shop, "/impressions")] == [{"accepted": 1}] * 2


def test_the_python_example(shop):
    names = {"champion": load_champion(str(shop.workspace))}
    exec(example("docs/python.md", "champion.recommend", "python"), names)
    assert shop.items.price[[item_id for item_id, _ in names["page"]]].max() <= 20
    assert (len(names["page"]), len(names["new"])) == (5, 1)
