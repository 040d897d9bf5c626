"""Day after day: repeats, corrections, exclusions, and committing."""

import gzip
import itertools
import random
from pathlib import Path

import pyarrow as pa
import pytest

from seqrank.core.clock import DAY, HOUR
from seqrank.core.errors import ConflictError, InputError
from seqrank.core.schema import event_key, impression_key
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest, files
from seqrank.ingest.log import transaction
from seqrank.ingest.log.commit import commit
from seqrank.ingest.log.staging import stage, stage_rows

T = 19_724 * DAY  # 2024-01-02


def day(*days):
    rows = (f"u{n},i{n},{T + each * DAY + n * HOUR}\n" for each in days for n in range(3))
    return "user_id,item_id,timestamp\n" + "".join(rows)


def days_held(site):
    return sorted((time - T) // DAY for (time,) in site.rows("events", "timestamp"))


def thrice(*days):
    return sorted(days * 3)


def stored(site):
    root = Path(site.workspace.log.path)
    return {str(path.relative_to(root)) for path in root.glob("*/*.parquet")}


def named(manifest):
    return {part.name for delivery in manifest.deliveries for part in delivery.partitions}


@pytest.mark.parametrize("seed", range(3))
def test_however_rows_are_split_and_repeated_each_counts_once(site, seed, monkeypatch):
    monkeypatch.setattr(transaction, "PARTITION_ROWS", (10, 12))
    chance = random.Random(seed)
    pool = [
        (
            chance.choice("uvé"),
            chance.choice("ab"),
            chance.choice(["view", "buy"]),
            T + chance.randrange(9) * 8 * HOUR,
        )
        for _ in range(60)
    ]
    sent = []
    for n in range(4):
        sent += (rows := chance.choices(pool, k=30))
        lines = "".join(",".join(map(str, row)) + "\n" for row in rows)
        site.load(events=site.write(f"{n}.csv", "user_id,item_id,behavior,timestamp\n" + lines))
    found = site.rows("events", "user_id", "item_id", "behavior", "timestamp", "key")
    assert sorted(found) == sorted((*row, event_key(*row)) for row in set(sent))
    assert stored(site) == named(site.manifest())


def test_an_event_id_is_the_identity_even_when_the_retry_has_another_time(site):
    header = "event_id,user_id,item_id,timestamp\n"
    site.load(events=site.write("1.csv", f"{header}e1,u,a,{T + 5}\ne1,u,a,{T}\ne2,u,a,{T}\n"))
    site.load(events=site.write("2.csv", f"{header}e1,u,a,{T + DAY}\n,u,a,{T}\n"))
    assert sorted(site.rows("events", "key", "timestamp")) == sorted(
        (event_key("u", "a", "event", T, each), T) for each in ("e1", "e2", None)
    )


def test_sql_and_python_agree_on_the_key_of_an_impression(site):
    content = f"user_id,item_id,timestamp,request_id,position\né,a,{T},r,3\né,a,{T},,\n"
    site.load(events=site.write("0.csv", day(0)), impressions=site.write("shown.csv", content))
    keys = {impression_key("é", "a", T, "r", 3), impression_key("é", "a", T, None, None)}
    assert {key for (key,) in site.rows("impressions", "key")} == keys


def test_event_ids_that_start_again_do_not_swallow_a_day(site):
    header = "event_id,user_id,item_id,timestamp\n"
    site.load(events=site.write("1.csv", f"{header}1,u,a,{T}\n"))
    site.load(events=site.write("2.csv", f"{header}1,v,b,{T + DAY}\n"))
    assert days_held(site) == [0, 1]


def test_the_manifest_is_the_same_before_and_after_the_commit_and_elsewhere(new_site, monkeypatch):
    dumps = []

    def crown(champion):
        monkeypatch.setattr("seqrank.components.ingest._parent", lambda workspace: champion)

    for site in (new_site(), new_site()):
        crown(None)
        site.load(events=site.write("in/0.csv", day(0)))
        data = {"events": str(Path(site.write("in/1.csv", day(1))).parent)}
        before = site.log_bytes()
        crown("v1")
        dumps += [site.stage(**data).dump() for _ in range(2)]
        assert site.log_bytes() == before
        commit(site.workspace, Manifest.load(site.out))
        crown("v2")
        dumps += [site.stage(**data).dump(), site.stage().dump()]
    assert len(set(dumps)) == 1
    assert site.manifest().parent == "v1"


def test_yesterdays_file_again_does_nothing_and_says_so(site, caplog):
    first = site.load(events=site.write("0.csv", day(0)))
    for again in (site.write("copy.csv", day(0)), site.write("0.csv.gz", gzip.compress(day(0).encode()))):
        caplog.clear()
        assert site.stage(events=again) == first
        assert 'Check "new rows"' in caplog.text


def test_a_corrected_setting_replaces_a_growing_file_with_all_its_earlier_copies(site):
    swapped = {"columns": {"user_id": "item_id", "item_id": "user_id"}}
    site.load(events=site.write("other.csv", day(5)))
    site.load(events={"path": site.write("events.csv", day(0)), **swapped})
    site.load(events={"path": site.write("events.csv", day(0, 1)), **swapped})
    site.load(events=site.write("events.csv", day(0, 1)))
    assert days_held(site) == thrice(0, 1, 5)
    assert {user[0] for (user,) in site.rows("events", "user_id")} == {"u"}
    assert stored(site) == named(site.manifest())


def test_a_corrected_time_unit_replaces_the_delivery(site):
    path = site.write("events.csv", day(0))
    site.load(events={"path": path, "time_unit": "us"})
    site.load(events={"path": path, "time_unit": "ms"})
    assert days_held(site) == thrice(0)


@pytest.mark.parametrize("already_in_log", [False, True])
def test_a_day_can_be_excluded_and_brought_back(site, already_in_log):
    path = site.write("events.csv", day(0, 1, 2))
    if already_in_log:
        site.load(events=path)
    without = site.load(events=path, exclude={"days": "2024-01-03"})
    assert days_held(site) == thrice(0, 2)
    assert stored(site) == named(without)
    assert site.stage(events=path, exclude={"days": "2024-01-03"}) == without
    site.load(events=path)
    assert days_held(site) == thrice(0, 1, 2)


def test_a_bad_file_in_a_watched_folder_has_a_stated_way_out(site):
    folder = str(Path(site.write("in/0.csv", day(0))).parent)
    site.load(events=folder)
    site.write("in/1.csv", "<html>Bad gateway</html>")
    site.write("in/2.csv", day(2))
    with pytest.raises(InputError, match=r"add 1\.csv@\w{8} to data\.exclude\.files") as error:
        site.stage(events=folder)
    site.load(events=folder, exclude={"files": str(error.value).split()[-3]})
    assert days_held(site) == thrice(0, 2)


def test_excluding_a_file_keeps_the_rows_that_a_later_file_repeated(site):
    site.write("in/0.csv", day(0, 1))
    folder = str(Path(site.write("in/1.csv", day(1, 2))).parent)
    site.load(events=folder)
    site.load(events=folder, exclude={"files": "0.csv"})
    assert days_held(site) == thrice(1, 2)


def test_excluding_a_reused_name_cannot_empty_the_log(site):
    for each in range(3):
        manifest = site.load(events=site.write("events.csv", day(each)))
    with pytest.raises(InputError, match=r"matches 3 deliveries named events\.csv"):
        site.stage(exclude={"files": "events.csv"})
    site.load(exclude={"files": manifest.deliveries[1].label})
    assert days_held(site) == thrice(0, 2)


def test_a_commit_that_was_overtaken_is_refused(site):
    site.load(events=site.write("0.csv", day(0)))
    slow = site.stage(events=site.write("1.csv", day(1)))
    site.load(events=site.write("2.csv", day(2)))
    with pytest.raises(ConflictError):
        commit(site.workspace, slow)
    assert days_held(site) == thrice(0, 2)
    assert stored(site) == named(site.manifest())


def test_a_commit_killed_at_any_write_leaves_a_whole_log_and_can_be_finished(new_site, monkeypatch):
    for survive in itertools.count():
        site = new_site()
        site.load(events=site.write("0.csv", day(0, 1)))
        data = {"events": site.write("1.csv", day(2)), "exclude": {"days": "2024-01-02"}}
        manifest, writes = site.stage(**data), itertools.count()

        def dying(method, writes=writes, survive=survive):
            def call(*arguments):
                if next(writes) == survive:
                    raise KeyboardInterrupt
                return method(*arguments)

            return call

        with monkeypatch.context() as patch:
            for name in ("upload", "write", "remove"):
                patch.setattr(Folder, name, dying(getattr(Folder, name)))
            try:
                commit(site.workspace, manifest)
                break
            except KeyboardInterrupt:
                assert days_held(site) in (thrice(0, 1), thrice(1, 2))
        assert site.load(**data) == manifest
        assert (days_held(site), stored(site)) == (thrice(1, 2), named(manifest))
    assert survive >= 4


def test_staging_into_a_scratch_space_leaves_the_workspace_alone(site, tmp_path):
    base = site.load(events=site.write("0.csv", day(0)))
    before = sorted(Path(site.workspace.root.path).rglob("*"))
    into = Workspace(tmp_path / "scratch")
    manifest = stage(site.config(events=site.write("1.csv", day(0, 1))).data, base, site.workspace, into)
    assert sorted(Path(site.workspace.root.path).rglob("*")) == before
    assert [part.rows for part in manifest.partitions("events")] == [3, 3]
    assert all(path.exists() for path in files(site.workspace, manifest, "events", into))


def test_an_excluded_day_keeps_live_rows_out_too(site):
    staged = site.stage(events=site.write("0.csv", day(0)), exclude={"days": "2024-01-03"})
    live = pa.table({"user_id": ["u", "u"], "item_id": ["a", "a"], "timestamp": [T + DAY, T + 2 * DAY]})
    commit(site.workspace, stage_rows({"events": live}, "journal", staged, site.workspace, site.workspace))
    assert days_held(site) == [0, 0, 0, 2]


def test_journal_rows_join_the_same_batch_and_count_once(site):
    site.load(events=site.write("0.csv", day(0)))
    staged = site.stage(events=site.write("1.csv", day(1)))
    times = pa.array([T + DAY, T + 2 * DAY], pa.timestamp("ms"))
    live = pa.table(
        {"user_id": ["u0", "u0"], "item_id": ["i0", "new"], "timestamp": times, "price": [None, 2.0]}
    )
    manifest = stage_rows({"events": live}, "journal", staged, site.workspace, site.workspace, "17")
    commit(site.workspace, manifest)
    assert days_held(site) == [*thrice(0, 1), 2]
    assert site.rows("items", "item_id", "price") == [("new", 2.0)]
    assert (manifest.batch, manifest.journal_offset) == (2, "17")
    assert stage_rows({"events": live}, "journal", manifest, site.workspace, site.workspace, "17") == manifest
    commit(site.workspace, stage_rows({}, "journal", manifest, site.workspace, site.workspace, "18"))
    assert site.manifest().journal_offset == "18"
