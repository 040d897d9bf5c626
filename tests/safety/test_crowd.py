"""No single row or user decides for everyone."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from seqrank.core import clock
from seqrank.core.clock import DAY, HOUR, MINUTE
from seqrank.core.workspace.feature_pointer import read_published
from tests.safety.service import USERS, Service, load, seqrank
from tests.workspaces import START, clubs_log, log_config, run_in_process, tiny_config


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The simulated shop at its default size, with its clicks left to attribution."""
    from seqrank.core.config.data import ShopConfig
    from seqrank.ingest.simulation.shop import simulate

    folder = tmp_path_factory.mktemp("crowd")
    paths = simulate(ShopConfig(days=8), folder / "shop")
    pd.read_parquet(paths["impressions"]).drop(columns="label").to_parquet(paths["impressions"])
    sources = (f"data.{table}.path={path}" for table, path in paths.items())
    config = tiny_config(folder / "workspace", "data.simulate=null", "train.models=[din]", *sources)
    assert run_in_process(config).outcome == "promoted"
    return config


def labels_until(dataset, end):
    shown = dataset.timeline.impressions
    users, items = (each.ids["id"].to_numpy() for each in (dataset.timeline.users, dataset.timeline.items))
    columns = {name: np.repeat(getattr(shown, name), shown.sizes) for name in ("user", "time")}
    rows = zip(users[columns["user"]], columns["time"], items[shown.item], shown.label, strict=True)
    return Counter(row for row in rows if row[1] <= end and row[0] != "stray")


def test_no_single_row_changes_over_a_hundredth_of_top_items_or_any_earlier_label(shop, copy_of):
    config, random = copy_of(shop), np.random.default_rng(0)
    workdir, users = Path(config.workdir), [f"u{number}" for number in range(200)]
    service = Service(workdir)
    end, tops = service.watermark, service.top_items(users)
    labels = labels_until(load(config), end)
    # The items that have the most to lose or to gain.
    runners_up = Counter(service.recommended(user_id, 2)[1] for user_id in users)
    items = [item for counts in (Counter(tops), runners_up) for item, _ in counts.most_common(2)] + ["new"]
    times = [clock.now(), end + 1, end - 1, end + 2 * DAY, end - 20 * MINUTE, end - 3 * DAY]
    kinds = [
        *(("events", {"behavior": name}) for name in ("click", "view", "buy")),
        *(("impressions", {"label": label}) for label in (0, 1)),
    ]
    for trial in range(12):
        shutil.rmtree(workdir)
        shutil.copytree(shop.workdir, workdir, ignore=shutil.ignore_patterns("runs"))
        service, (table, more) = Service(workdir), kinds[trial % len(kinds)]
        row = {"user_id": "stray", "item_id": random.choice(items), "timestamp": times[trial % len(times)]}
        service.record(table, row | more)
        assert np.not_equal(service.top_items(users), tops).mean() <= 0.01, (row, more)
        if trial in (0, 1, 3):  # and a run does not make more of it
            assert labels_until(load(config), end) == labels, (row, more)
            service.refresh()
            assert np.not_equal(service.top_items(users), tops).mean() <= 0.01, (row, more)


def test_one_event_dated_today_makes_no_old_log_fresh_but_traffic_does(site, service):
    def is_stale():
        return "newest published event" in seqrank(site.workspace, "status", "--check").stdout

    now, before = clock.now(), service.post("/rank", {"user_id": "u7", "item_ids": ["i6"]}).scores
    service.record("events", {"user_id": "u7", "item_id": "i6", "timestamp": now, "behavior": "buy"})
    assert service.post("/rank", {"user_id": "u7", "item_ids": ["i6"]}).scores != before
    site.nightly_load()
    assert is_stale()

    service.refresh()
    service.record("events", *({"user_id": each, "item_id": "i6", "timestamp": now} for each in USERS[10:20]))
    service.refresh()
    assert service.worker.loaded.features.consumer.items.watermark == now
    site.nightly_load()
    assert read_published(site.workspace).watermark == now
    assert not is_stale()


def test_a_thousand_views_by_one_user_weigh_as_one(site, service):
    def scores():
        return [service.post("/rank", {"user_id": each, "item_ids": ["i77"]}).scores["i77"] for each in USERS]

    view = {"user_id": "fan", "item_id": "i77", "behavior": "view"}
    service.record("events", view | {"timestamp": service.watermark - 1000})
    service.record("events", view | {"timestamp": service.watermark - 1})
    once = scores()
    service.record("events", *(view | {"timestamp": service.watermark - 999 + n} for n in range(998)))
    assert scores() == pytest.approx(once, abs=1e-6)
    site.nightly_load()
    service.refresh()
    assert scores() == pytest.approx(once, abs=0.01)


def test_with_a_catalogue_only_its_items_are_recommended(site, service):
    views = [
        {"user_id": f"new{n}", "item_id": "unlisted", "timestamp": service.watermark + n, "behavior": "view"}
        for n in range(20)
    ]
    service.record("events", *views)
    for _ in ("live", "after a run"):
        assert "unlisted" not in service.recommended("stranger", 1000)
        site.nightly_load()
        service.refresh()
    service.record("items", {"item_id": "unlisted"})
    for _ in ("live", "after a run"):
        assert "unlisted" in service.recommended("stranger", 1000)
        site.nightly_load()
        service.refresh()


def test_without_a_catalogue_it_takes_two_users_to_bring_an_item_in(tmp_path):
    config = log_config(tmp_path, "train={models: [din], epochs: 4}", **clubs_log())
    assert run_in_process(config).outcome == "promoted"
    service, view = Service(config.workdir), {"item_id": "new", "timestamp": START + 47 * HOUR}
    service.record("events", view | {"user_id": "a"}, view | {"user_id": "a", "behavior": "buy"})
    assert "new" not in service.recommended("stranger", 100)
    load(config)
    service.refresh()
    assert "new" not in service.recommended("stranger", 100)
    service.record("events", view | {"user_id": "b"}, view | {"user_id": "c"})
    assert "new" in service.recommended("stranger", 100)
