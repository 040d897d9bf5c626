"""Each new day is compared with the earlier ones."""

import shutil

import great_expectations as gx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from seqrank.core.clock import DAY, HOUR
from seqrank.core.config.data import ShopConfig
from seqrank.core.errors import InputError
from seqrank.ingest.log import transaction
from seqrank.ingest.log.commit import commit
from seqrank.ingest.log.staging import stage_rows
from seqrank.ingest.simulation.shop import simulate
from seqrank.ingest.validation import checks

TODAY = 19_729 * DAY  # 2024-01-07, the shop's seventh day
EVENTS_ALONE = {"max_impressions_gap_days": None}


@pytest.fixture(scope="module")
def week(new_site):
    """A log of six days, and the rows of the seventh."""
    site = new_site()
    paths = simulate(ShopConfig(users=500, items=100, days=7), site.folder / "shop")
    tables = {name: pd.read_parquet(paths[name]) for name in ("events", "impressions")}
    site.load(
        items=str(paths["items"]), **deliver(site, {n: t[t.timestamp < TODAY] for n, t in tables.items()})
    )
    return site, {name: rows[rows.timestamp >= TODAY] for name, rows in tables.items()}


@pytest.fixture
def today(week, site):
    shutil.copytree(week[0].workspace.root.path, site.workspace.root.path)
    return week[1]


def deliver(site, tables):
    return {name: site.write(f"{name}.csv", rows.to_csv(index=False)) for name, rows in tables.items()}


def sale(rows):
    return pd.concat(rows.assign(timestamp=rows.timestamp + n) for n in range(5))


BAD_DAYS = {
    "header only": ("events", lambda rows: rows[:0], '"has rows" failed on events: events.csv@'),
    "a tenth": (
        "events",
        lambda rows: rows[::10],
        r'"volume" failed on events.timestamp: 2024-01-07 has 1\d',
    ),
    "cut short": ("events", lambda rows: rows[: len(rows) // 10], '"volume" .* a delivery of only'),
    "five times": ("events", sale, '"volume" failed on events.timestamp: 2024-01-07'),
    "wrong clock": ("events", lambda rows: rows.assign(timestamp=rows.timestamp + 90 * DAY), '"freshness"'),
    "no clicks": ("impressions", lambda rows: rows.assign(label=0), '"click rate" .*label: .* of 0.00%'),
    "only clicks": ("impressions", lambda rows: rows.assign(label=1), '"click rate"'),
    "no carts": ("events", lambda rows: rows[rows.behavior != "cart"], '"behaviour mix" .* 0 "cart" events'),
    "renamed": ("events", lambda rows: rows.replace("view", "pv"), '"behaviour mix" .* moves'),
    "new item ids": (
        "events",
        lambda rows: rows.assign(item_id="x" + rows.item_id),
        '"unknown items" .*item_id',
    ),
    "new user ids": (
        "events",
        lambda rows: rows.assign(user_id="x" + rows.user_id),
        '"unknown users" .*user_id',
    ),
}


@pytest.mark.parametrize("fault", BAD_DAYS)
def test_a_bad_day_stops_the_run_names_the_check_and_leaves_the_log(site, today, fault):
    table, spoil, message = BAD_DAYS[fault]
    before = site.log_bytes()
    with pytest.raises(InputError, match=message) as error:
        site.run(**deliver(site, {table: spoil(today[table])}))
    assert ("user_id=" in str(error.value)) == (fault != "header only"), "example rows"
    assert f"{table}.csv@" in str(error.value)
    assert site.log_bytes() == before


def test_a_usual_day_passes_every_check(site, today):
    found = site.run(**deliver(site, today)).checks
    assert all(check.passed for check in found)
    assert {"volume", "freshness", "click rate", "behaviour mix", "unknown items"} <= {
        each.name for each in found
    }


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_saved_suites_can_be_opened_elsewhere_and_run_again(site, today):
    with pytest.raises(InputError, match='"click rate"'):
        site.run(**deliver(site, today | {"impressions": today["impressions"].assign(label=0)}))
    folder = shutil.move(site.folder / "checks", site.folder / "downloaded")

    context = gx.get_context(project_root_dir=folder)
    assert context.config.analytics_enabled is False
    assert not context.list_data_docs_sites()
    saved = {each.suite_name: each.success for each in context.validation_results_store.get_all()}
    assert set(saved) == {suite.name for suite in context.suites.all()}
    assert {"events_files", "events_values", "events_days", "impressions_lag"} <= set(saved)
    assert [name for name, passed in saved.items() if not passed] == ["impressions_days"]

    days = pd.read_parquet(folder / "tables/impressions_days.parquet")
    assert days.day.tolist() == [pd.Timestamp("2024-01-07")]
    definition = context.validation_definitions.get("impressions_days")
    results = definition.run(batch_parameters={"dataframe": days}).results
    assert [each.expectation_config.meta["check"] for each in results if not each.success] == ["click rate"]
    usual = days.assign(click_rate=today["impressions"].label.mean())
    assert definition.run(batch_parameters={"dataframe": usual}).success


def test_no_user_id_is_saved_with_the_suites(site):
    rules = [
        {"type": f"expect_column_{kind}_to_be_in_set", "kwargs": {"column": "user_id", "value_set": ["x"]}}
        for kind in ("values", "distinct_values")
    ]
    events = site.write("e.csv", f"user_id,item_id,timestamp\nsomebody,a,{TODAY}\n")
    with pytest.raises(InputError, match="somebody"):
        site.run({"expectations": rules}, events=events)
    folder = site.folder / "checks"
    texts = [path.read_text() for path in (folder / "gx").rglob("*") if path.is_file()]
    texts += [pd.read_parquet(path).to_csv() for path in (folder / "tables").iterdir()]
    assert not any("somebody" in text for text in texts)
    suite = gx.get_context(project_root_dir=folder).suites.get("events_custom")
    assert [each.expectation_type for each in suite.expectations] == [each["type"] for each in rules]


UNEVEN_DAYS = {
    "a third of the volume": lambda rows: [rows[::3]],
    "a partial day, then the rest": lambda rows: [
        part for _, part in rows.groupby(rows.timestamp > TODAY + 13 * HOUR)
    ],
    "a day missed": lambda rows: [rows.assign(timestamp=rows.timestamp + DAY)],
    "a few late rows": lambda rows: [rows[:5].assign(timestamp=TODAY - 2 * DAY)],
}


@pytest.mark.parametrize("pattern", UNEVEN_DAYS)
def test_uneven_but_real_days_pass(site, today, pattern):
    held, parts = len(site.rows("events")), UNEVEN_DAYS[pattern](today["events"])
    for part in parts:
        site.run(EVENTS_ALONE, **deliver(site, {"events": part}))
    assert len(site.rows("events")) == held + sum(map(len, parts))


def test_impressions_that_stop_while_events_go_on_stop_the_second_run(site, today):
    site.run(**deliver(site, {"events": today["events"]}))
    tomorrow = {name: rows.assign(timestamp=rows.timestamp + DAY) for name, rows in today.items()}
    with pytest.raises(InputError, match=r'"impressions go on" .* 2\.0 days further .* end at 2024-01-06'):
        site.run(**deliver(site, {"events": tomorrow["events"]}))
    assert all(check.passed for check in site.run(**deliver(site, tomorrow)).checks)


def test_a_sale_can_be_accepted(site, today):
    site.run({"accept_days": "2024-01-07"}, **deliver(site, {"events": sale(today["events"])}))
    assert site.manifest().spans["events"][1] > TODAY


def test_excluding_a_bad_day_lets_the_next_one_in(site, today):
    rows = today["events"]
    data = deliver(site, {"events": pd.concat([rows[::10], rows.assign(timestamp=rows.timestamp + DAY)])})
    with pytest.raises(InputError, match="2024-01-07"):
        site.run(**data)
    site.run(EVENTS_ALONE, **data, exclude={"days": "2024-01-07"})
    assert {time // DAY * DAY for (time,) in site.rows("events", "timestamp") if time >= TODAY} == {
        TODAY + DAY
    }


def test_live_events_neither_block_a_run_nor_hide_a_bad_file(site, today):
    live = pa.table({"user_id": ["u"], "item_id": ["i"], "timestamp": [TODAY + 300 * DAY]})
    manifest = stage_rows(
        {"events": live, "impressions": live}, "journal", site.manifest(), *[site.workspace] * 2
    )
    checks.run_checks(site.config().checks, manifest, site.workspace).require()
    commit(site.workspace, manifest)
    with pytest.raises(InputError, match='"volume"'):
        site.run(**deliver(site, {"events": today["events"][::10]}))


def test_live_events_do_not_hide_an_empty_export(site, today):
    staged = site.stage(**deliver(site, {"events": today["events"][:0]}))
    live = {"events": pa.Table.from_pandas(today["events"], preserve_index=False)}
    manifest = stage_rows(live, "journal", staged, site.workspace, site.workspace)
    with pytest.raises(InputError, match='"has rows"'):
        checks.run_checks(site.config().checks, manifest, site.workspace).require()


def test_a_first_log_without_clicks_stops(site, week):
    with pytest.raises(InputError, match=r'"has clicks" failed on impressions\.label'):
        site.run(**deliver(site, week[1] | {"impressions": week[1]["impressions"].assign(label=0)}))
    assert site.manifest() is None


def test_row_checks_reach_the_last_chunk(site, monkeypatch):
    monkeypatch.setattr(checks, "CHUNK_ROWS", 4)
    monkeypatch.setattr(transaction, "PARTITION_ROWS", (1, 1))
    rows = {"user_id": list("abcdefghij"), "item_id": ["i"] * 10, "timestamp": TODAY + np.arange(10) * HOUR}
    events = pa.table(rows | {"dwell": [1.0] * 9 + [-1.0]})
    manifest = stage_rows({"events": events}, "journal", checks.Manifest(), site.workspace, site.workspace)
    own = {"type": "expect_column_min_to_be_between", "kwargs": {"column": "dwell", "min_value": 0}}
    with pytest.raises(
        InputError, match=r'"dwell" failed on events.dwell: .*\n +user_id=j, .*dwell=-1.*\n.*observed -1'
    ):
        checks.run_checks(site.config({"expectations": [own]}).checks, manifest, site.workspace).require()


@pytest.mark.parametrize(
    ("kind", "kwargs", "message"),
    [
        (
            "values_to_be_in_set",
            {"column": "behavior", "value_set": ["view"]},
            "1 rows do not.*\n.*behavior=buy",
        ),
        ("mean_to_be_between", {"column": "dwell", "max_value": 2}, "events.dwell: .* observed 3.0"),
        ("mean_to_be_between", {"column": "behavior", "max_value": 2}, "could not run"),
        ("mean_to_be_between", {"column": "dwel", "max_value": 2}, "no such column"),
        ("mean_to_be_between", {"column": "dwell", "maximum": 2}, "maximum extra fields"),
        ("mean_to_be_betwen", {}, 'Did you mean "expect_column_mean_to_be_between"'),
    ],
)
def test_expectations_of_ones_own(site, kind, kwargs, message):
    content = f"user_id,item_id,timestamp,behavior,dwell\nu,a,{TODAY},view,2\nu,a,{TODAY},buy,4\n"
    with pytest.raises(InputError, match=message):
        site.run(
            {"expectations": [{"type": f"expect_column_{kind}", "kwargs": kwargs}]},
            events=site.write("e.csv", content),
        )
