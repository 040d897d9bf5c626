"""Promotions, rollbacks and trials reach running workers."""

import pytest

from seqrank.core import clock
from seqrank.core.errors import SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.release.ab_test import end_trial, in_trial, start_trial
from seqrank.serving.runtime.heartbeats import Heartbeat, await_erasures, await_replicas
from seqrank.serving.runtime.model_loader import ModelLoader
from tests.cluster.servers import eventually
from tests.serving.sites import Site, under_load
from tests.workspaces import tiny_config


@pytest.fixture
def site(sqlite_site):
    return sqlite_site


def promote(site, version):
    site.registry.override(version, "a test")
    await_replicas(site.config, version, at_least=1)


def roll_back(site):
    await_replicas(site.config, site.registry.rollback().name, at_least=1)


def test_twenty_switches_and_a_corrupt_bundle_under_load_fail_no_request_and_mix_no_bundles(site):
    expected = {"v1": site.rank().scores}
    with under_load(site.rank) as answers:
        for _ in range(10):
            promote(site, "v2")
            answer = site.rank()
            assert answer.body["model_version"] == "v2"
            expected.setdefault("v2", answer.scores)
            roll_back(site)
            assert site.rank().body["model_version"] == "v1"
        with pytest.raises(SeqrankError, match=r"refused v3: .* the checksum of model\.onnx does not match"):
            promote(site, "v3")
        eventually(
            lambda: [(beat.version, list(beat.refused)) for beat in site.workers()] == [("v1", ["v3"])] * 2
        )
        assert site.metric("seqrank_refused_bundles") == 1
        roll_back(site)
    assert expected["v1"] != expected["v2"]
    for answer in answers:
        assert answer.scores == expected[answer.body["model_version"]]
        assert not answer.body["degraded"]


def test_an_unavailable_item_stays_out_through_a_rollback_and_a_nightly_load(site):
    def offered():
        return {"i6"} & {
            *site.rank().scores,
            *site.post("/recommend", {"user_id": "x", "top_k": 1000}).scores,
        }

    promote(site, "v2")
    site.record("items", {"item_id": "i6", "available": False})
    assert not offered()
    roll_back(site)
    assert not offered()
    for _ in range(2):
        site.record(
            "events", {"user_id": "u1", "item_id": "i6", "timestamp": site.tick(), "behavior": "view"}
        )
        site.nightly_load()
    eventually(
        lambda: {beat.features for beat in site.workers()} == {read_published(site.workspace).fingerprint}
    )
    assert not offered()
    site.record("items", {"item_id": "i6", "available": True})
    assert offered()


def test_an_unreadable_registry_leaves_the_champion_serving(site):
    stored = site.registry.folder.read("registry.json")
    site.registry.folder.write("registry.json", stored[:50])
    try:
        site.await_status(lambda status: "reload" in status["failures"])
        assert site.metric("seqrank_reload_failing") == 1
        assert site.rank().body["model_version"] == "v1"
    finally:
        site.registry.folder.write("registry.json", stored)


def test_features_that_cannot_be_loaded_leave_the_old_ones_and_block_no_release(site):
    published, before = read_published(site.workspace), site.rank().scores
    site.workspace.features.save(published.model_copy(update={"bootstrap": "lost"}))
    try:
        site.await_status(lambda status: "features" in status["failures"])
        promote(site, "v2")
        roll_back(site)
        assert site.rank().scores == before
    finally:
        site.workspace.features.save(published)
    site.await_status(lambda status: not status["failures"])


def test_a_trial_serves_its_own_users_every_time_until_it_ends(site):
    users, trial = [f"u{number}" for number in range(60)], start_trial(site.workspace, "v2", 0.3)
    eventually(lambda: [beat.trial for beat in site.workers()] == ["v2"] * 2)
    expected = ["v2" if in_trial(trial, user) else "v1" for user in users]
    assert set(expected) == {"v1", "v2"}
    for _ in range(2):
        assert [site.rank(user).body["model_version"] for user in users] == expected
    end_trial(site.workspace)
    eventually(lambda: [beat.trial for beat in site.workers()] == [None] * 2)
    assert {site.rank(user).body["model_version"] for user in users} == {"v1"}


def test_waiting_names_the_laggard_and_ignores_the_dead(tmp_path):
    config = tiny_config(tmp_path, "serving.rollout_seconds=0.01")
    await_replicas(config, "v2")
    with pytest.raises(SeqrankError, match="0 of the 1 replicas expected"):
        await_replicas(config, "v2", at_least=1)
    for pid, (version, at) in enumerate([("v2", clock.MAX_TIME), ("v0", clock.now() - clock.MINUTE)]):
        beat = Heartbeat(replica="pod", pid=pid, workers=1, at=at, version=version)
        Workspace(tmp_path).replicas.write(beat.name, beat.dump())
    await_replicas(config, "v2", at_least=1)
    with pytest.raises(SeqrankError, match=r"not every replica serves v3: pod \(worker 0 serves v2\)\.$"):
        await_replicas(config, "v3")
    beat = Heartbeat(replica="unaware", pid=2, workers=1, at=clock.MAX_TIME, erased=1)
    Workspace(tmp_path).replicas.write(beat.name, beat.dump())
    await_erasures(config, 1)
    with pytest.raises(SeqrankError, match="taken up the erasure: see /status of unaware"):
        await_erasures(config, 2)


def test_a_worker_that_starts_under_a_corrupt_champion_serves_the_one_before(trained, tmp_path):
    site = Site(trained, tmp_path)
    site.registry.override("v3", "a test")
    loader = ModelLoader(site.workspace, None)
    assert (loader.next(None).champion.version, list(loader.refused)) == ("v1", ["v3"])
