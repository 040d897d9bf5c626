"""Features do not depend on the engine, the number of shards or the number of ranks."""

import dataclasses
import uuid
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from seqrank.components.score import score
from seqrank.core.clock import DAY, MAX_TIME
from seqrank.core.config.data import ShopConfig
from seqrank.core.config.engine import EngineConfig
from seqrank.core.storage.folder import Folder
from seqrank.features.offline import build
from seqrank.features.offline.dataset import Dataset
from seqrank.features.offline.replay import FeatureCutoffs
from seqrank.features.offline.splits import NAMES
from seqrank.features.online.item_snapshot import ItemState
from seqrank.ingest.simulation.shop import simulate
from seqrank.ingest.sorting import sort_log
from tests.cluster.servers import program, using_storage
from tests.feature_repo.logs import PROFILE, Log, random_events
from tests.workspaces import HOUR, START, clubs_log, log_config, make_dataset, tiny_config

# Short windows and histories, so that a shard's slice leaves users and events out.
COMMON = ("requests.max_training=500", "features.history=3", "features.snapshots=1")
SAMPLED = "data.simulate.impressions=false"
SHARDED = "engine.shard_rows=3000"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    @cache
    def dataset(*settings):
        folder = tmp_path_factory.mktemp("engines")
        return make_dataset(tiny_config(folder / "workspace", *COMMON, *settings), folder)

    return dataset


def flat(record):
    if dataclasses.is_dataclass(record):
        return [array for value in vars(record).values() for array in flat(value)]
    return [record]


def features_of(dataset, contract=None):
    """Returns every feature that training, the gate or the service reads."""
    found, replay = [*flat(dataset.common), *dataset.code_counts().values()], dataset.replay(contract)
    for name in NAMES:
        requests = dataset.requests(getattr(dataset.windows, name))
        stale = dataset.training_cutoffs(requests.time, np.random.default_rng(0))
        found += [requests.label, requests.position, dataset.timeline.users.ids["id"].take(requests.user)]
        for cutoffs in (stale, FeatureCutoffs.at(requests.time // DAY * DAY)):
            for batch in replay.batches(requests, cutoffs, dataset.ids_from):
                found += batch.inputs
    state = ItemState.of(dataset.log, dataset.contract.state)
    return found + flat(state.similarity) + [state.activity.read(np.arange(120)).counts]


def assert_same(dataset, other, contract=None, rtol=0):
    assert (dataset.contract, dataset.vocabulary.values) == (other.contract, other.vocabulary.values)
    for ours, theirs in zip(features_of(dataset, contract), features_of(other, contract), strict=True):
        if rtol and np.asarray(ours).dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol, atol=rtol)
        else:
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("settings", [(), (SAMPLED,), (SAMPLED, "requests.repeats=false")])
def test_shards_change_no_feature(shop, settings):
    whole, sharded = shop(*settings), shop(*settings, SHARDED)
    assert len(whole.log.shards) == 1 < len(sharded.log.shards)
    assert len(sharded.timeline.events.time) < len(whole.timeline.events.time)
    assert_same(whole, sharded)


def test_attribution_and_profiles_survive_shards_of_which_some_are_empty(tmp_path):
    log = clubs_log(users=60)
    shown = log["impressions"].assign(user_id=lambda rows: rows.user_id % 4)
    clicks = shown[(shown.label == 1) & (shown.user_id > 0)].assign(behavior="click")
    clicks = clicks.assign(timestamp=clicks.timestamp + 5000)[["user_id", "item_id", "timestamp", "behavior"]]
    # Alone in a shard, user 0's views would pass for clicks.
    views = shown[shown.user_id == 0][::3].assign(behavior="view")[clicks.columns]
    users = pd.DataFrame(
        {"user_id": [0, 1, 1, 9], "valid_from": START + np.arange(4) * 15 * HOUR, "age": [1.5, 2, 3, 4]}
    )
    tables = {
        "events": pd.concat([clicks, views]),
        "impressions": shown.drop(columns="label"),
        "users": users,
    }
    whole, sharded = (
        make_dataset(log_config(tmp_path / name, *COMMON, *settings, **tables), tmp_path / name)
        for name, settings in (("whole", ()), ("sharded", ("engine.shard_rows=200",)))
    )
    assert min(len(sharded.log.shard(each).users) for each in sharded.log.shards) == 0
    assert_same(whole, sharded)


def test_scores_do_not_depend_on_the_shards(trained, tmp_path):
    timeline = Dataset.load(next(Path(trained.workdir).glob("runs/*/dataset"))).timeline
    users = [*timeline.users.ids["id"].to_pylist()[::40], "stranger"]
    times = timeline.end - np.arange(len(users)) % 2 * DAY
    pd.DataFrame({"user_id": users, "item_id": "i3", "timestamp": times}).to_csv(
        tmp_path / "asked.csv", index=False
    )
    for rows in (5000, 10**6):
        config = trained.model_copy(update={"engine": EngineConfig(shard_rows=rows)})
        score(config, tmp_path / "asked.csv", tmp_path / f"{rows}.csv", {})
    assert (tmp_path / "5000.csv").read_text() == (tmp_path / "1000000.csv").read_text()


def test_the_store_does_not_depend_on_the_shards(tmp_path):
    profiles = pa.table({"user_id": ["3", "4", "120"], "age": [30.0, 40.0, 50.0]})
    stored = []
    for rows in (100, 10**6):
        log = Log(tmp_path / str(rows)).add(events=random_events(0), users=profiles)
        log.publish(shard_rows=rows)
        stored.append((log.stored(), log.stored(PROFILE)))
    assert stored[0] == stored[1]


def test_a_champion_with_a_longer_history_gets_all_of_it(shop):
    longer = shop(SAMPLED).contract.model_copy(update={"history": 40})
    assert_same(shop(SAMPLED), shop(SAMPLED, SHARDED), longer)


@pytest.mark.parametrize("settings", [(), (SAMPLED,)])
def test_counters_from_a_checkpoint_equal_a_replay_of_everything(shop, monkeypatch, settings):
    whole = shop(*settings)
    monkeypatch.setattr(sort_log, "TIME_PARTITION_ROWS", 700)
    stretched = shop(*settings, "engine.shard_rows=5000")
    assert len(stretched.log.time_partitions) > 5
    assert any(name.startswith("activity") for name in (stretched.log.folder / "kept").names())
    assert_same(whole, stretched, rtol=1e-6)


def test_a_long_log_draws_negatives_from_an_even_sample(shop, monkeypatch):
    whole = shop(SAMPLED).common.pool
    monkeypatch.setattr(build, "POOL", len(whole.time) // 5)
    dataset = shop(SAMPLED, "engine.shard_rows=999999")
    np.testing.assert_array_equal(dataset.common.pool.item, whole.item[::4])
    requests = dataset.requests(dataset.windows.training)
    assert (dataset.timeline.first_seen[requests.item] < np.repeat(requests.time, requests.sizes)).all()


@pytest.mark.parametrize("settings", [(), (SHARDED,), (SAMPLED, SHARDED)])
@pytest.mark.parametrize("ranks", [2, 5])
def test_the_ranks_windows_partition_the_requests(shop, settings, ranks):
    whole = shop(*settings)
    loaded = [Dataset.load(whole.folder, rank, ranks) for rank in range(ranks)]
    for name in NAMES:
        keys = [getattr(each.windows, name).key for each in loaded]
        np.testing.assert_array_equal(
            np.sort(np.concatenate(keys)), np.sort(getattr(whole.windows, name).key)
        )
        assert max(map(len, keys)) < 1.5 * sum(map(len, keys)) / ranks
    gate = whole.windows.gate
    ours, theirs = (
        next(each.replay().batches(each.requests(window))).inputs
        for each, window in ((loaded[1], loaded[1].windows.gate), (whole, gate[np.isin(gate.key, keys[1])]))
    )
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(one, other)


def test_a_rank_without_users_has_empty_windows(shop):
    idle = Dataset.load(shop(SAMPLED).folder, 999, 1000)
    assert not any(len(getattr(idle.windows, name)) for name in NAMES)
    assert not list(idle.replay().batches(idle.requests(idle.windows.gate)))


@pytest.fixture
def bucket(s3_server):
    with using_storage(s3_server):
        yield Folder(f"s3://seqrank/{uuid.uuid4().hex}")


def test_a_rank_downloads_only_its_own_shards(shop, bucket, monkeypatch):
    stored = shop(SAMPLED, "engine.shard_rows=4000", f"engine.storage={bucket}")
    assert [path.name for path in stored.folder.iterdir()] == ["dataset.json"]
    assert_same(shop(SAMPLED), stored)

    bucket.forget()
    fetched, get_file = [], bucket.fs.get_file
    monkeypatch.setattr(bucket.fs, "get_file", lambda url, path: fetched.append(url) or get_file(url, path))
    last = stored.log.shards[-1]
    rank = Dataset.load(stored.summary.location, last, last + 1)
    assert list(rank.replay().batches(rank.requests(rank.windows.training)))
    of_users = {url.rsplit("/", 1)[0] for url in fetched if "/parts/" in url or "/shards/" in url}
    assert of_users == {f"{stored.log.folder.path}/parts/{last}"}


def test_spark_with_two_executor_processes_writes_the_same_log_and_features(tmp_path):
    program("java")
    paths = simulate(ShopConfig(users=400, items=120, days=8), tmp_path / "shop")
    events = pd.read_parquet(paths.pop("events"))
    (tmp_path / "events").mkdir()
    for number in range(3):  # they overlap, in time and in rows
        events.sample(frac=0.7, random_state=number).to_parquet(tmp_path / f"events/{number}.parquet")
    files = [f"data.{table}.path={path}" for table, path in (paths | {"events": tmp_path / "events"}).items()]
    config = tiny_config(tmp_path / "workspace", *COMMON, *files)
    here = make_dataset(config, tmp_path / "duckdb")

    # A short job is over before Java's optimising compiler pays off.
    brief = {f"spark.{each}.extraJavaOptions": "-XX:TieredStopAtLevel=1" for each in ("driver", "executor")}
    spark = EngineConfig(name="spark", master="local-cluster[2,1,1024]", shard_rows=10_000, spark=brief)
    config = config.model_copy(update={"engine": spark, "workdir": str(tmp_path / "other")})
    there = make_dataset(config, tmp_path / "spark")
    assert len(there.log.shards) > 2
    assert there.summary == here.summary  # with the manifest's fingerprint, which covers every partition
    assert_same(here, there)


def test_min_count_and_max_vocabulary_bound_the_tables(shop):
    counts = shop(SAMPLED).common.counts
    least = int(np.sort(counts)[-30])
    rare = shop(SAMPLED, f"features.min_count={least}")
    assert (
        len(rare.vocabulary.values["item_id"]) == (counts >= least).sum() == (rare.ids_from < MAX_TIME).sum()
    )

    capped = shop(SAMPLED, "features.max_vocabulary=5")
    ids, contract = capped.timeline.items.ids["id"].to_pylist(), capped.contract
    assert [counts[ids.index(each)] for each in capped.vocabulary.values["item_id"]] == sorted(counts)[:-6:-1]
    assert contract.items == max(field.size for field in contract.item_fields) == 5 + 2
    batch = next(capped.replay().batches(capped.requests(capped.windows.gate)))
    assert set(batch.inputs.candidate_codes[:, 0]) == {1, 2, 3, 4, 5, 6}  # the rest share the row UNKNOWN
