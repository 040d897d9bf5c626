"""The papers' protocols split as described, on invented rows."""

import pandas as pd

from benchmarks.protocols import din_amazon, din_movielens, protocol

DAY = 1_400_025_600


def convert(site, split, rows, header, **data):
    events = site.write("events.csv", "\n".join([header, *rows]))
    items = site.write("items.csv", "item_id,genres\n0,a\n")
    protocol.convert(site.config(events=events, items=items, **data).data, split, 0, site.out)
    return (
        pd.read_parquet(site.out / f"{name}.parquet") for name in ("history", "shown", "later", "requests")
    )


def test_movielens_users_are_in_training_or_in_the_test(site):
    rows = [f"{user},{stars},{stars}.0,{DAY + stars}" for user in range(200) for stars in range(1, 6)]
    header = "userId,movieId,rating,timestamp"
    history, shown, later, requests = convert(site, din_movielens.split, rows, header, preset="movielens")
    assert set(history.user_id) == set(shown.user_id) and set(later.user_id) == set(requests.user_id)
    assert not set(history.user_id) & set(requests.user_id)
    assert 40 < requests.user_id.nunique() == 200 - shown.user_id.nunique() < 70
    assert set(requests.item_id[requests.label == 1]) == {"4", "5"}

    requests.assign(score=requests.item_id.replace("5", "0").astype(int)).to_csv(site.out / "scores.csv")
    assert protocol.gauc(site.out) == 0.5


def test_amazon_holds_out_the_last_review_against_an_unreviewed_item(site):
    rows = [f"{user},{user + n},{DAY + n // 3 * 86_400}" for user in range(30) for n in range(4)]
    history, shown, later, requests = convert(site, din_amazon.split, rows, "user_id,item_id,timestamp")
    assert (len(history), len(shown), len(later), len(requests)) == (90, 120, 30, 60)
    assert history.groupby("user_id").timestamp.nunique().eq(3).all()
    offsets = requests.item_id.astype(int) - requests.user_id.astype(int)
    assert offsets[requests.label == 1].eq(3).all()
    assert not offsets[requests.label == 0].between(0, 3).any()
