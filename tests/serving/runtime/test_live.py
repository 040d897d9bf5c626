"""Live rows reach the scores exactly as the same rows in a file would, whatever goes wrong meanwhile."""

import os
import signal
from contextlib import contextmanager
from http.client import HTTPException
from itertools import groupby, islice

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

from seqrank.core.journal.factory import journal_of
from seqrank.core.schema import event_key
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.core.workspace.manifest import Manifest, files
from seqrank.ingest.log.commit import commit
from seqrank.ingest.log.journal_import import stage_journal
from tests.cluster.servers import eventually
from tests.serving.sites import ITEMS, Answer, under_load


def record_all(site, rows):
    for table, run in groupby(rows, key=lambda row: row[0]):
        site.record(table, *(row for _, row in run))


def assert_scores_as_offline(site, asks, served):
    for online, offline in zip(served, site.offline(asks), strict=True):
        assert online == pytest.approx(offline, abs=1e-5)


def assert_every_worker_scores_as_offline(site, users):
    now = site.tick()
    asks = [{"user_id": user, "item_ids": ITEMS, "timestamp": now} for user in users]
    for ask, offline in zip(asks, site.offline(asks), strict=True):
        for answer in site.on_every_worker("/rank", ask):
            assert not answer["degraded"]
            assert Answer(200, answer, {}).scores == pytest.approx(offline, abs=1e-5)


def test_a_replayed_day_gets_the_scores_of_the_score_command(site):
    rows, asks, served = site.next_day(), [], []
    starts = [
        place
        for place, (table, row) in enumerate(rows)
        if table == "impressions"
        and place
        and rows[place - 1][1].get("timestamp", row["timestamp"]) < row["timestamp"]
    ][:120:3]
    for done, place in zip([0, *starts], starts, strict=False):
        record_all(site, rows[done:place])
        shown = rows[place][1]
        user_id = "stranger" if len(asks) % 10 == 9 else shown["user_id"]
        ask = {"user_id": user_id, "item_ids": [*ITEMS, "unheard of"], "context": {"page": shown["page"]}}
        asks.append(ask | {"timestamp": shown["timestamp"]})
        served.append(site.post("/rank", asks[-1]).scores)
    assert len(asks) == 40
    # Without its click event, `score` would date a click by its impression.
    record_all(site, [each for each in rows[starts[-1] :][:500] if each[0] == "events"])
    assert_scores_as_offline(site, asks, served)


def test_kills_restarts_and_a_nightly_load_in_mid_stream_lose_no_event_and_count_none_twice(site):
    day = [row for table, row in site.next_day() if table == "events"]
    # Half of the stream is in the nightly file too. The other half comes only this way.
    own = [row | {"user_id": f"live-{row['user_id']}"} for row in day]
    stream = iter(np.array_split(np.array([row for pair in zip(day, own, strict=True) for row in pair]), 400))

    def send_twice(batches):
        for batch in batches:
            site.record("events", *batch)
            site.record("events", *batch)

    def progress():
        send_twice(islice(stream, 15))

    @contextmanager
    def streaming():
        """A share of the stream, so that some is left however long the block takes."""
        share = islice(stream, 80)
        with under_load(lambda: send_twice(islice(share, 1)), threads=1):
            yield

    def rank():
        try:
            return site.rank(timestamp=None).status
        except ConnectionError, HTTPException:  # it was in the worker that was killed
            return None

    victim = eventually(lambda: next(beat for beat in site.workers() if beat.writer))
    with under_load(rank, threads=1) as statuses:
        progress()
        with streaming():
            os.kill(victim.pid, signal.SIGKILL)
        eventually(lambda: not psutil.pid_exists(victim.pid))
        site.workspace.replicas.remove(victim.name)
        progress()
        if site.redis:
            with streaming():
                site.redis.kill()
                site.redis.start()
            progress()
        with streaming():
            site.nightly_load()
        for batch in stream:
            site.record("events", *batch)
    assert set(statuses) - {None, 503} == {200}

    published = read_published(site.workspace)
    eventually(
        lambda: (
            [(beat.features, beat.degraded) for beat in site.workers()] == [(published.fingerprint, None)] * 2
        )
    )
    with journal_of(site.workspace, published.store) as journal:
        eventually(lambda: journal.pushed_offset() == journal.head())
        assert min(entry.offset for entry in journal.entries(0)) > published.journal_offset > 0
    assert_every_worker_scores_as_offline(
        site, [rows[place]["user_id"] for rows in (day, own) for place in (0, 150, -1)]
    )

    site.nightly_load()
    logged = pq.read_table(
        files(site.workspace, site.workspace.log.load(Manifest), "events"), columns=["key"]
    )
    keys = logged["key"].to_pylist()
    assert len(keys) == len(set(keys))
    assert {
        event_key(row["user_id"], row["item_id"], row["behavior"], row["timestamp"]) for row in day + own
    } <= set(keys)
    eventually(
        lambda: {beat.features for beat in site.workers()} == {read_published(site.workspace).fingerprint}
    )


def test_an_event_moves_its_user_at_once_and_its_item_with_the_crowd_on_every_worker(site):
    def scores(user_id):
        ask = {"user_id": user_id, "item_ids": ["i6"], "timestamp": site.now + 5000}
        (score,) = {answer["items"][0]["score"] for answer in site.on_every_worker("/rank", ask)}
        return score

    before = scores("u1"), scores("nobody")
    event = {"user_id": "u1", "item_id": "i6", "timestamp": site.now + 1, "behavior": "buy"}
    site.record("events", event)
    assert scores("u1") != before[0]
    assert scores("nobody") == before[1]
    site.record("events", *(event | {"user_id": f"crowd{number}"} for number in range(10)))
    after = scores("u1"), scores("nobody")
    assert after[1] != before[1]
    site.record("events", event)
    assert (scores("u1"), scores("nobody")) == after
    site.tick()


def test_items_are_added_and_changed_without_a_retrain_and_the_next_run_keeps_them(sqlite_site):
    site, asked = sqlite_site, ["i12", "brand new", "by an event"]
    before = site.rank(item_ids=asked).scores
    site.record(
        "items",
        {"item_id": "brand new", "valid_from": site.tick(), "category": "c1", "tags": ["eco"], "price": 5.0},
        {"item_id": "i12", "valid_from": site.tick(), "price": 900.0},
    )
    site.record("items", {"item_id": "i12", "valid_from": site.tick(), "brand": "b3"})
    site.record(
        "events", {"user_id": "u7", "item_id": "by an event", "timestamp": site.tick(), "category": "c2"}
    )
    site.record("events", {"user_id": "u7", "timestamp": site.tick(), "behavior": "view", "category": "c1"})
    assert all(score != before[item_id] for item_id, score in site.rank(item_ids=asked).scores.items())

    # The run's own reading of the journal is the reference: staged into the log, with nothing published.
    ask = {"user_id": "u7", "item_ids": asked, "timestamp": site.now + 1}
    site.acknowledged["items"].clear()
    base = site.workspace.log.load(Manifest)
    commit(site.workspace, stage_journal(base, base, site.workspace, site.workspace))
    assert_scores_as_offline(site, [ask], [site.post("/rank", ask).scores])
