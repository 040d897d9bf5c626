import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from seqrank.core.config.data import ShopConfig
from seqrank.core.errors import InputError
from seqrank.ingest.simulation.shop import simulate

SMALL = {"users": 100, "items": 50, "days": 2}


def shop(folder, **settings):
    return {table: pd.read_parquet(path) for table, path in simulate(ShopConfig(**settings), folder).items()}


def test_the_first_days_do_not_depend_on_how_many_follow(tmp_path):
    short, long = shop(tmp_path / "2", **SMALL), shop(tmp_path / "3", **SMALL | {"days": 3})
    for table, rows in short.items():
        pd.testing.assert_frame_equal(rows, long[table].head(len(rows)))
    assert set(long["events"].timestamp[len(short["events"]) :] // 86_400_000) == {19_725}
    assert shop(tmp_path / "e", **SMALL, impressions=False)["events"].equals(short["events"])
    assert not shop(tmp_path / "s", **SMALL, seed=1)["events"].equals(short["events"])


def test_history_predicts_clicks_better_than_popularity_and_position_biases_them(tmp_path):
    tables = shop(tmp_path, users=1000, days=10)
    events, shown = (tables[name].merge(tables["items"], on="item_id") for name in ("events", "impressions"))
    cut = shown.timestamp.quantile(0.8)
    past, test = events[events.timestamp < cut], shown[shown.timestamp >= cut]
    popularity = test.item_id.map(past.item_id.value_counts()).fillna(0)
    taste = past.groupby("user_id").category.value_counts(normalize=True)
    affinity = taste.reindex(pd.MultiIndex.from_frame(test[["user_id", "category"]])).fillna(0)
    assert roc_auc_score(test.label, affinity) > roc_auc_score(test.label, popularity) + 0.1
    rates = shown.groupby("position").label.mean()
    assert rates[0] > 1.5 * rates[7]
    assert set(events.behavior) == {"view", "cart", "favourite", "buy"}


def test_more_days_extend_the_log_and_another_shop_replaces_it(site, new_site):
    site.load(simulate=SMALL)
    assert site.stage(simulate=SMALL) == site.manifest()
    for settings in (SMALL | {"days": 3}, SMALL | {"seed": 1}):
        assert site.load(simulate=settings).simulated
        (fresh := new_site()).load(simulate=settings)
        for table in ("events", "impressions", "items", "users"):
            assert sorted(map(str, site.rows(table))) == sorted(map(str, fresh.rows(table)))


def test_real_data_never_joins_a_simulated_log(site):
    site.load(simulate=SMALL)
    with pytest.raises(InputError, match="Simulated and real data must not mix"):
        site.stage(events=site.write("events.csv", "user_id,item_id,timestamp\nu,a,1704189600\n"))
