"""No acknowledged row vanishes unreported: not with the store, in a move, or through a copy."""

import json
import shutil
from pathlib import Path

import pytest

from seqrank.components.forget import forget
from seqrank.core.journal.factory import journal_of
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.serving.deployment.launch import running
from tests.cluster.servers import eventually
from tests.safety.service import Service, load, seqrank
from tests.servers import redis_running, redis_server  # noqa: F401
from tests.serving.sites import Site, under_load

ASKED = {"user_id": "u7", "item_ids": ["i1", "i2"]}


@pytest.fixture
def site(trained, tmp_path, redis_server):  # noqa: F811
    return Site(trained, tmp_path, redis=redis_server)


def view(site, user_id="u7"):
    return {"user_id": user_id, "item_id": "i3", "timestamp": site.tick(), "behavior": "view"}


def problems(site):
    return " ".join(json.loads(seqrank(site.workspace, "status", "--json").stdout)["problems"])


def test_an_emptied_redis_keeps_the_marks_and_its_loss_is_told_everywhere(site, service, caplog):
    service.record("events", view(site))
    service.record("items", {"item_id": "i1", "available": False})
    site.redis.client.flushall()
    assert "lost live rows" in problems(site)
    site.nightly_load()
    assert "lost live rows" in caplog.text

    for _ in ("after that run", "and the next"):
        answer = Service(site.workspace).post("/rank", ASKED)
        assert (list(answer.scores), answer.body["degraded"]) == (["i2"], True)
        assert "lost live rows" in answer.body["data_loss"] in problems(site)
        service.record("events", view(site))
        site.nightly_load()

    seqrank(site.workspace, "recovered")
    answer = Service(site.workspace).post("/rank", ASKED)
    assert (list(answer.scores), answer.body["degraded"], "lost" in problems(site)) == (["i2"], False, False)


def test_the_loss_of_the_last_writes_alone_is_noticed_and_later_writes_do_not_hide_it(site, service):
    for _ in range(2):
        service.record("events", view(site))
        service.run(service.worker._check())
    with journal_of(site.workspace, read_published(site.workspace).store) as journal:
        journal._delete(journal.head())  # as after a failover
    service.record("events", view(site))
    service.run(service.worker._check())
    assert "lost live rows" in problems(site)
    assert service.worker.gauges().lost


def test_neither_a_run_nor_an_erasure_passes_for_a_loss(site, service):
    service.record("events", view(site))
    site.nightly_load()
    site.redis.client.flushall()
    site.nightly_load()
    service.refresh()
    service.record("events", view(site, "gone"), view(site))
    forget(site.workspace, ["gone"])
    service.run(service.worker._check())
    assert "lost" not in problems(site)
    site.redis.client.flushall()
    assert "lost live rows" in problems(site)


def test_a_copy_keeps_off_its_originals_keys_and_a_renamed_workspace_keeps_them(site, service, tmp_path):
    service.record("events", view(site))
    copy = Workspace(shutil.copytree(site.workspace.root.path, tmp_path / "copy"))
    original = read_published(site.workspace).store

    def keys():
        return {key: site.redis.client.dump(key) for key in site.redis.client.keys(f"*{original.project}*")}

    before, refusal = keys(), Service(copy).post("/events", {"events": [view(site)]})
    assert (refusal.status, "is a copy" in refusal.body["error"]) == (503, True)
    forget(copy, ["u1"])
    load(site.config.model_copy(update={"workdir": str(copy)}))
    Service(copy).record("events", view(site))
    assert keys() == before

    renamed = Path(site.workspace.root.path).rename(tmp_path / "renamed")
    load(site.config.model_copy(update={"workdir": str(renamed)}))
    assert read_published(Workspace(renamed)).store == original


def test_no_write_is_lost_while_a_serving_workspace_moves_between_stores(trained, tmp_path, redis_server):  # noqa: F811
    site = Site(trained, tmp_path)

    def write():
        row = view(site, "mover")
        return site.post("/events", {"events": [row]}).status == 200 and row["timestamp"]

    with redis_running(tmp_path / "second") as second, running(str(site.workspace)) as site.url:
        site.record("items", {"item_id": "i1", "available": False})
        with under_load(write, threads=1) as written:
            for store in (f"url: '{redis_server.url}'", f"url: '{second.url}'", "type: sqlite"):
                site.overrides = [f"store={{{store}}}"]
                site.nightly_load()
        eventually(lambda: not site.post("/rank", ASKED).body["degraded"])
        assert list(site.post("/rank", ASKED).scores) == ["i2"]
        assert [
            key for each in (redis_server, second) for key in each.client.scan_iter() if b"probe" not in key
        ] == []
    events = (timeline := load(site.config).timeline).events
    mover = timeline.users.ids["id"].to_pylist().index("mover")
    assert len(written) > 50 and all(written)
    assert events.time[events.offsets[mover] : events.offsets[mover + 1]].tolist() == written
    assert "lost" not in problems(site)
