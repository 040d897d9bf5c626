"""Invented rows in the layouts that shops, trackers and lakes export, read through `init` and `check`."""

import gzip
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqrank.cli import data
from seqrank.core.config import load_config, parse_config
from seqrank.core.errors import InputError

EXPORTS = Path(__file__).parent / "exports"
T = 1_704_189_600_000


@pytest.fixture
def export(site, monkeypatch):
    """Copies a folder of exports to the site, and works there."""
    monkeypatch.chdir(site.folder)
    return lambda name: shutil.copytree(EXPORTS / name, site.folder, dirs_exist_ok=True)


@pytest.fixture
def init(site, export, capsys):
    """Runs `seqrank init`, and returns its output. Unless it has a doubt, the files are then loaded."""

    def init(**paths):
        data.init(Path(), **paths)
        output = " ".join(capsys.readouterr().out.split())
        if "To settle" not in output:
            site.load(**load_config(Path("params.yaml")).data.model_dump(exclude_defaults=True))
        return output

    return init


def counts(site, table, column):
    values = [value for (value,) in site.rows(table, column)]
    return {value: values.count(value) for value in values}


def write_nested(name, rows):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith("parquet"):
        pq.write_table(pa.Table.from_struct_array(pa.array(rows)), name)
    else:
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


P1_TO_P8 = {f"p{n}" for n in range(1, 9)}


def test_amounts_in_camel_case(site, export):
    export("camelcase-amounts")
    fields = site.stage(events="events.csv", items="items.csv").fields("items")
    assert fields == dict.fromkeys(["list_price", "reviewcount", "unitprice"], "numeric")


def test_prices_with_a_currency(site, export):
    export("currency-prices")
    site.load(events="events.csv", items="items.csv")
    assert sorted(counts(site, "items", "price")) == [3.5 + 3 * n for n in range(8)]


def test_a_wide_file_gets_a_suggestion_and_a_proposal(site, export, init):
    export("column-list-cut")
    with pytest.raises(InputError, match='If it is "Lineitem sku"'):
        site.stage(events={"path": "orders.csv", "columns": {"user_id": "Email", "timestamp": "Created at"}})
    init(events="orders.csv")
    assert set(counts(site, "events", "item_id")) == P1_TO_P8


def test_a_row_of_data_is_not_the_header(site, export):
    export("data-row-as-header")
    site.load(events="events.csv", items="items.csv")
    assert set(counts(site, "items", "item_id")) == P1_TO_P8


def test_an_empty_item_column(site, export):
    export("empty-item-column")
    with pytest.raises(InputError, match="no row has an item_id"):
        site.stage(events="events.csv")


def test_ga4_items(site, export, init):
    export("ga4-items-as-ids")
    columns = {"user_id": "user_pseudo_id", "timestamp": "event_timestamp", "item_id": "items"}
    with pytest.raises(InputError, match=r'"items" holds objects.* If it is "items.item_id"'):
        site.stage(events={"path": "events.json", "columns": columns})
    init(events="events.json")
    assert set(counts(site, "events", "item_id")) == P1_TO_P8
    assert ("p1", 10.5) in site.rows("items", "item_id", "price")


def test_gorse_feedback(site, export, init):
    export("gorse-feedback")
    output = init(events="feedback.jsonl")
    assert "behaviour dislike: negative" in output and "behaviour star: a target and a click" in output
    assert counts(site, "events", "behavior") == {"read": 12, "star": 6, "dislike": 6}
    assert site.manifest().clicks == site.manifest().default_targets == ["read", "star"]


def test_guest_orders(site, export, init):
    export("guest-orders")
    init(events="orders.csv")
    stats = site.manifest().deliveries[0].stats
    assert (len(site.rows("events")), stats.rows, stats.without_user, stats.rejected) == (18, 24, 6, 0)


def test_hive_partitions(site, export):
    export("hive-partitions")
    site.load(events="events")
    assert counts(site, "events", "behavior") == {"view": 18, "buy": 6}


def test_kuairand_columns(site, export, init):
    export("kuairand-wrong-columns")
    assert "timestamp: time_ms, item_id: video_id, dwell: play_time_ms" in init(events="log.csv")
    assert sorted(dwell for (dwell,) in site.rows("events", "dwell"))[12] == 4
    by_date = {"path": "log.csv", "columns": {"item_id": "video_id", "timestamp": "date"}}
    assert site.stage(events=by_date).deliveries[0].partitions[0].first == 1_710_288_000_000


def test_metarank_events(site, export, init):
    export("metarank-events")
    init(events="events.jsonl")
    assert counts(site, "events", "behavior") == {"click": 8, "purchase": 4}
    shown = counts(site, "impressions", "item_id")
    assert (set(shown), sum(shown.values())) == (P1_TO_P8, 36)


@pytest.mark.parametrize(
    "settings",
    [
        {"path": "shown.tsv"},
        {"path": "behaviors.tsv", "names": ["request_id", "user_id", "timestamp", "history", "item_ids"]},
    ],
)
def test_mind_lists(site, export, settings):
    export("mind-space-lists")
    with pytest.raises(InputError, match=r'joined by " ". Set data.impressions.list_separator'):
        site.stage(events="events.csv", impressions=settings)
    site.load(events="events.csv", impressions=settings | {"list_separator": " "})
    assert counts(site, "impressions", "label") == {1: 24, 0: 48}
    assert {item for item, label in site.rows("impressions", "item_id", "label") if label} == P1_TO_P8


def test_missing_ids_never_become_one_user(site, export):
    export("missing-ids-become-one-user")
    events = {"path": "events.csv", "columns": {"timestamp": "eventdate"}}
    with pytest.raises(InputError, match=r'16 rows have the user_id "NA".* data.events.missing'):
        site.stage(events=events)
    with pytest.raises(InputError, match=r'item_id "\(not set\)".* data.events.missing'):
        site.stage(events="nulls.csv")
    stats = site.stage(events={"path": "nulls.csv", "missing": [None, "(not set)"]}).deliveries[0].stats
    assert (stats.without_item, stats.without_user, stats.rejected) == (8, 8, 0)
    assert site.stage(events=events | {"real_ids": "NA"}).deliveries[0].rows == 24
    site.load(events=events | {"missing": "NA"})
    sessions = {f"session:{n}" for n in (0, 1, 3, 4, 6, 7, 9, 10)}
    assert counts(site, "events", "user_id") == dict.fromkeys({"900", "901", "902", "903", *sessions}, 2)


def test_times_with_offsets(site, export):
    export("time-spellings")
    pattern = parse_config("", ["data.events.time_format=%d/%m/%Y %H:%M:%S %z"]).data.events.time_format
    sources = ["shopify.csv", "offset.csv", {"path": "offset.csv", "time_format": pattern}]
    parts = [site.stage(events=each).deliveries[0].partitions[0] for each in sources]
    assert [(part.rows, part.first // 1000) for part in parts] == [(24, 1710340560), *[(24, 1710325654)] * 2]


def test_tabs_with_literal_quotes(site, export):
    export("tsv-literal-quotes")
    site.load(events={"path": "plays.tsv", "fields": {"title": "categorical"}})
    assert len(site.rows("events")) == 24
    assert {'"Odd Bob" Sings', '"Unclosed song'} <= set(counts(site, "items", "title"))


def test_availability_in_a_file_is_no_attribute(site):
    """tests/safety/test_catalogue.py follows such an item into the service's answers."""
    events = site.write("events.csv", f"user_id,item_id,timestamp\nu,p4,{T}\n")
    manifest = site.load(
        events=events, items=site.write("items.csv", "item_id,available\np3,true\np4,false\n")
    )
    assert ("p4", False) in site.rows("availability", "item_id", "available")
    assert manifest.fields("items") == {}


@pytest.mark.parametrize("name", ["ga4.jsonl", "ga4.parquet"])
def test_ga4_with_parameters_guests_and_lists(site, init, name):
    def event(n):
        kind = ("page_view", "view_item_list", "view_item", "purchase", "refund")[n % 5]
        ids = {"page_view": [], "view_item_list": [1, 2, 3], "purchase": [n % 3, 7]}.get(kind, [n % 3])
        return {
            "event_date": "20240102",
            "event_timestamp": (T + n) * 1000,
            "event_previous_timestamp": T * 1000,
            "event_name": kind,
            "event_params": [
                {"key": "page_title", "value": {"string_value": f"page {n}", "int_value": None}},
                {"key": "engagement_time_msec", "value": {"string_value": None, "int_value": 2500}},
            ],
            "user_id": "member" if n % 4 == 0 else None,
            "user_pseudo_id": f"{n % 4}.17",
            "is_active_user": True,
            "user_ltv": {"revenue": 9.5 * (n % 4), "currency": "USD"},
            "geo": {"country": "FR" if n % 4 else "DE"},
            "items": [
                {"item_id": f"p{i}", "item_brand": None if i == 7 else f"b{i}", "price": i + 0.5} for i in ids
            ],
        }

    output = init(events=write_nested(name, [event(n) for n in range(60)]))
    assert "behaviour refund: negative" in output
    assert counts(site, "events", "behavior") == {"view_item": 12, "purchase": 24, "refund": 12}
    assert set(counts(site, "events", "user_id")) == {
        "member",
        "session:1.17",
        "session:2.17",
        "session:3.17",
    }
    assert set(site.rows("events", "dwell", "value")) == {(2.5, None)}
    assert len(site.rows("impressions")) == 36
    assert site.manifest().fields("items") == {"item_brand": "categorical", "price": "numeric"}
    assert set(site.rows("items", "item_id", "item_brand", "price")) >= {("p7", None, 7.5), ("p2", "b2", 2.5)}
    assert site.manifest().deliveries[0].stats.without_item == 12


def test_segment_names_its_item_in_two_places(site, init):
    products = [{"product_id": "a"}, {"product_id": "b"}]
    calls = [
        {"type": "page", "properties": {"path": "/"}},
        {"type": "identify", "traits": {"plan": "pro"}},
        {"type": "track", "event": "Product Viewed", "properties": {"product_id": "c"}},
        {"type": "track", "event": "Product Removed", "properties": {"product_id": "c"}, "userId": None},
        {"type": "track", "event": "Order Completed", "properties": {"products": products, "revenue": 30}},
    ]
    common = {"userId": "u", "anonymousId": "x", "context": {"library": {"name": "analytics.js"}}}
    rows = [common | {"messageId": f"m{n}", "timestamp": T + n} | call for n, call in enumerate(calls)]
    init(events=write_nested("calls.jsonl", rows))
    assert set(site.rows("events", "user_id", "item_id", "behavior", "value")) == {
        ("u", "c", "Product Viewed", None),
        ("session:x", "c", "Product Removed", None),
        ("u", "a", "Order Completed", 15),
        ("u", "b", "Order Completed", 15),
    }
    assert site.manifest().history_only == ["Product Removed"]


@pytest.mark.parametrize("name", ["orders.json", "orders.parquet"])
def test_shopify_orders_are_arrays_within_an_array(site, init, name):
    orders = [
        {
            "created_at": "2024-01-02T05:00:00-05:00",
            "customer": {"id": 7},
            "line_items": [{"sku": "a"}, {"sku": None}],
        },
        {"created_at": "2024-01-02T05:00:01-05:00", "customer": None, "line_items": [{"sku": "b"}]},
        {
            "created_at": "2024-01-02T05:00:02-05:00",
            "customer": {"id": 8},
            "line_items": [{"sku": "c"}, {"sku": "a"}],
        },
    ]
    init(events=write_nested(name, [{"orders": orders}]))
    rows = sorted(site.rows("events", "user_id", "item_id", "timestamp"))
    assert rows == [("7", "a", T), ("8", "a", T + 2000), ("8", "c", T + 2000)]


def test_snowplow_keeps_json_in_a_cell(site, init):
    lines = ["collector_tstamp\tderived_tstamp\tdomain_userid\tevent\tse_action\tcontexts"]
    for n, action in enumerate(["view", "add_to_cart"]):
        contexts = {"data": [{"data": {"id": "page"}}, {"data": {"sku": f"p{n}"}}]}
        lines.append(f"2024-01-02 10:00:09\t2024-01-02 10:00:00\td\tstruct\t{action}\t{json.dumps(contexts)}")
    assert "could also be: collector_tstamp" in init(events=site.write("enriched.tsv", "\n".join(lines)))
    rows = sorted(site.rows("events", "item_id", "behavior", "timestamp"))
    assert rows == [("p0", "view", T), ("p1", "add_to_cart", T)]


def test_items_rankings_and_labels_in_one_file(site, init):
    items = [{"id": "a", "clicked": True, "position": 1}, {"id": "b", "clicked": False, "position": 2}]
    rows = [
        {"event": "item", "item": "a", "timestamp": T - 9, "fields": [{"name": "price", "value": 2.5}]},
        {"event": "ranking", "user": "u", "timestamp": T, "items": items},
        {"event": "interaction", "user": "u", "timestamp": T + 5, "item": "a", "type": "click"},
    ]
    init(events=write_nested("all.jsonl", rows))
    assert site.rows("items", "item_id", "valid_from", "fields_price") == [("a", T - 9, 2.5)]
    assert sorted(site.rows("impressions", "item_id", "label", "position")) == [("a", 1, 1), ("b", 0, 2)]
    assert site.rows("events", "behavior") == [("click",)]


def test_a_lake_with_kinds_of_row_in_folders(site, init):
    for kind in ("impression", "add%20to%20cart", "return"):
        site.write(
            f"lake/country=DE/type={kind}/dt=2024-01-02/0.csv", f"user_id,item_id,timestamp\nu,a,{T}\n"
        )
    assert "behaviour return: negative" in init(events="lake")
    assert counts(site, "events", "behavior") == {"add to cart": 1, "return": 1}
    assert len(site.rows("impressions")) == 1 and not site.rows("items")


def test_init_lists_candidates_for_all_missing_columns(site, init):
    content = "buyer_id,thing_id,opened,closed\n1,2,2024-01-02 10:00,2024-01-03 11:00\n"
    output = init(events=site.write("odd.csv", content))
    assert output.count('If it is "buyer_id" or "thing_id"') == 2
    assert 'If it is "opened" or "closed", set data.events.columns.timestamp' in output


def test_init_proposes_nothing_that_rejects_the_file(site, init):
    shown = f"user_id,item_id,timestamp,slot,clicks\nu,a,{T},top,3\nv,a,{T},side,0\n"
    items = "id;price;availability\na;3,50 €;in 3 days\nb;on request;soon\nc;1.200 €;soon\n"
    events = site.write("events.csv", "user_id,item_id,timestamp\nu,a,13/01/2024\n")
    output = init(
        events=events, impressions=site.write("shown.csv", shown), items=site.write("items.csv", items)
    )
    assert "events.day_first: true" in output
    assert site.rows("items", "item_id", "price") == [("a", 3.5), ("b", None), ("c", 1200)]
    assert len(site.rows("impressions")) == 2


def test_init_looks_past_a_folder_of_page_views(site, init):
    for kind, items in {"first_visit": [], "view_item": [{"item_id": "a", "price": 2.5}]}.items():
        rows = [{"user_id": "u", "timestamp": T, "items": items}]
        write_nested(f"lake/dt=2024-01-02/event_name={kind}/0.parquet", rows)
    init(events="lake")
    assert site.rows("events", "item_id", "behavior") == [("a", "view_item")]
    assert site.rows("items", "item_id", "price") == [("a", 2.5)]


def test_a_later_file_may_lack_keys_that_have_no_value(site, export, caplog):
    columns = {"item_id": "properties.sku", "value": "properties.revenue", "session_id": "anonymousId"}
    visit = {"anonymousId": "x", "timestamp": T + 1}

    def load(name, rows):
        return site.load(events={"path": write_nested(name, rows), "columns": columns})

    with pytest.raises(InputError, match=r'no column "properties\.revenue"'):
        load("misspelt.jsonl", [visit | {"userId": "u", "properties": {"sku": "a", "revenu": 3}}])
    load("1.jsonl", [visit | {"userId": "u", "properties": {"sku": "a", "revenue": 3}}])
    load("2.jsonl", [visit | {"properties": {"path": "/"}}])
    assert "2.jsonl: skipped 1 of 1 rows, which have no item" in caplog.text
    load("3.jsonl", [visit | {"properties": {"sku": "b"}}])
    assert site.rows("events", "user_id", "item_id", "value") == [("u", "a", 3), ("session:x", "b", None)]
    assert "3.jsonl: no row has user_id or properties.revenue" in caplog.text
    with pytest.raises(InputError, match='no column "user_id"'):
        load("renamed.jsonl", [visit | {"member": "u", "properties": {"sku": "b"}}] * 100)


def test_impressions_that_name_no_item_are_left_out(site, init):
    rows = [
        {"user_id": "u", "timestamp": T + n, "event_name": kind, "items": [{"item_id": each} for each in ids]}
        for n, (kind, ids) in enumerate([("ad_impression", []), ("view_item", ["a", "(not set)"])])
    ]
    assert "ad_impression name no item" in init(events=write_nested("ga4.parquet", rows))
    assert site.rows("events", "item_id") == [("a",)] and not site.rows("impressions")


def test_files_without_an_extension(site, init):
    first, second, third = ({"user_id": "u", "item_id": item, "timestamp": T} for item in "abc")
    site.write("lake/dt=2024-01-02/20240102_101010_00042_abcde", pa.Table.from_pylist([first]))
    site.write("lake/dt=2024-01-02_$folder$", "marker")
    site.write("lake/firehose-1.gz", gzip.compress((json.dumps(second) + json.dumps(third)).encode()))
    init(events="lake")
    assert counts(site, "events", "item_id") == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize(
    "row",
    [
        {"userId": {"$oid": "u"}, "productId": {"$oid": "a"}, "createdAt": {"$date": "2024-01-02T10:00:00Z"}},
        {
            "user_id": "u",
            "timestamp": T,
            "contexts_product_1": [{"id": "a"}],
            "contexts_page_1": [{"id": "w"}],
        },
        {"session_id": "u", "item_id": "a", "timestamp": T},
        {"Customer ID": "u", "SKU": "a", "Date": "2024-01-02", "Time": "10:00:00"},
    ],
    ids=["mongodb", "snowplow", "only sessions", "date and time"],
)
def test_init_finds_the_required_columns(site, init, row):
    init(events=write_nested("events.jsonl", [row]))
    assert site.rows("events", "user_id", "item_id", "timestamp") == [("u", "a", T)]


def test_a_shopify_cashier_is_no_user_and_an_image_is_no_item(site, init):
    orders = [
        {"user_id": None if n else 99, "customer": {"id": n}, "created_at": T, "line_items": [{"sku": "a"}]}
        for n in range(3)
    ]
    products = (
        "Variant SKU,Image Src,availability\na,1.png,limited availability\n,2.png,\nb,3.png,out of stock\n"
    )
    init(events=write_nested("orders.jsonl", orders), items=site.write("products.csv", products))
    assert counts(site, "events", "user_id") == {"0": 1, "1": 1, "2": 1}
    assert set(counts(site, "items", "item_id")) == {"a", "b"}
    assert dict(site.rows("availability", "item_id", "available")) == {"a": None, "b": False}


def test_an_event_id_that_events_share_loses_none(site, init):
    """Amplitude counts `event_id` on each device, and writes -1 for no session."""
    rows = "".join(f"u{n % 3},7,p{n},{T + n},1\n" for n in range(6)) + f",-1,p0,{T},2\n"
    events = site.write("events.csv", "user_id,session_id,item_id,timestamp,event_id\n" + rows)
    with pytest.raises(InputError, match=r'share one "event_id", so 3 rows .* data\.events\.ignore'):
        site.stage(events=events)
    init(events=events)
    assert counts(site, "events", "user_id") == {"u0": 2, "u1": 2, "u2": 2}


def test_a_row_of_totals_is_named(site):
    with pytest.raises(InputError, match="line 3: this is a row of totals"):
        site.stage(
            events=site.write("events.csv", f"user_id,item_id,timestamp,value\nu,a,{T},3\nTotal,,,3\n")
        )
