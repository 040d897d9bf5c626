"""What seqrank infers about behaviours, ids and the owner of a column."""

import random

import pyarrow as pa
import pytest

from seqrank.core.errors import InputError
from seqrank.core.workspace.manifest import Manifest
from seqrank.ingest.parsing.cells.behavior_names import is_history_only
from tests.safety.service import load
from tests.workspaces import clubs_log, log_config

T = 1_704_189_600_000


def log(users, **columns):
    rows = range(len(users))
    usual = {"user_id": users, "item_id": [f"i{n % 7}" for n in rows], "timestamp": [T + n for n in rows]}
    return pa.table(usual | columns)


def test_the_names_of_behaviours():
    apart = (
        "dislike thumbsDown remove_from_cart RemoveFromCart ORDER_REFUNDED return not_interested skip hide"
    )
    assert all(map(is_history_only, [*apart.split(), "Order Cancelled", "dislike_click", "impression"]))
    assert all(map(is_history_only, ["not_relevant", "less_like_this", "rma_created", "view_promotion"]))
    kept = (
        "view like add_to_cart return_visit view_report chat whatever unlock impression_click rate b5 event"
    )
    assert not any(map(is_history_only, kept.split()))


def test_a_negative_behaviour_is_history_and_no_target(tmp_path):
    events = clubs_log()["events"].assign(behavior=["read", "read", "star", "dislike"] * 1000)

    def targets(*overrides):
        dataset = load(log_config(tmp_path, *overrides, events=events))
        names = dataset.timeline.behaviors["name"].to_pylist()
        assert "dislike" in names
        return {names[code] for code in dataset.timeline.events.behavior[dataset.windows.training.index]}

    assert targets() == {"read", "star"}
    assert targets("data.history_only=[star]") == {"read", "dislike"}


def test_a_behaviour_that_was_a_target_stays_one(site):
    site.load(events=site.write("1.parquet", log(["u", "v"], behavior=["read", "skip"])))
    earlier = site.manifest().model_copy(
        update={"default_history_only": [], "default_clicks": ["read", "skip"]}
    )
    site.workspace.log.save(earlier)
    assert b"history_only" not in Manifest.dump(earlier)
    manifest = site.load(events=site.write("2.parquet", log(["w", "x"], behavior=["skip", "refund"])))
    assert (manifest.clicks, manifest.history_only) == (["read", "skip"], ["refund"])


def test_behaviours_under_any_name_are_not_lost(site):
    with pytest.raises(InputError, match='"what" looks like the behavior column'):
        site.stage(events=site.write("1.parquet", log(["u", "v"], what=["like", "dislike"])))


def test_a_users_attribute_is_not_the_items(site):
    chance = random.Random(0)
    users = [chance.randrange(100) for _ in range(3000)]
    columns = {
        "tier": ["gold" if user < 4 else "basic" for user in users],
        "origin": ["DE" if user % 2 else "FR" for user in users],
        "channel": chance.choices(["web", "app"], k=3000),
        "subscribed": ["yes" if user % 3 else None for user in users],
        "colour": [f"c{n % 7 % 3}" for n in range(3000)],
        "currency": ["EUR"] * 3000,
    }
    items = site.write("items.csv", "item_id,origin\ni1,CN\n")
    manifest = site.load(events=site.write("events.parquet", log(users, **columns)), items=items)
    assert set(manifest.fields("items")) == {"origin", "colour"}
    assert set(site.rows("items", "origin")) == {("CN",), (None,)}


def test_a_guest_number_is_told_from_user_zero(site):
    assert site.stage(events=site.write("1.parquet", log(list(range(5)) * 8))).deliveries[0].rows == 40
    path = site.write("2.parquet", log([0] * 30 + list(range(1, 11))))
    with pytest.raises(InputError, match=r'data.events.guest_ids to \["0"\]'):
        site.stage(events=path)
    assert site.stage(events={"path": path, "guest_ids": 0}).deliveries[0].stats.without_user == 30


def test_guests_hide_no_bad_rows(site):
    users = [None] * 980 + [f"u{n}" for n in range(20)]
    with pytest.raises(InputError, match=r"row 1000: item_id is empty.* 1 of 20 rows"):
        site.stage(events=site.write("1.parquet", log(users, item_id=["a"] * 999 + [None])))


@pytest.mark.parametrize("item", ['{"id": 1}', "{'id': 1}", '[{"id": 1}]'])
def test_an_object_is_never_an_id(site, item):
    with pytest.raises(InputError, match=r"row 3: .* is an object or a list"):
        site.stage(events=site.write("1.parquet", log(["u"] * 3, item_id=["a", "{0-1}", item])))


def test_an_inferred_kind_rejects_no_file(site, caplog):
    events = site.write("events.parquet", log(["u"]))
    site.load(events=events, items=site.write("1.csv", "item_id,size,weight\na,38,1.5\nb,40,2\nc,M,3\n"))
    site.load(items=site.write("2.csv", "item_id,size,weight\nd,L,4\ne,S,tbd\nf,42,5\n"))
    assert site.rows("items", "size", "weight")[2:] == [("M", 3), ("L", 4), ("S", None), ("42", 5)]
    assert 'weight "tbd" is not a number' in caplog.text


def test_folders_describe_items_unless_they_are_dates(site):
    site.write("items/dt=2024-01-02/shelf=top/0.csv", "item_id\na\n")
    site.write("items/dt=2024-01-02/shelf=__HIVE_DEFAULT_PARTITION__/0.csv", "item_id\nb\n")
    manifest = site.load(events=site.write("events.parquet", log(["u"])), items=f"{site.folder}/items")
    assert manifest.fields("items") == {"shelf": "categorical"}
    assert set(site.rows("items", "item_id", "shelf")) == {("a", "top"), ("b", None)}
