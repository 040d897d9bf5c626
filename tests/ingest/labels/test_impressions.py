import json

import pyarrow as pa
import pytest

from seqrank.core.clock import DAY, MINUTE
from seqrank.core.errors import InputError
from seqrank.ingest.duckdb_session import session, view_log
from seqrank.ingest.labels.attribution import ClickRule, labelled_impressions
from seqrank.ingest.parsing.score_requests import read_requests

MIDNIGHT = 19_724 * DAY
T = MIDNIGHT - 600 * MINUTE
COLUMNS = "user_id,item_id,timestamp"


def table(site, name, header, *rows):
    return site.write(name, "\n".join([header, *(",".join(map(str, row)) for row in rows)]))


@pytest.fixture
def events(site):
    return table(site, "events.csv", COLUMNS, ("u", "z", T))


def labels(site, **data):
    manifest = site.manifest().model_copy(update={"attribution": site.config(**data).data.attribution})
    with session() as db:
        view_log(db, site.manifest(), site.workspace)
        labelled = labelled_impressions(ClickRule.of(manifest))
        return db.rows(
            f"SELECT item_id, label, epoch_ms(clicked_at) FROM ({labelled}) ORDER BY timestamp, 1, position"
        )


def test_twenty_impressions_at_one_instant_stay_twenty_with_one_positive(site):
    shown = table(site, "shown.csv", COLUMNS, *(("u", f"i{n:02}", T) for n in range(20)))
    site.load(events=table(site, "e.csv", COLUMNS, ("u", "i07", T), ("v", "x", T + DAY)), impressions=shown)
    assert [label for _, label, _ in labels(site)] == [int(n == 7) for n in range(20)]
    assert len(set(site.rows("impressions", "request_id"))) == 1


def test_attribution_gives_each_impression_one_label_and_each_click_one_impression(site):
    shown = [
        ("u", "double", T),
        ("u", "twice", T + MINUTE),
        ("u", "twice", T + 2 * MINUTE),
        ("u", "slow", T + 3 * MINUTE),
        ("u", "carted", T + 4 * MINUTE),
        ("u", "before", T + 5 * MINUTE),
    ]
    acted = [
        ("u", "double", T + 1000, "click"),
        ("u", "double", T + 1200, "click"),
        ("u", "twice", T + 3 * MINUTE, "click"),
        ("u", "slow", T + 34 * MINUTE, "click"),
        ("u", "carted", T + 5 * MINUTE, "cart"),
        ("u", "before", T + 5 * MINUTE - 1, "click"),
        ("v", "double", T + 90 * MINUTE, "click"),
    ]
    events = table(site, "events.csv", COLUMNS + ",behavior", *acted)
    checks = site.run(events=events, impressions=table(site, "shown.csv", COLUMNS, *shown))
    assert labels(site) == [
        ("double", 1, T + 1000),
        ("twice", 0, None),
        ("twice", 1, T + 3 * MINUTE),
        ("slow", 0, None),
        ("carted", 0, None),
        ("before", 0, None),
    ]
    assert checks.orphan_clicks == 3
    wider = labels(site, attribution={"window_minutes": 31, "behaviors": ["click", "cart"]})
    assert [label for _, label, _ in wider] == [1, 0, 1, 1, 1, 0]


def test_pending_labels_wait_for_the_click_after_midnight(site):
    late = MIDNIGHT - 5 * MINUTE
    shown = table(site, "shown.csv", COLUMNS, ("u", "a", T), *(("u", item, late) for item in "bcd"))
    checks = site.run(
        events=table(site, "1.csv", COLUMNS, ("u", "a", T), ("u", "b", late)), impressions=shown
    )
    assert ([label for _, label, _ in labels(site)], checks.pending) == ([1, None, None, None], 3)
    site.load(events=table(site, "2.csv", COLUMNS, ("u", "c", MIDNIGHT + MINUTE), ("v", "x", T + DAY)))
    assert labels(site) == [("a", 1, T), ("b", 1, late), ("c", 1, MIDNIGHT + MINUTE), ("d", 0, None)]


def test_one_click_counts_once_for_an_item_shown_twice_in_a_slate(site):
    shown = table(site, "shown.csv", COLUMNS + ",position", ("u", "a", T, 0), ("u", "a", T, 5))
    site.load(events=table(site, "e.csv", COLUMNS, ("u", "a", T + 9), ("v", "x", T + DAY)), impressions=shown)
    assert labels(site) == [("a", 1, T + 9), ("a", 0, None)]


def test_given_labels_are_kept_and_a_late_click_updates_its_row(site, events):
    header = COLUMNS + ",label"
    rows = [("u", "a", T, 0), ("u", "a", T, "TRUE"), ("u", "b", T, 0), ("u", "z", T, "no")]
    site.load(events=events, impressions=table(site, "1.csv", header, *rows))
    site.load(impressions=table(site, "2.csv", header, ("u", "a", T, 0), ("u", "b", T, 1)))
    assert labels(site) == [("a", 1, T), ("b", 1, T), ("z", 0, None)]


LISTS = {
    "typed.parquet": pa.table(
        {"user_id": [7], "timestamp": [T], "item_id": [[1, 2, 3]], "clicked": [[2]], "page": ["home"]}
    ),
    "arrays.jsonl": json.dumps(
        {"user_id": 7, "timestamp": T, "item_ids": [1, 2, 3], "labels": [0, 1, 0], "page": "home"}
    ),
    "joined.csv": f"user_id,timestamp,item_ids,label,page\n7,{T},1|2|3,0|1|0,home\n",
    "python.csv": f"user_id,timestamp,item_id,clicked,page\n7,{T},\"['1', '2', '3']\",['2'],home\n",
}


@pytest.mark.parametrize("name", LISTS)
def test_impressions_as_lists(site, events, name):
    site.load(events=events, impressions={"path": site.write(name, LISTS[name]), "list_positions": True})
    assert sorted(site.rows("impressions", "item_id", "label", "position", "page")) == [
        ("1", 0, 0, "home"),
        ("2", 1, 1, "home"),
        ("3", 0, 2, "home"),
    ]


def test_uneven_lists_are_refused(site, events):
    with pytest.raises(InputError, match="line 2: the lists item_ids, label differ in length"):
        site.stage(
            events=events, impressions=site.write("s.csv", LISTS["joined.csv"].replace("0|1|0", "0|1"))
        )


def test_columns_that_would_give_the_label_away_are_not_context(site, events):
    rows = [("u", "a", T, 1, 30, "home"), ("u", "b", T, 0, 0, "home")]
    with pytest.raises(InputError, match='"is_click" looks like the label column'):
        site.stage(events=events, impressions=table(site, "1.csv", COLUMNS + ",is_click,read,page", *rows))
    manifest = site.stage(
        events=events, impressions=table(site, "2.csv", COLUMNS + ",label,read,page", *rows)
    )
    assert manifest.fields("impressions") == {"page": "categorical"}


def test_requests_keep_their_order_and_take_the_logs_context(site, events):
    header = "who,item_id,ts,clk,slot_id,price,page"
    columns = {"user_id": "who", "timestamp": "ts", "label": "clk"}
    shown = {"path": table(site, "s.csv", header, ("u", "a", T // 1000, 1, 3, 1.5, "home")), "time_unit": "s"}
    data = {"events": events, "impressions": shown | {"columns": columns}}
    manifest = site.load(**data)
    rows = [
        ("9", "007", "b", T + 5, "junk", 3, 2),
        ("1", "u", "a", T, "", 4, ""),
        ("9", "007", "b", T + 5, "", 3, 2),
    ]
    table(site, "requests.csv", f"request_id,{COLUMNS},label,slot_id,price", *rows)
    found = read_requests(site.folder / "requests.csv", site.config(**data).data, manifest)
    twice = {
        "request_id": "9",
        "user_id": "007",
        "item_id": "b",
        "timestamp": T + 5,
        "price": 2.0,
        "slot_id": "3",
    }
    other = {"request_id": "1", "user_id": "u", "item_id": "a", "timestamp": T, "price": None, "slot_id": "4"}
    assert found.to_pylist() == [each | {"page": None} for each in (twice, other, twice)]
    assert (
        read_requests(site.folder / "s.csv", site.config(**data).data, manifest)["timestamp"][0].as_py() == T
    )


def test_one_bad_request_is_an_error(site, events):
    manifest = site.load(events=events)
    table(site, "requests.csv", COLUMNS, *[("u", "a", T)] * 500, ("u", "", T))
    with pytest.raises(InputError, match=r"requests\.csv line 502: item_id is empty"):
        read_requests(site.folder / "requests.csv", site.config().data, manifest)
