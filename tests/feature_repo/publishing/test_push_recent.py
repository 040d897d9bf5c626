"""Live events through the journal, the push source and the next run."""

import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event

import pyarrow as pa

from seqrank.core.clock import to_datetime
from seqrank.core.journal.factory import journal_of
from seqrank.core.schema import event_key
from seqrank.feature_repo.publishing.push_recent import push_events
from seqrank.feature_repo.store.online_io import UserReader, write_rows
from seqrank.ingest.sorting.sort_log import sort_log
from tests.feature_repo.logs import DAY, START, VIEWS, Log, random_events


def event(user_id, item_id, time, **more):
    key = event_key(user_id, item_id, "view", time, more.get("event_id"))
    return {"user_id": user_id, "item_id": item_id, "timestamp": time, "behavior": "view", "key": key, **more}


def keys(log, user_id):
    return list(log.user(user_id).history.keys)


def test_events_reversed_retried_and_concurrent_count_once_in_order_before_and_after_the_nightly_load(log):
    published = log.add(events=random_events(0)).publish()
    # Two to a millisecond, and more than a history holds.
    sent = {
        user: [event(user, f"i{n}", START + DAY + n // 2) for n in range(count)]
        for user, count in (("3", 3), ("new", 8))
    }
    expected = {
        user: (
            keys(log, user)
            + [row["key"] for row in sorted(rows, key=lambda row: (row["timestamp"], row["key"]))]
        )[-5:]
        for user, rows in sent.items()
    }
    rows = [row for each in sent.values() for row in each]
    with journal_of(log.workspace, published.store) as journal, ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda row: journal.append("events", [row]), rows[::-1] + random.Random(0).sample(rows, 8)
            )
        )
        entries = list(journal.entries(0))
        # As a writer does that dies before it records its offset: the second batch overlaps the first.
        for batch in (entries[:7], entries[4:]):
            push_events(log.feast, published, batch)
        assert {user: keys(log, user) for user in sent} == expected

        nightly = pa.Table.from_pylist(rows[::2]).drop_columns("key")
        before = len(log.timeline.events.key)
        published = log.add(events=nightly).publish()
        assert {user: keys(log, user) for user in sent} == expected
        assert len(log.timeline.events.key) == before + len(rows)
        assert list(journal.entries(0)) == []

        journal.append("events", rows)
        push_events(log.feast, published, list(journal.entries(0)))
        assert {user: keys(log, user) for user in sent} == expected


def test_a_stale_writer_cannot_replace_a_newer_row_on_redis(redis_server, tmp_path, monkeypatch):
    log = Log(tmp_path, redis_server.url).add(events=random_events(0))
    published = log.publish()
    with journal_of(log.workspace, published.store) as journal:
        for n in range(2):
            journal.append("events", [event("new", f"i{n}", START + DAY - n, dwell=2.5)])
        entries = list(journal.entries(0))
    paused, held = log.feast, []
    monkeypatch.setattr(paused, "push", lambda *pushed: held.append(pushed))
    push_events(paused, published, entries[:1])
    push_events(log.feast, published, entries)
    log.feast.push(*held[0])
    assert log.user("new").history[:4:3] == (["i1", "i0"], [2.5, 2.5])


def test_a_read_of_sqlite_that_overlaps_an_older_one_sees_what_was_written_between_them(
    tmp_path, monkeypatch
):
    log = Log(tmp_path).add(events=random_events(0))
    published, reader, begun, resume = log.publish(), UserReader(log.feast, VIEWS), Event(), Event()

    def pausing(stamp, convert=sqlite3.converters["TIMESTAMP"]):
        if not begun.is_set():
            begun.set()
            resume.wait()
        return convert(stamp)

    monkeypatch.setitem(sqlite3.converters, "TIMESTAMP", pausing)
    with ThreadPoolExecutor(2) as pool:
        try:
            pool.submit(reader.read, "3", 0)
            assert begun.wait(120)
            row = [[["a"]], [[START]], [["view"]], [[1.0]], [[1]]]
            write_rows(log.feast, VIEWS.history, ["new"], row, [to_datetime(START)])
            wait([later := pool.submit(reader.read, "new", published.journal_offset)], timeout=0.2)
        finally:
            resume.set()
    assert later.result().history.item_ids == ["a"]


def test_an_event_that_a_run_took_out_leaves_the_history(tmp_path):
    log = Log(tmp_path).add(events=random_events(0))
    published = log.publish()
    with journal_of(log.workspace, published.store) as journal:
        journal.append("events", [event("new", "a", START + DAY)])
        push_events(log.feast, published, list(journal.entries(0)))
    log.add().publish()
    assert len(keys(log, "new")) == 1
    log.take_back_last_delivery()
    log.publish()
    assert keys(log, "new") == []


def test_a_journal_of_nothing_new_does_not_make_a_new_manifest(tmp_path):
    events = random_events(0)
    log = Log(tmp_path).add(events=events)
    published, row = log.publish(), events.to_pylist()[0]
    with journal_of(log.workspace, published.store) as journal:
        journal.append("events", [row | {"key": 0}])
        journal.append("availability", [{"item_id": "3", "available": False}])
    assert log.add().manifest.fingerprint == published.fingerprint


def test_a_few_live_impressions_join_the_log_without_becoming_the_labels(tmp_path, monkeypatch):
    log = Log(tmp_path).add(events=random_events(0))
    with journal_of(log.workspace, log.publish().store) as journal:
        journal.append("impressions", [{"user_id": "3", "item_id": "4", "timestamp": START, "label": 1}])
    assert [part.rows for part in log.add().manifest.partitions("impressions")] == [1]
    assert not sort_log(log.workspace, log.manifest).extent.has_exposures
    monkeypatch.setattr("seqrank.core.workspace.manifest.LIVE_IMPRESSIONS", 1)
    assert len(sort_log(log.workspace, log.manifest).shard(0).impressions) == 1
