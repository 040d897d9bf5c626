import shutil

import pandas as pd
import pyarrow as pa
import pytest

from seqrank.components.publish import publish
from seqrank.core import clock
from seqrank.core.config.serving import StoreConfig
from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.journal.factory import journal_of
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.feature_repo.publishing import materialize, view_rows
from seqrank.feature_repo.store.backend import choose_store
from seqrank.feature_repo.views import Definitions, HistoryView, UserViews
from seqrank.features.online.item_snapshot import load_state
from tests.feature_repo.logs import DAY, SPEC, START, VIEWS, Log, random_events
from tests.servers import redis_running
from tests.workspaces import make_dataset, tiny_config


class Killed(BaseException):
    pass


@pytest.fixture
def writes(monkeypatch):
    """The ids in each chunk of histories that is written. Set `fatal` to die after that many chunks."""
    write_rows = materialize.write_rows

    class Chunks(list):
        fatal = None

        @property
        def ids(self):
            return [each for chunk in self for each in chunk]

    def recorded(feast, view, ids, *rest):
        write_rows(feast, view, ids, *rest)
        if isinstance(view, HistoryView):
            chunks.append(ids)
            if len(chunks) == chunks.fatal:
                raise Killed

    chunks = Chunks()
    monkeypatch.setattr(materialize, "write_rows", recorded)
    monkeypatch.setattr(materialize, "WRITE_WEIGHT", 150)
    monkeypatch.setattr(materialize, "CHECKPOINT_ROWS", 20)
    # A third of each publication's time, and it never touches the online store.
    monkeypatch.setattr(
        "seqrank.feature_repo.publishing.consistency_check.offline_mismatch", lambda *arguments: None
    )
    return chunks


def last_times(*tables, length=5):
    events = pa.concat_tables(tables).to_pandas().sort_values("timestamp")
    return events.groupby("user_id").timestamp.apply(lambda times: times.tolist()[-length:]).to_dict()


def stored_times(log):
    return {str(user): row[1] for user, row in enumerate(log.stored()) if row[1]}


def distinct(events):
    kept = events.to_pandas().drop_duplicates(["user_id", "item_id", "timestamp", "behavior"])
    return pa.Table.from_pandas(kept, preserve_index=False)


def test_only_changed_users_are_written_and_a_repeat_writes_nothing(log, writes):
    first, second = distinct(random_events(0)), distinct(random_events(1, count=20, users=130, day=1))
    log.add(events=first).publish()
    writes.clear()
    published = log.add(events=second).publish()
    assert sorted(writes.ids) == sorted(set(second["user_id"].to_pylist()))
    assert stored_times(log) == last_times(first, second)
    assert (
        load_state(log.workspace, SPEC).activity.watermark
        == published.watermark
        == log.manifest.spans["events"][1]
        > START + DAY
    )
    assert len(log.workspace.features.names()) == 3  # the pointer, one item state and one stream bootstrap

    writes.clear()
    registry = log.workspace.feast.read("registry.db")
    assert log.publish() == published
    assert (writes, log.workspace.feast.read("registry.db")) == ([], registry)


def test_a_load_killed_halfway_resumes_in_bounded_chunks_to_the_same_store(log, writes, tmp_path_factory):
    first, second = random_events(0), random_events(1, day=1)
    before = log.add(events=first).publish()
    writes.clear()
    writes.fatal = 6
    with pytest.raises(Killed):
        log.add(events=second).publish()
    assert read_published(log.workspace) == before

    done = writes.ids
    writes.clear()
    writes.fatal = None
    log.publish()
    assert max(map(len, writes)) <= 15
    assert len(set(done) & set(writes.ids)) < len(done) / 2
    unbroken = Log(tmp_path_factory.mktemp("unbroken")).add(events=first).add(events=second)
    unbroken.publish()
    assert log.stored() == unbroken.stored()


def test_rows_of_a_killed_load_go_when_its_data_is_taken_back(log, writes):
    log.add(events=random_events(0)).publish()
    before, writes.fatal = log.stored(), len(writes) + 11
    with pytest.raises(Killed):
        log.add(events=random_events(1, users=130, day=1)).publish()
    assert log.stored() != before
    log.take_back_last_delivery()
    log.publish()
    assert log.stored() == before


def test_an_emptied_store_is_filled_again(log, request):
    log.add(events=random_events(0)).publish()
    before = log.stored()
    if log.store_config.url:
        request.getfixturevalue("redis_server").client.flushall()
    else:
        for file in log.workspace.feast.local().glob("online.db*"):
            file.unlink()
    log.publish()
    assert log.stored() == before


def test_empty_and_null_lists_and_awkward_ids_make_the_round_trip(log):
    ids = ["007", "7", "NA", "9007199254740993", "ü'\"; --"]
    events = {
        "user_id": ids,
        "item_id": ids[::-1],
        "timestamp": [START] * 5,
        "dwell": [None, 0.0, 1.5, None, 2.0],
    }
    users = {
        "user_id": ["007", "7", "NA", "no events"],
        "likes": [[], None, ["a", None, "b"], ["c"]],
        "age": [0.0, None, 3.5, None],
        "größe": [None, "M", None, None],
    }
    log.add(events=pa.table(events), users=pa.table(users)).publish()
    for user_id, item_id, dwell in zip(ids, ids[::-1], events["dwell"], strict=True):
        (event,) = log.user(user_id).history.events()
        assert (event.item_id, None if event.dwell != event.dwell else event.dwell) == (item_id, dwell)
    profiles = [list(log.user(each).profile.values()) for each in [*users["user_id"], "stranger"]]
    assert profiles == [
        [0, None, []],
        [None, "M", None],
        [3.5, None, ["a", "b"]],
        [None, None, ["c"]],
        [None] * 3,
    ]
    assert log.user("no events").history.events() == log.user("stranger").history.events() == []


def test_a_long_idle_user_has_the_same_history_offline_and_online(log):
    log.add(events=pa.table({"user_id": ["idle"], "item_id": ["a"], "timestamp": [START - 3000 * DAY]}))
    log.add(events=random_events(0)).publish()
    asked = pd.DataFrame({"user_id": ["idle"], "event_timestamp": [clock.to_datetime(clock.now())]})
    offline = log.feast.get_historical_features(asked, [f"{VIEWS.history.name}:item_ids"]).to_arrow()
    assert offline["item_ids"].to_pylist() == [list(log.user("idle").history.item_ids)] == [["a"]]


def test_a_view_is_refreshed_while_a_model_names_it_and_removed_after(log):
    longer = UserViews(history=HistoryView(length=9), profile=None)
    first, second = distinct(random_events(0)), distinct(random_events(1, day=1))
    log.add(events=first).publish()
    log.add(events=second).publish([VIEWS, longer])
    assert stored_times(log) == last_times(first, second)
    assert list(log.user("3", longer).history.times) == last_times(first, second, length=9)["3"]
    log.publish([longer])
    assert VIEWS.history.name not in {view.name for view in log.feast.list_feature_views()}
    assert [service.name for service in log.feast.list_feature_services()] == [longer.name]
    log.publish()
    assert stored_times(log) == last_times(first, second)


def test_features_that_differ_from_feasts_answer_stop_the_run(tmp_path, monkeypatch):
    log = Log(tmp_path).add(events=random_events(0))

    def leaky(view, timeline, users, before):
        return view_rows.rows_at(view, timeline, users, before + 1)

    monkeypatch.setattr("seqrank.feature_repo.publishing.consistency_check.rows_at", leaky)
    with pytest.raises(SeqrankError, match="point-in-time answer differs from the training data: history_"):
        log.publish()
    assert read_published(log.workspace) is None


def test_two_workspaces_share_a_redis_whose_password_is_written_nowhere(tmp_path, monkeypatch):
    password = 's3,cr="et'
    monkeypatch.setenv("SEQRANK_REDIS_PASSWORD", password)
    with redis_running(tmp_path, password) as server:
        logs = [
            Log(tmp_path / name, server.url).add(events=distinct(random_events(seed)))
            for seed, name in enumerate("ab")
        ]
        for log in logs:
            log.publish()
        assert [stored_times(log) for log in logs] == [
            last_times(distinct(random_events(seed))) for seed in (0, 1)
        ]
        assert choose_store(logs[0].workspace, StoreConfig()).redis == server.url
    files = [file for file in (tmp_path / "a").rglob("*") if file.is_file()]
    assert not [file for file in files if b"s3,cr" in file.read_bytes() or b"u002ccr" in file.read_bytes()]


def test_a_move_to_redis_takes_the_journal_along(tmp_path, redis_server):
    log = Log(tmp_path).add(events=random_events(0))
    with journal_of(log.workspace, log.publish().store) as journal:
        journal.append("availability", [{"item_id": "3", "available": False}])
    before, log.store_config = log.stored(), StoreConfig(url=redis_server.url)
    with journal_of(log.workspace, log.publish().store) as journal:
        assert [entry.kind for entry in journal.entries(0)] == ["availability"]
    assert log.stored() == before


def test_a_workspace_on_s3_needs_redis(monkeypatch):
    monkeypatch.setattr("seqrank.core.storage.folder.Folder.read", lambda folder, name: None)
    with pytest.raises(InputError, match="where SQLite cannot be"):
        choose_store(Workspace("s3://bucket/shop"), StoreConfig())


def test_the_step_keeps_the_views_of_retained_bundles_and_writes_the_same_output_twice(trained, tmp_path):
    shutil.copytree(trained.workdir, tmp_path / "workspace")
    config = tiny_config(tmp_path / "workspace", "features.history=7", "features.half_lives_hours=[2]")
    make_dataset(config, tmp_path)
    for out in ("first", "second"):
        publish(config, tmp_path / "manifest", tmp_path / "dataset", tmp_path / out)
    workspace = Workspace(config.workdir)
    assert sorted(each.history.length for each in workspace.feast.load(Definitions).services) == [7, 12]
    assert len(read_published(workspace).states) == 2
    assert (tmp_path / "first/publication.json").read_bytes() == (
        tmp_path / "second/publication.json"
    ).read_bytes()
