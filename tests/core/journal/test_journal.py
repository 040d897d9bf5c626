import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from seqrank.core import clock
from seqrank.core.config import parse_config
from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.journal.base import PAGE
from seqrank.core.journal.factory import journal_of, open_journal
from seqrank.core.storage.redis_address import RedisAddress
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import StoreLocation
from tests.servers import redis_server  # noqa: F401


@pytest.fixture(params=["sqlite", "redis"])
def opened(request, tmp_path):
    """Opens the same journal as often as it is called, as separate processes would."""
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else None
    return lambda: open_journal(Workspace(tmp_path), StoreLocation(redis=url))


def numbers(entries):
    return [row["n"] for entry in entries for row in entry.rows]


def test_concurrent_appends_are_each_read_once_in_the_order_of_their_offsets(opened):
    journals = [opened(), opened()]
    with ThreadPoolExecutor(4) as pool:
        offsets = list(pool.map(lambda n: journals[n % 2].append("events", [{"n": n}]), range(PAGE + 20)))
    entries = list(opened().entries(0))
    assert [(entry.offset, entry.rows[0]["n"]) for entry in entries] == sorted(
        zip(offsets, range(PAGE + 20), strict=True)
    )
    assert len(set(offsets)) == len(offsets)
    assert journals[0].head() == max(offsets)


def test_reading_and_trimming_stop_exactly_at_an_offset(opened):
    journal = opened()
    offsets = [journal.append("events", [{"n": n}]) for n in range(5)]
    assert numbers(journal.entries(offsets[0], offsets[3])) == [1, 2, 3]
    journal.trim(offsets[2])
    assert numbers(journal.entries(0)) == [3, 4]


def test_offsets_keep_rising_after_a_full_trim_with_the_clock_set_back(opened, monkeypatch):
    journal = opened()
    first = journal.append("items", [{"n": 0}])
    journal.trim(first)
    monkeypatch.setattr(clock, "now", lambda: 0)
    assert journal.head() == 0
    assert journal.append("items", [{"n": 1}]) > first


def test_one_writer_holds_the_lease_and_the_next_finds_its_pushed_offset(opened, monkeypatch):
    monkeypatch.setattr("seqrank.core.journal.redis.LEASE_SECONDS", 3600)
    first, second = opened(), opened()
    lease, rival = first.lease(), second.lease()
    assert (lease.hold(), rival.hold(), lease.hold()) == (True, False, True)
    first.mark_pushed(2**61 + 1)
    lease.release()
    assert (rival.hold(), lease.hold(), second.pushed_offset()) == (True, False, 2**61 + 1)


def test_an_entry_of_a_later_format_is_an_error(opened):
    with closing(opened()) as journal:
        journal._append(json.dumps({"format": 2}).encode())
        with pytest.raises(SeqrankError, match="has format 2"):
            journal.read(0)


def test_redis_keeps_what_it_acknowledged_across_a_kill(redis_server, tmp_path):  # noqa: F811
    workspace, store = Workspace(tmp_path), StoreLocation(redis=redis_server.url)
    with journal_of(workspace, store) as journal:
        journal.append("events", [{"n": 7}])
    redis_server.kill()
    with (
        pytest.raises(SeqrankError, match=f"Redis at {redis_server.url} failed"),
        journal_of(workspace, store) as journal,
    ):
        journal.head()
    redis_server.start()
    with journal_of(workspace, store) as journal:
        assert numbers(journal.entries(0)) == [7]
        assert journal.durability_warning() is None
        redis_server.client.config_set("appendfsync", "everysec")
        assert journal.durability_warning() == "Redis runs without `appendfsync always`"


def test_a_password_is_never_spelled_out(monkeypatch):
    with pytest.raises(InputError, match="SEQRANK_REDIS_PASSWORD") as refused:
        parse_config("store: {url: 'redis://:hunter2@127.0.0.1'}")
    assert "hunter2" not in str(refused.value)
    monkeypatch.setenv("SEQRANK_REDIS_URL", "rediss://app:hunter2@127.0.0.1:7000/3")
    address = RedisAddress.resolve(None)
    assert (address.password, str(address)) == ("hunter2", "rediss://app@127.0.0.1:7000/3")
    assert "hunter2" not in repr(address)
    monkeypatch.setenv("SEQRANK_REDIS_URL", "redis://:hunter2@127.0.0.1:port")
    with pytest.raises(InputError, match="SEQRANK_REDIS_URL must be") as refused:
        RedisAddress.resolve(None)
    assert "hunter2" not in str(refused.value)
