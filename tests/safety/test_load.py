"""No caller can use up a worker's memory, connections or time, and a full disk stops only writes."""

import cProfile
import select
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress

import psutil
import pytest

from seqrank.features.encoding.item_encoder import ItemEncoder
from seqrank.serving.deployment.launch import running
from tests.cluster.servers import eventually
from tests.safety.service import Service
from tests.serving.sites import send

MIB = 2**20
HEAD = b"POST /events HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % MIB


def has_ended(caller):
    with suppress(ConnectionError):
        while _is_readable(caller):
            if not caller.recv(4096):
                return True
        return False
    return True


def _is_readable(caller):
    (poller := select.poll()).register(caller, select.POLLIN)
    return bool(poller.poll(0))


def test_stalled_and_silent_callers_take_bounded_room_and_are_let_go(site):
    with running(str(site.workspace)) as site.url, ExitStack() as stack:
        worker = psutil.Process(send(site.url, "/status").body["pid"])
        assert site.rank().status == 200
        memory, files = worker.memory_info().rss, worker.num_fds()

        def call(data):
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", int(site.url.split(":")[2]))))
            with suppress(ConnectionError):
                caller.sendall(data)
            return caller

        callers = [call(HEAD + b" " * (MIB - 1)) for _ in range(300)]
        callers += [call(b"GET / HTTP/1.1\r\nX: " + b"x" * MIB) for _ in range(20)]
        assert worker.memory_info().rss - memory < 120 * MIB
        callers += [call(b"") for _ in range(1200)]
        assert site.rank().status == 200
        assert site.post("/events", {"events": []}).status == 200
        assert worker.num_fds() - files < 1100
        eventually(lambda: all(map(has_ended, callers)))


def test_the_sender_of_a_bulk_write_does_its_work_and_the_next_ranking_none(service, monkeypatch):
    consumer, end = service.worker.loaded.features.consumer, service.watermark
    pair = {"user_id": "bot", "item_id": "i1"}
    service.record("impressions", *(pair | {"timestamp": end - n} for n in range(1000)))
    service.record("events", *(pair | {"timestamp": end - n, "behavior": "view"} for n in range(1000)))
    service.record("items", *({"item_id": f"new{n}", "price": n} for n in range(1000)))
    assert consumer.backlog == 3000
    monkeypatch.setattr(ItemEncoder, "encode", None)
    assert service.post("/rank", {"user_id": "u7", "item_ids": ["new5"]}).status == 200


def test_the_work_of_a_click_does_not_grow_with_its_impressions(service):
    """In calls of Python functions, which a busy machine does not change."""
    pair, end = {"user_id": "bot", "item_id": "i1"}, service.watermark

    def calls_for_views(start):
        service.refresh()
        with cProfile.Profile() as profile:
            service.record(
                "events", *(pair | {"timestamp": start + n, "behavior": "view"} for n in range(20))
            )
            service.refresh()
        return sum(each.callcount for each in profile.getstats())

    few = calls_for_views(end - 100)
    for start in range(end - 6000, end - 1000, 1000):
        service.record("impressions", *(pair | {"timestamp": start + n} for n in range(1000)))
    assert calls_for_views(end - 50) < 2 * few


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("Filling a disk needs the right to mount a tmpfs.")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_worker_that_starts_on_a_full_disk_serves_and_refuses_writes_with_the_cause(site, small_disk):
    expected, event = Service(site.workspace), {"user_id": "u7", "item_id": "i1", "timestamp": site.now}
    leave_out = shutil.ignore_patterns("runs", "*-shm", "*-wal")
    asked = {"user_id": "u7", "item_ids": ["i1", "i2"]}
    workdir = shutil.copytree(site.workspace.root.path, small_disk / "workspace", ignore=leave_out)
    with suppress(OSError), (small_disk / "filler").open("wb", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass
    with running(str(workdir), timeout=60) as site.url:
        answer, refusal = site.post("/rank", asked), site.post("/events", {"events": [event]})
        assert (answer.scores, answer.body["degraded"]) == (expected.post("/rank", asked).scores, False)
        assert (refusal.status, "disk is full" in refusal.body["error"]) == (503, True)
        (small_disk / "filler").unlink()
        assert site.post("/events", {"events": [event]}).status == 200
