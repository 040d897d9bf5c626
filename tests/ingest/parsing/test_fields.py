"""Attributes and context: their kinds, and their versions in time."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqrank.core.errors import InputError
from seqrank.core.schema import anonymous_item
from seqrank.core.workspace.manifest import files

T = 1_704_189_600_000


@pytest.fixture
def events(site):
    return site.write("events.csv", f"user_id,item_id,timestamp\nu,a,{T}\n")


def test_kinds_are_inferred_and_stored_as_types(site, events):
    content = (
        "item_id,Category,price,weight,age_level,tags,sizes,country\n"
        'a,409,5,0.25,1,eco|gift,"[""S"", ""M""]",NA\n'
        "b,12.0,20,n/a,2,,\"['L']\",NULL\n"
    )
    manifest = site.load(events=events, items=site.write("items.csv", content))
    assert site.rows("items", "category", "price", "weight", "age_level", "tags", "sizes", "country") == [
        ("409", 5.0, 0.25, "1", ["eco", "gift"], ["S", "M"], "NA"),
        ("12", 20.0, None, "2", None, ["L"], None),
    ]
    schema = pq.read_schema(files(site.workspace, manifest, "items")[0])
    assert [schema.field(name).type for name in ("category", "price")] == [pa.string(), pa.float64()]
    assert manifest.fields("items")["tags"] == "multi"


def test_a_kind_is_decided_once(site, events):
    site.load(events=events, items=site.write("1.csv", "item_id,depth,code\na,1.5,x\n"))
    site.load(items=site.write("2.csv", "item_id,depth,code\nb,2,1.5\n"))
    assert site.rows("items", "depth", "code") == [(1.5, "x"), (2.0, "1.5")]
    items = {"path": site.write("3.csv", "item_id,depth\nc,3\n"), "fields": {"depth": "categorical"}}
    with pytest.raises(InputError, match="configured as categorical, but the log holds it as numeric"):
        site.stage(items=items)


def test_correcting_a_kind_replaces_the_delivery(site, events):
    path = site.write("items.csv", "item_id,depth\na,2\n")
    site.load(events=events, items=path)
    site.load(events=events, items={"path": path, "fields": {"depth": "numeric"}})
    assert site.rows("items", "item_id", "valid_from", "depth") == [("a", None, 2.0)]


def test_an_undated_change_applies_from_the_newest_event_on(site, events):
    site.load(events=events, items=site.write("1.csv", "item_id,brand,price\na,x,1.5\nb,y,2.5\n"))
    later = site.write("later.csv", f"user_id,item_id,timestamp\nu,a,{T + 5000}\n")
    site.load(events=later, items=site.write("2.csv", "item_id,price\na,9.5\nb,2.5\nc,3.5\n"))
    assert site.rows("items", "item_id", "valid_from", "brand", "price") == [
        ("a", None, "x", 1.5),
        ("b", None, "y", 2.5),
        ("a", T + 1, "x", 9.5),
        ("c", None, None, 3.5),
    ]


def test_an_overwritten_catalogue_can_return_to_an_earlier_price(site):
    for day, price in enumerate([1.5, 2.5, 1.5]):
        events = site.write("events.csv", f"user_id,item_id,timestamp\nu,a,{T + day}\n")
        site.load(events=events, items=site.write("items.csv", f"item_id,price\na,{price}\n"))
    assert site.rows("items", "valid_from", "price") == [(None, 1.5), (T + 1, 2.5), (T + 2, 1.5)]


def test_contradicting_rows_are_not_settled_silently(site, events):
    with pytest.raises(InputError, match='line 2: item_id "a" is described differently'):
        site.stage(events=events, items=site.write("items.csv", "item_id,tag\na,eco\na,gift\n"))


def test_events_describe_their_items_only_when_something_changes(site):
    rows = [("a", 0, "c1", 5), ("a", 1, "c1", 5), ("a", 2, "", 6), ("a", 3, "", ""), ("b", 4, "", "")]
    content = "".join(f"u,{item},{T + n},{category},{price},s{n}\n" for item, n, category, price in rows)
    events = site.write("events.csv", "user_id,item_id,timestamp,category,price,session\n" + content)
    manifest = site.load(events=events, items=site.write("items.csv", "item_id,brand\na,x\n"))
    assert site.rows("items", "valid_from", "brand", "category", "price") == [
        (None, "x", None, None),
        (T, "x", "c1", 5.0),
        (T + 2, "x", "c1", 6.0),
    ]
    assert "session" not in manifest.fields("items"), "it is not about the item"


def test_events_without_an_item_id_get_one_from_their_attributes(site):
    content = (
        f'user_id,timestamp,category,price\nu,{T},"é""\\",10000000000000000\nu,{T + 1},c,\nv,{T + 2},c,\n'
    )
    site.load(events=site.write("events.csv", content))
    odd, plain = anonymous_item({"category": 'é"\\', "price": 1e16}), anonymous_item({"category": "c"})
    assert site.rows("events", "item_id") == [(odd,), (plain,), (plain,)]
    assert site.rows("items", "item_id", "valid_from", "category") == [
        (plain, None, "c"),
        (odd, None, 'é"\\'),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_version_in_force_has_the_last_stated_value_of_each_field(site, events, seed):
    """Deliveries move forward in time, except that a field's first one may reach back."""
    chance, stated, seen = random.Random(seed), [], set()
    site.load(events=events)
    for delivery in range(5):
        name = chance.choice(["colour", "brand", "shape"])
        times = range(10 * delivery, 10 * delivery + 10) if name in seen else range(10 * delivery + 10)
        seen.add(name)
        rows = [(item, T + n, chance.choice("xy")) for item in "ab" for n in chance.sample(times, 3)]
        stated += [(time, item, name, value) for item, time, value in rows]
        lines = "".join(f"{item},{time},{value}\n" for item, time, value in rows)
        site.load(items=site.write(f"{delivery}.csv", f"item_id,valid_from,{name}\n{lines}"))
    versions = sorted(site.rows("items"), key=lambda row: row["valid_from"])
    for item in "ab":
        for moment in range(T, T + 50):
            past = sorted(each for each in stated if each[0] <= moment and each[1] == item)
            *_, found = (
                {},
                *(row for row in versions if row["item_id"] == item and row["valid_from"] <= moment),
            )
            assert {name: found[name] for name in seen if found.get(name)} == {n: v for _, _, n, v in past}
