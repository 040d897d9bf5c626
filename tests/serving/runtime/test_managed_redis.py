"""Redis as it is run in production: behind TLS with a private CA, and with a replica that takes over."""

import asyncio
import subprocess
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest

from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.storage.redis_address import CA_VARIABLE, RedisAddress
from seqrank.serving.deployment.launch import running
from tests.cluster.servers import eventually, free_ports, program
from tests.servers import redis_running
from tests.serving.sites import Site


@contextmanager
def one_address(port):
    """A TCP proxy. As with a DNS name, a change of `port` leaves open connections where they are."""
    address, loop = SimpleNamespace(port=port), asyncio.new_event_loop()

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def connect(reader, writer):
        theirs, to_them = await asyncio.open_connection("127.0.0.1", address.port)
        await asyncio.gather(pipe(reader, to_them), pipe(theirs, writer))

    server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0))
    address.url = f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}/0"
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield address
    finally:
        loop.call_soon_threadsafe(server.close)


def an_event_changes_the_ranking(site, item_id):
    before = site.rank().scores
    event = {"user_id": "u7", "item_id": item_id, "timestamp": site.tick(), "behavior": "view"}
    assert site.post("/events", {"events": [event]}).status == 200
    answer = site.rank(explain=True)
    assert not answer.body["degraded"] and answer.scores != before
    site.acknowledged["events"].append(event)
    [expected] = site.offline([{"user_id": "u7", "timestamp": site.now + 1, "item_ids": list(before)}])
    assert answer.scores == pytest.approx(expected, abs=1e-5)


def test_the_service_follows_a_failover_behind_one_address(trained, tmp_path):
    quick = ("--repl-diskless-sync-delay", "0")
    with (
        redis_running(tmp_path / "old", options=quick) as old,
        redis_running(tmp_path / "new") as new,
        one_address(old.port) as address,
    ):
        site = Site(trained, tmp_path, redis=address)
        new.client.replicaof("127.0.0.1", old.port)
        with running(str(site.workspace)) as site.url:
            an_event_changes_the_ranking(site, "i6")
            eventually(lambda: old.client.set("synced", 1) and new.client.get("synced"))
            # The old primary stays up, and keeps its connections. It is a replica that hears nothing more.
            new.client.replicaof("NO", "ONE")
            address.port = new.port
            old.client.replicaof("127.0.0.1", free_ports(1)[0])
            an_event_changes_the_ranking(site, "i12")


def test_redis_with_a_private_ca(trained, tmp_path, monkeypatch):
    certificate, key, [port] = tmp_path / "redis.crt", tmp_path / "redis.key", free_ports(1)
    named = ("-subj", "/CN=redis", "-addext", "subjectAltName=IP:127.0.0.1")
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *named]
    subprocess.run([program("openssl"), *request], check=True, capture_output=True)
    tls = (
        "--tls-port",
        port,
        "--tls-cert-file",
        certificate,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    )
    with redis_running(tmp_path / "redis", options=map(str, tls)):
        address = SimpleNamespace(url=f"rediss://127.0.0.1:{port}/0")
        with pytest.raises(SeqrankError, match="certificate verify failed"):
            Site(trained, tmp_path / "untrusting", redis=address)
        monkeypatch.setenv(CA_VARIABLE, str(certificate))
        with pytest.raises(InputError, match="and not its path"):
            RedisAddress.resolve(address.url)
        monkeypatch.setenv(CA_VARIABLE, certificate.read_text())
        site = Site(trained, tmp_path / "trusting", redis=address)
        with running(str(site.workspace)) as site.url:
            an_event_changes_the_ranking(site, "i6")
