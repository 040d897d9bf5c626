"""A request sees a row only from when it arrived."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from seqrank.core.clock import DAY, MAX_TIME
from seqrank.features.counters.late_rows import displacements
from seqrank.features.counters.user_limits import within_quota
from seqrank.features.data.tables import Requests
from seqrank.features.offline.replay import Replay, SnapshotIndex
from seqrank.ingest.sorting import sort_log
from tests.features.offline.test_point_in_time import FIXED, assert_identical, dataset_of, training_rows
from tests.ingest.conftest import Site
from tests.workspaces import HOUR, START, clubs_log


def delayed(frame, seed):
    """A third of the rows are on time, a third minutes late, and a third up to half a day."""
    random = np.random.default_rng(seed)
    delay = random.integers(np.array([1, HOUR // 6, 12 * HOUR])[random.integers(3, size=len(frame))])
    frame = frame.assign(received_at=frame.timestamp + delay)
    if "request_id" in frame:  # a slate arrives as one
        frame["received_at"] = frame.groupby("request_id").received_at.transform("first")
    return frame


def inputs_at(dataset, model, time):
    """The inputs of 30 users' requests for every item, with a similarity snapshot of that moment."""
    log, contract = dataset.log, model.contract
    users, items = (pa.chunked_array([[str(each) for each in range(count)]]) for count in (30, 40))
    timeline = log.timeline_of(users, time, contract)
    index = SnapshotIndex(np.array([time]), lambda cut: log.similarity(cut, contract.state.similarity))
    candidates = np.tile(timeline.items.numbers(items), 30)
    requests = Requests.unlabelled(
        timeline.users.numbers(users), np.full(30, time), np.full(30, 40), candidates, pa.table({})
    )
    return next(Replay(log, timeline, contract, model.vocabulary, index).batches(requests)).inputs


def test_every_input_is_that_of_a_log_of_only_the_rows_that_had_arrived(tmp_path, monkeypatch):
    monkeypatch.setattr(sort_log, "TIME_PARTITION_ROWS", 400)
    log, time = {name: delayed(frame, 0) for name, frame in clubs_log(users=60).items()}, START + 41 * HOUR
    # Users repeat items, so late rows displace others from their quotas.
    log["events"] = pd.concat([log["events"], delayed(clubs_log(1, users=60)["events"], 1)])
    log["impressions"] = log["impressions"].assign(label=log["impressions"].item_id % 9 == 0)
    log["events"] = log["events"].assign(behavior="like")
    first = pd.DataFrame(
        {"user_id": 999, "item_id": range(40), "timestamp": START - 40 + np.arange(40), "behavior": "click"}
    )
    log["events"] = pd.concat(
        [first.assign(received_at=START - 50), log["events"]]
    )  # numbers the items alike
    arrived = {
        name: frame[frame.received_at < time].drop(columns="received_at") for name, frame in log.items()
    }
    # The logs must go on, or the site's clock would stop at their ends.
    arrived = {
        name: pd.concat([frame, log[name][log[name].timestamp >= time].drop(columns="received_at")])
        for name, frame in arrived.items()
    }
    clicks = "data.attribution.behaviors=click"
    whole = dataset_of(tmp_path / "whole", *FIXED, clicks, "engine.shard_rows=1500", **log)
    known = dataset_of(tmp_path / "known", *FIXED, clicks, **arrived)
    assert len(whole.log.shards) > 1
    assert len(whole.log.time_partitions) > 3
    assert len(arrived["events"]) < len(log["events"]) - 30
    for ours, theirs in zip(inputs_at(whole, known, time), inputs_at(known, known, time), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)

    # One read of many times equals a read of each, which starts from other states.
    spec, cuts = whole.contract.state, np.random.default_rng(0).integers(START, START + 62 * HOUR, 40)
    items = np.arange(40, dtype=np.int32)
    for name in ("activity", "exposures"):
        counters = whole.log.counter_history(name, spec)
        together = counters.read(cuts, np.arange(41) * 40, np.tile(items, 40))
        apart = [counters.read(np.array([cut]), np.array([0, 40]), items) for cut in cuts]
        for ours, theirs in zip(together, zip(*apart, strict=True), strict=True):
            np.testing.assert_allclose(ours, np.concatenate(theirs), atol=1e-6)

    # What a rank keeps of the shards is enough for its requests.
    requests = whole.requests(whole.windows.gate)
    ids = whole.timeline.users.ids["id"].take(requests.user).to_pylist()
    events = whole.timeline.events
    times = events.time[events.rows(*events.histories(requests.user, requests.time, 12), requests.time)]
    in_time = log["events"].sort_values("timestamp")
    expected = [
        in_time.timestamp[(in_time.user_id == int(user)) & (in_time.received_at < time)][-12:]
        for user, time in zip(ids, requests.time, strict=True)
    ]
    assert times.tolist() == np.concatenate(expected).tolist()


def test_a_backfill_that_arrived_on_one_day_trains_as_if_it_had_no_such_column(tmp_path):
    events = clubs_log(users=60)["events"]
    loaded = events.assign(received_at=START + 9 * DAY + np.arange(len(events))[::-1])
    with_column, without = (
        dataset_of(tmp_path / "a", events=loaded),
        dataset_of(tmp_path / "b", events=events),
    )
    assert_identical(training_rows(with_column), training_rows(without))
    assert not list((tmp_path / "b").rglob("*-arrivals"))
    assert len(without.timeline.events.known) == 0


@pytest.mark.parametrize(
    ("arrival", "late_days", "backfills"),
    [
        (lambda day: day + 1, 10, []),  # nightly loads
        (lambda day: np.maximum(day + 1, 4), 6, [date(2024, 1, 5)]),  # four days of history, and then nightly
        (lambda day: np.where(day == 2, 9, day + 1), 10, []),  # one day's file came a week late
    ],
)
def test_backfills_are_told_from_late_loads(tmp_path, arrival, late_days, backfills):
    site, day, midnight = Site(tmp_path), np.repeat(np.arange(10), 20), pd.Timestamp("2024-01-01")
    times = {
        "timestamp": midnight + pd.to_timedelta(day + 0.5, "D"),
        "received_at": midnight + pd.to_timedelta(arrival(day), "D"),
    }
    events = pd.DataFrame({"user_id": np.arange(200) % 20, "item_id": "a", **times})
    arrivals = site.stage(events=site.write("e.csv", events.to_csv(index=False))).arrivals["events"]
    assert (arrivals.late_rows, arrivals.backfills) == (20 * late_days, backfills)


def test_an_arrival_may_have_its_own_format_and_must_be_a_past_time(tmp_path):
    site = Site(tmp_path)
    arrivals = ("2024-03-06T12:00:00Z", "2024-03-06T14:00:00+01:00", "", "soon", "2999-01-01 00:00:00")
    rows = "".join(f"{user},a,06/03/2024 10:00,{each}\n" for user, each in enumerate(arrivals))
    path = site.write(
        "e.csv", f"user_id,item_id,timestamp,seen\n{rows}0,a,06/03/2024 10:00,2024-03-07 00:00\n"
    )
    source = {"path": path, "time_format": "%d/%m/%Y %H:%M", "columns": {"received_at": "seen"}}
    site.load(events=source, max_rejected=0.5)
    site.write("e.csv", "user_id,item_id,timestamp,seen\n5,a,06/03/2024 10:00,06/03/2024 14:00\n")
    site.load(events=source)
    hours = {user: time and time.hour for user, time in site.rows("events", "user_id", "_arrival")}
    assert hours == {"0": 12, "1": 13, "2": None, "5": 14}


@pytest.mark.parametrize("seed", range(5))
def test_a_row_counts_exactly_while_the_quota_of_the_arrived_rows_has_it(seed):
    random = np.random.default_rng(seed)
    user, item, kind = (random.integers(most, size=300).astype(np.int32) for most in (2, 4, 7))
    time, key = random.integers(2 * DAY, size=300) // HOUR * HOUR, random.permutation(300)
    known = time + random.integers(20, size=300) * HOUR
    displaced = displacements(user, item, time, kind, key, known, 13)
    for cut in [*np.unique(known), MAX_TIME]:
        rows = known < cut
        expected = within_quota(user[rows], item[rows], time[rows], kind[rows], key[rows], 13)
        assert (displaced[rows] >= cut).tolist() == expected.tolist()
